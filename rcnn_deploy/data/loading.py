"""Load a dataset from one or several files or folders, in any mix of the supported formats."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.data.areas import split_by_area
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.files.discovery import read_labels
from rcnn_deploy.data.joining import Source, join
from rcnn_deploy.data.labels.assemble import assemble, merge_repeats, require_objects
from rcnn_deploy.data.labels.entries import Entry, Reading
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.problems import Problems

DataPaths = Path | Sequence[Path]

VALIDATION_FRACTION = 0.15
# A test split validates only if there is no validation split.
HELD_OUT = ("val", "test")
DEFAULT_OPTIONS = ReadOptions()


def describe_paths(paths: DataPaths) -> str:
    """The folders or files, as a message names them."""
    return listing(_each(paths), 3)


def load_dataset(
    paths: DataPaths,
    options: ReadOptions = DEFAULT_OPTIONS,
    prefer: Literal["all", "train", "val"] = "all",
) -> Dataset:
    """Read the preferred part of each source that has its own split, and all of any other."""
    return _joined([_read(path, options, prefer) for path in _each(paths)], options)[0]


def survey_dataset(paths: DataPaths, options: ReadOptions) -> tuple[Dataset, list[str | None]]:
    """Read everything, noting missing images and boxes among masks instead of stopping.

    Returns the dataset, which may be empty, and "train", "val", "test" or None for each sample.
    """
    return join([_read(path, options, survey=True) for path in _each(paths)], options, survey=True)


def surveyed_splits(
    dataset: Dataset, splits: list[str | None], seed: int
) -> tuple[Dataset, Dataset]:
    """What `load_splits` would give, but for copies of photos, which only decoding finds."""
    pairs = [(s, split or "train") for s, split in zip(dataset.samples, splits, strict=True)]
    labelled = {(sample.source, split) for sample, split in pairs if sample.has_objects}
    samples: list[Sample] = []
    sides: list[str | None] = []
    for sample, split in pairs:
        used = [name for name in ("train", *HELD_OUT) if (sample.source, name) in labelled]
        used = used[: 2 if "train" in used else 1]
        if split in used or not used:
            samples.append(sample)
            sides.append(None if len(used) < 2 else "train" if split == "train" else "val")
    whole = replace(dataset, samples=tuple(samples))
    if len(whole) > 1:
        return _divide(whole, sides, seed)
    return split_by_area(whole, VALIDATION_FRACTION, seed) or (whole, replace(whole, samples=()))


def load_every_split(
    paths: DataPaths, options: ReadOptions
) -> tuple[Dataset, dict[str, list[Sample]]]:
    """The whole dataset, and the samples of each of its own splits. A lone split has no name."""
    dataset, names = _joined([_read(path, options) for path in _each(paths)], options)
    splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": []}
    for sample, name in zip(dataset.samples, names, strict=True):
        splits[name or "train"].append(sample)
    splits = {name: samples for name, samples in splits.items() if samples}
    return dataset, splits if len(splits) > 1 else {"": list(dataset.samples)}


def load_splits(
    paths: DataPaths,
    val_paths: DataPaths | None,
    options: ReadOptions,
    seed: int,
    by_content: bool = True,
    by_likeness: bool = True,
) -> tuple[Dataset, Dataset]:
    """Return (train, val), with the same classes: by `val_paths`, a source's own split, or `seed`.

    No problem is listed in both parts, so report each. The switches are for resuming older runs:
    without `by_likeness`, resized or recompressed copies count as different photos, and without
    `by_content`, all copies do.
    """
    name = describe_paths(paths)
    if val_paths:
        train, val = _load_pair(paths, val_paths, options)
        if by_content:
            train, val = _with_copies_known(train, val, by_likeness)
    else:
        whole, sides = _joined([_read_sides(path, options) for path in _each(paths)], options)
        if by_content:
            whole = whole.with_likeness() if by_likeness else whole.with_digests()
        train, val = _divide(whole, sides, seed)
    if by_content or val_paths:
        train = _without_validation_photos(train, val, name)
    for part, purpose in ((train, "training"), (val, "validation")):
        if not part.has_objects:
            raise InputError(
                f"The {purpose} images of {name} have no usable object. "
                "Label more images, or give other validation images with --val."
            )
    for class_name in sorted(val.used_classes - train.used_classes):
        train.problems.add("Classes have validation objects but none to train on", class_name)
    return train, val


def split_photos(
    train: Dataset, val: Dataset, seed: int, by_likeness: bool = True
) -> tuple[Dataset, Dataset]:
    """Take the copies of `val`'s photos out of `train`. If `val` is empty, `seed` fills it."""
    train, val = _with_copies_known(train, val, by_likeness)
    if not val:
        return train.split(VALIDATION_FRACTION, seed)
    held = {sample.photo for sample in val.samples}
    return replace(train, samples=tuple(s for s in train.samples if s.photo not in held)), val


def _with_copies_known(train: Dataset, val: Dataset, by_likeness: bool) -> tuple[Dataset, Dataset]:
    both = replace(train, samples=train.samples + val.samples)
    known = (both.with_likeness() if by_likeness else both.with_digests()).samples
    return replace(train, samples=known[: len(train)]), replace(val, samples=known[len(train) :])


def _each(paths: DataPaths) -> list[Path]:
    if isinstance(paths, Path):
        return [paths]
    if not paths:
        raise InputError("No dataset was given. Give a folder or an annotation file.")
    return list(dict.fromkeys(paths))


def _read(path: Path, options: ReadOptions, prefer: str = "all", *, survey: bool = False) -> Source:
    reading = read_labels(path, options, () if prefer == "all" else (prefer,))
    entries = merge_repeats(reading.entries, reading.problems)
    if prefer != "all":
        train, val = _own_split(entries)
        entries = val if prefer == "val" and val else train
    return _source(entries, reading, path, options, survey=survey)


def _read_sides(path: Path, options: ReadOptions) -> Source:
    """Each sample's split is the side that it is on, "train" or "val", or None for the seed."""
    reading = read_labels(path, options, ("train", "val"))
    entries = merge_repeats(reading.entries, reading.problems)
    for_training, held_out = _own_split(entries)
    used = {entry.split for entry in for_training + held_out}
    for entry in (entry for entry in entries if entry.split not in used):
        reading.problems.add(f"Images of the {entry.split} split were not used", entry.title)
    source = _source(for_training + held_out, reading, path, options, survey=False)
    held = held_out[0].split if held_out else ""
    other = "train" if held in source.splits else None
    return replace(source, splits=["val" if split == held else other for split in source.splits])


def _source(
    entries: list[Entry], reading: Reading, path: Path, options: ReadOptions, *, survey: bool
) -> Source:
    dataset, splits = assemble(entries, reading, path, options, survey=survey)
    if not (survey or dataset.samples):
        require_objects(dataset, path)
    return Source(path, dataset, splits, reading.numbered)


def _joined(sources: list[Source], options: ReadOptions) -> tuple[Dataset, list[str | None]]:
    dataset, splits = join(sources, options, survey=False)
    require_objects(dataset, describe_paths([source.path for source in sources]))
    return dataset, splits


def _own_split(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """(training, validation)."""
    train = [entry for entry in entries if entry.split in ("train", None)]
    for name in HELD_OUT:
        held_out = [entry for entry in entries if entry.split == name]
        if any(entry.labels for entry in held_out):
            return (train, held_out) if train else (held_out, [])
    return train or entries, []


def _divide(whole: Dataset, sides: Sequence[str | None], seed: int) -> tuple[Dataset, Dataset]:
    """(training, validation). `seed` divides the samples that have no side, nor a copy with one."""
    if "val" not in sides:
        return _split(whole, seed)
    pairs = list(zip(whole.samples, sides, strict=True))
    placed = {sample.photo for sample, side in pairs if side}
    free = replace(whole, samples=tuple(s for s in whole.samples if s.photo not in placed))
    held = {sample.path for sample, side in pairs if side == "val"}
    if len({sample.photo for sample in free.samples}) > 1:
        held |= {sample.path for sample in free.split(VALIDATION_FRACTION, seed)[1].samples}
    train = tuple(sample for sample in whole.samples if sample.path not in held)
    val = tuple(sample for sample in whole.samples if sample.path in held)
    return replace(whole, samples=train), replace(whole, samples=val, problems=Problems())


def _split(whole: Dataset, seed: int) -> tuple[Dataset, Dataset]:
    by_area = split_by_area(whole, VALIDATION_FRACTION, seed)
    if not by_area and len(whole) == 1:
        raise InputError(
            "A validation split needs at least 2 images, or one with "
            f"{math.ceil(1 / VALIDATION_FRACTION)} objects that lie apart. Label more, or "
            "give --val."
        )
    return by_area or whole.split(VALIDATION_FRACTION, seed)


def _load_pair(
    paths: DataPaths, val_paths: DataPaths, options: ReadOptions
) -> tuple[Dataset, Dataset]:
    train = load_dataset(paths, options, "train")
    val = load_dataset(val_paths, replace(options, boxes_only=not train.has_masks), "val")
    if train.has_masks and not val.has_masks:
        raise InputError(
            f"{describe_paths(paths)} has masks, but {describe_paths(val_paths)} has only boxes. "
            "Give validation images with masks, or pass --boxes-only."
        )
    return train, val.with_classes(train.class_names)


def _without_validation_photos(train: Dataset, val: Dataset, name: str) -> Dataset:
    held = {sample.photo for sample in val.samples}
    shared = {sample.path for sample in train.samples if sample.photo in held}
    if len(shared) == len(train):
        text = "Every training image is also a validation image, so the AP will flatter"
        train.problems.add(text, name, len(shared))
        return train
    for image in sorted(shared):
        train.problems.add("Validation images, or copies of them, were left out of training", image)
    return replace(train, samples=tuple(s for s in train.samples if s.path not in shared))
