"""Load a dataset from a file or folder in any supported format."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.files.discovery import read_labels
from rcnn_deploy.data.labels.assemble import assemble, merge_repeats
from rcnn_deploy.data.labels.entries import Entry
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.problems import Problems

__all__ = [
    "ReadOptions",
    "load_dataset",
    "load_every_split",
    "load_splits",
    "survey_dataset",
    "surveyed_splits",
]

VALIDATION_FRACTION = 0.15
# A test split validates only if there is no validation split.
HELD_OUT = ("val", "test")
DEFAULT_OPTIONS = ReadOptions()


def load_dataset(
    path: Path,
    options: ReadOptions = DEFAULT_OPTIONS,
    prefer: Literal["all", "train", "val"] = "all",
) -> Dataset:
    """Read the preferred part of a dataset that has its own split, and otherwise all of it."""
    reading = read_labels(path, options, () if prefer == "all" else (prefer,))
    entries = merge_repeats(reading.entries, reading.problems)
    if prefer != "all":
        train, val = _own_split(entries)
        entries = val if prefer == "val" and val else train
    return assemble(entries, reading, path, options, survey=False)[0]


def survey_dataset(path: Path, options: ReadOptions) -> tuple[Dataset, list[str | None]]:
    """Read everything, noting missing images and boxes among masks instead of stopping.

    Returns the dataset, which may be empty, and "train", "val", "test" or None for each sample.
    """
    reading = read_labels(path, options)
    entries = merge_repeats(reading.entries, reading.problems)
    return assemble(entries, reading, path, options, survey=True)


def surveyed_splits(
    dataset: Dataset, splits: list[str | None], seed: int
) -> tuple[Dataset, Dataset]:
    """What `load_splits` would give, but for copies of photos, which only decoding finds."""

    def part(*names: str | None) -> Dataset:
        pairs = zip(dataset.samples, splits, strict=True)
        return replace(dataset, samples=tuple(sample for sample, split in pairs if split in names))

    train = part("train", None)
    val = next((each for each in map(part, HELD_OUT) if each.has_objects), part())
    if train.has_objects and val.has_objects:
        return train, val
    whole = train if train.has_objects else val or dataset
    return whole.split(VALIDATION_FRACTION, seed) if len(whole) > 1 else (whole, part())


def load_every_split(path: Path, options: ReadOptions) -> tuple[Dataset, dict[str, list[Sample]]]:
    """The whole dataset, and the samples of each of its own splits. A lone split has no name."""
    reading = read_labels(path, options)
    entries = merge_repeats(reading.entries, reading.problems)
    dataset, names = assemble(entries, reading, path, options, survey=False)
    splits: dict[str, list[Sample]] = {"train": [], "val": [], "test": []}
    for sample, name in zip(dataset.samples, names, strict=True):
        splits[name or "train"].append(sample)
    splits = {name: samples for name, samples in splits.items() if samples}
    return dataset, splits if len(splits) > 1 else {"": list(dataset.samples)}


def load_splits(
    path: Path, val_path: Path | None, options: ReadOptions, seed: int, by_content: bool = True
) -> tuple[Dataset, Dataset]:
    """Return (train, val) with the same classes: from `val_path`, the data's own split, or `seed`.

    No problem is listed in both parts, so report each. Without `by_content`, copies of a photo
    count as different photos, as they did when a run of format 1 was started.
    """
    if val_path is not None:
        train, val = _load_pair(path, val_path, options)
    else:
        reading = read_labels(path, options, ("train", "val"))
        entries = merge_repeats(reading.entries, reading.problems)
        for_training, held_out = _own_split(entries)
        used = {entry.split for entry in for_training + held_out}
        for entry in (entry for entry in entries if entry.split not in used):
            reading.problems.add(f"Images of the {entry.split} split were not used", entry.title)
        whole, splits = assemble(for_training + held_out, reading, path, options, survey=False)
        held = held_out[0].split if held_out else ""
        pairs = list(zip(whole.samples, splits, strict=True))
        val = replace(whole, samples=tuple(s for s, split in pairs if split == held))
        if val.samples:
            train = replace(whole, samples=tuple(s for s, split in pairs if split != held))
            val = replace(val, problems=Problems())
        else:
            whole = whole.with_digests() if by_content else whole
            train, val = whole.split(VALIDATION_FRACTION, seed)
    if by_content:
        train, val = train.with_digests(), val.with_digests()
    if by_content or val_path is not None:
        train = _without_validation_photos(train, val, path)
    for part, name in ((train, "training"), (val, "validation")):
        if not part.has_objects:
            raise InputError(
                f"The {name} images of {path} have no usable object. "
                "Label more images, or give other validation images with --val."
            )
    for class_id in sorted(_class_ids(val) - _class_ids(train)):
        text = "Classes have validation objects but none to train on"
        train.problems.add(text, train.class_names[class_id])
    return train, val


def _class_ids(dataset: Dataset) -> set[int]:
    return {i.class_id for sample in dataset.samples for i in sample.instances if not i.crowd}


def _own_split(entries: list[Entry]) -> tuple[list[Entry], list[Entry]]:
    """(training, validation)."""
    train = [entry for entry in entries if entry.split in ("train", None)]
    for name in HELD_OUT:
        held_out = [entry for entry in entries if entry.split == name]
        if any(entry.labels for entry in held_out):
            return (train, held_out) if train else (held_out, [])
    return train or entries, []


def _load_pair(path: Path, val_path: Path, options: ReadOptions) -> tuple[Dataset, Dataset]:
    train = load_dataset(path, options, "train")
    val = load_dataset(val_path, replace(options, boxes_only=not train.has_masks), "val")
    if train.has_masks and not val.has_masks:
        raise InputError(
            f"{path} has masks, but {val_path} has only boxes. "
            "Give validation images with masks, or pass --boxes-only."
        )
    return train, val.with_classes(train.class_names)


def _without_validation_photos(train: Dataset, val: Dataset, path: Path) -> Dataset:
    held = {sample.digest or sample.path.resolve() for sample in val.samples}
    shared = {s.path for s in train.samples if (s.digest or s.path.resolve()) in held}
    if len(shared) == len(train):
        text = "Every training image is also a validation image, so the AP will flatter"
        train.problems.add(text, path, len(shared))
        return train
    for image in sorted(shared):
        train.problems.add("Validation images, or copies of them, were left out of training", image)
    return replace(train, samples=tuple(s for s in train.samples if s.path not in shared))
