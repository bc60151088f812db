"""Turn what a reader found into a checked dataset. Every format passes through here."""

from __future__ import annotations

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.images import image_size
from rcnn_deploy.core.masks import Polygon
from rcnn_deploy.core.spec import MAX_CLASSES
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.files.limits import MAX_MAP_OBJECTS, MAX_NAME_LENGTH, MAX_OBJECTS
from rcnn_deploy.data.files.slow_steps import track_if_slow
from rcnn_deploy.data.labels.alignment import Size, make_upright
from rcnn_deploy.data.labels.entries import Entry, Label, Reading, clean_name
from rcnn_deploy.data.labels.geometry import Box, as_mask, rasterise, rectangle
from rcnn_deploy.data.labels.objects import fit_label
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.problems import Problems

MISSING = "Images are labelled but missing, and were skipped"
UNREADABLE = "Images can't be read, and were skipped"
REPEATED = "Images are listed more than once, and were read once"
SKIPPED_BOXES = "Images have objects with only a box, and were skipped"
NOT_CLASSES = frozenset({"_background_", "__background__", "__ignore__"})
MIXED_ADVICE = (
    "--boxes-only to use boxes alone, --plain-boxes skip to leave those images out, "
    "or --plain-boxes fill to use each box as its mask"
)

Found = tuple[Entry, Path, Size]


def merge_repeats(entries: Sequence[Entry], problems: Problems) -> list[Entry]:
    """Keep one entry for each image. One listed in two splits stays in the held-out one."""
    seen = {entry.image for entry in entries if not entry.left_out}
    for entry in entries:
        if entry.left_out and (entry.image is None or entry.image not in seen):
            problems.add(entry.left_out, entry.image or entry.title)
            seen.add(entry.image)
    kept: dict[str, Entry] = {}
    for entry in (entry for entry in entries if not entry.left_out):
        key = os.path.normpath(entry.image) if entry.image else entry.title
        first = kept.setdefault(key, entry)
        if first is entry or entry.image is None:
            continue
        if first.labels and entry.labels and first.labels != entry.labels:
            raise labelled_twice(entry.image, first.source, entry.source)
        problems.add(REPEATED, entry.image)
        kept[key] = first if first.labels else entry
        kept[key].split = held_out_first(first.split, entry.split)
    return list(kept.values())


def held_out_first(*splits: str | None) -> str | None:
    return max(splits, key=(None, "train", "test", "val").index)


def labelled_twice(image: Path, *sources: Path) -> InputError:
    files = " and in ".join(dict.fromkeys(map(str, sources)))
    return InputError(
        f"{image} is labelled twice, differently, in {files}. "
        "Give the one annotation file to use, or remove the other labels."
    )


def assemble(
    entries: Sequence[Entry], reading: Reading, path: Path, options: ReadOptions, *, survey: bool
) -> tuple[Dataset, list[str | None]]:
    """Return the dataset and each sample's split. A `survey` notes faults, and doesn't raise."""
    problems = reading.problems
    found = _find_images(entries, path, options.skip_missing or survey, problems)
    if found and reading.ambiguity:
        raise InputError(reading.ambiguity)
    make_upright(found, options.label_frame, problems)
    for entry, image, size in track_if_slow("Checking labels", found, len(found)):
        entry.labels = _usable_labels(entry, str(image), size, problems)
    outlined = (x.segmentation and not x.fillable for entry, _, _ in found for x in entry.labels)
    has_masks = not options.boxes_only and (options.plain_boxes == "fill" or any(outlined))
    if has_masks:
        found, has_masks = _settle_plain_boxes(found, options, problems, survey=survey)
    labels = [label for entry, _, _ in found for label in entry.labels]
    if labels and all(max(_box(label)) <= 1 for label in labels):
        raise InputError(
            f"Every object in {path} lies within one pixel of its image's corner, so the "
            "coordinates seem to be fractions. This format needs pixels; export it again."
        )
    if labels and all(label.crowd for label in labels):
        text = "Every object is marked as a crowd or difficult; they were read as ordinary objects"
        problems.add(text, path, len(labels))
        for label in labels:
            label.crowd = False

    names = class_list(_class_names(reading.class_names, labels), path, problems)
    ids = {name: index for index, name in enumerate(names)}
    samples = []
    for entry, image, size in found:
        if not entry.labels:
            problems.add("Images have no objects, and count as background", image)
        objects = _objects(entry.labels, ids, names, size, has_masks)
        origins = tuple(label.origin for label in entry.labels)
        samples.append(
            Sample(
                image,
                objects,
                place=entry.place,
                label_file=entry.label_file,
                origins=origins,
                embedded_as=entry.embedded_as,
            )
        )
    dataset = Dataset(tuple(samples), names, has_masks, problems)
    return dataset, [entry.split for entry, _, _ in found]


def require_objects(dataset: Dataset, path: Path | str) -> None:
    if dataset.has_objects:
        return
    causes = {problem.text: problem for problem in dataset.problems}
    if not dataset.samples and MISSING in causes:
        raise _all_missing(path, causes[MISSING].files)
    told = "".join(f" {p.text}: {listing(p.files, 3)}." for p in causes.values())
    raise InputError(f"{path} has no usable object.{told} Correct the labels, and export again.")


def _all_missing(path: Path | str, names: Iterable[str]) -> InputError:
    return InputError(
        f"All the images labelled in {path} are missing: {listing(names, 3)}. "
        "Put them beside the annotations, or in an images folder there."
    )


def _box(label: Label) -> Box:
    assert label.box is not None
    return label.box


def _objects(
    labels: list[Label], ids: dict[str, int], names: tuple[str, ...], size: Size, has_masks: bool
) -> Detections:
    masks = (as_mask(label.segmentation, size) for label in labels if label.segmentation)
    return Detections.ground_truth(
        np.array([label.box for label in labels], np.float64),
        [ids[label.name] for label in labels],
        names,
        size,
        tuple(masks) if has_masks else None,
        [label.crowd for label in labels],
    )


def _find_images(
    entries: Sequence[Entry], path: Path, skip_missing: bool, problems: Problems
) -> list[Found]:
    missing = [entry.name for entry in entries if entry.image is None]
    if missing and not skip_missing:
        if len(missing) == len(entries):
            raise _all_missing(path, missing)
        raise InputError(
            f"{len(missing):,} of the {len(entries):,} images labelled in {path} are missing: "
            f"{listing(missing)}. Add them, or pass --skip-missing to go on without them."
        )
    found = []
    for entry in track_if_slow("Checking photos", entries, len(entries)):
        if entry.image is None:
            problems.add(MISSING, entry.title)
            continue
        if len(entry.labels) > (most := MAX_MAP_OBJECTS if entry.place else MAX_OBJECTS):
            raise InputError(
                f"{entry.title} has {len(entry.labels):,} objects, over the limit of "
                f"{most:,} an image. Cut the image into tiles."
            )
        try:
            found.append((entry, entry.image, image_size(entry.image)))
        except InputError as error:
            if not skip_missing:
                raise InputError(f"{error} To go on without it, pass --skip-missing.") from None
            problems.add(UNREADABLE, entry.image)
    return found


def _usable_labels(entry: Entry, file: str, size: Size, problems: Problems) -> list[Label]:
    usable = []
    for label in entry.labels:
        label.name = clean_name(label.name)
        if not label.name:
            problems.add("Objects with no class were skipped", file)
        elif label.name in NOT_CLASSES:
            problems.add(f"Regions labelled {label.name} were skipped", file)
        elif fit_label(label, *size, file, problems):
            usable.append(label)
    if repeats := len(usable) - len({(label.name, label.box) for label in usable}):
        problems.add("Objects repeat another's class and box, and were kept", file, repeats)
    return usable


def _settle_plain_boxes(
    found: list[Found], options: ReadOptions, problems: Problems, *, survey: bool
) -> tuple[list[Found], bool]:
    """Deal with boxes that stand among masks. Return the images kept, and whether masks stay."""

    def is_plain(label: Label) -> bool:
        settled = label.crowd or (label.fillable and options.plain_boxes is None)
        return label.segmentation is None and not settled

    plain = {image: n for entry, image, _ in found if (n := sum(map(is_plain, entry.labels)))}
    if plain and options.plain_boxes is None:
        if not survey:
            raise InputError(
                f"Some objects have masks, but {sum(plain.values()):,} have only a box, in "
                f"{listing(plain, 3)}. Pass {MIXED_ADVICE}."
            )
        text = f"Objects have only a box while others have masks, so training needs {MIXED_ADVICE}"
        for image, count in plain.items():
            problems.add(text, image, count)
        return found, False
    if options.plain_boxes == "skip":
        for image in plain:
            problems.add(SKIPPED_BOXES, image)
        found = [item for item in found if item[1] not in plain]
    for entry, image, size in found:
        for label in entry.labels:
            if label.segmentation is None:
                problems.add("Rectangles were filled to make masks", image)
                label.segmentation = filled_box(_box(label), size)
    return found, True


def filled_box(box: Box, size: Size) -> tuple[Polygon, ...]:
    """The box as a polygon that covers at least one pixel."""
    whole = (rectangle(box),)
    if min(box[2] - box[0], box[3] - box[1]) > 2 or rasterise(whole, *size).box()[2]:
        return whole
    # The box lies between pixel centres: take the pixels that it touches.
    return (rectangle((box[0] // 1, box[1] // 1, -(-box[2] // 1), -(-box[3] // 1))),)


def _class_names(declared: Sequence[str], labels: Sequence[Label]) -> list[str]:
    """The declared classes in their order, then any others by name."""
    used = {label.name for label in labels}
    unused_background = {"", "background", "BG", *NOT_CLASSES} - used
    names = [name for name in map(clean_name, declared) if name not in unused_background]
    return [*names, *sorted(used)]


def class_list(names: Sequence[str], path: Path | str, problems: Problems) -> tuple[str, ...]:
    """Each name once, checked against the limits."""
    unique = tuple(dict.fromkeys(names))
    if len(unique) > MAX_CLASSES:
        raise InputError(
            f"{path} has {len(unique):,} classes, over the limit of {MAX_CLASSES:,}. Merge some."
        )
    for name in unique:
        if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
            raise InputError(f"{path} has control codes in the class {name[:40]!r}. Rename it.")
        if len(name) > MAX_NAME_LENGTH:
            raise InputError(
                f"{path} has a class name of over {MAX_NAME_LENGTH} characters, {name[:40]!r}... "
                "Shorten it."
            )
    spellings = Counter(name.casefold() for name in unique)
    for name in (name for name in unique if spellings[name.casefold()] > 1):
        problems.add("Class names differ only in case, and were kept apart", name)
    return unique
