"""Several datasets as one, with their classes joined by name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.labels.assemble import (
    MIXED_ADVICE,
    REPEATED,
    SKIPPED_BOXES,
    class_list,
    held_out_first,
    labelled_twice,
)
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.problems import Problems


@dataclass(frozen=True)
class Source:
    """What one of the user's folders or files holds.

    splits: "train", "val", "test" or None for each sample.
    numbered: nothing names its classes, so their numbers stand in.
    """

    path: Path
    dataset: Dataset
    splits: Sequence[str | None]
    numbered: bool


def join(
    sources: Sequence[Source], options: ReadOptions, *, survey: bool
) -> tuple[Dataset, list[str | None]]:
    """The dataset and each sample's split. A `survey` notes boxes among masks, and goes on."""
    if len(sources) == 1:
        return sources[0].dataset, list(sources[0].splits)
    problems = Problems()
    for source in sources:
        problems.update(source.dataset.problems)
    sources, has_masks = _settle_masks(sources, options, problems, survey=survey)
    sources = _name_classes(sources, problems)
    declared = [name for source in sources for name in source.dataset.class_names]
    names = class_list(declared, listing([source.path for source in sources], 3), problems)
    _note_partial_classes(sources, problems)

    kept: dict[Path, tuple[Sample, str | None]] = {}
    for index, source in enumerate(sources):
        samples = source.dataset.with_classes(names).samples
        for read, split in zip(samples, source.splits, strict=True):
            sample = replace(read, source=index)
            file = sample.path.parent.resolve() / sample.path.name
            first, first_split = kept.setdefault(file, (sample, split))
            if first is sample:
                continue
            if first.objects and sample.objects and first.instances != sample.instances:
                raise labelled_twice(sample.path, sources[first.source].path, source.path)
            problems.add(REPEATED, sample.path)
            kept[file] = first if first.objects else sample, held_out_first(first_split, split)
    joined = Dataset(tuple(sample for sample, _ in kept.values()), names, has_masks, problems)
    return joined, [split for _, split in kept.values()]


def _settle_masks(
    sources: Sequence[Source], options: ReadOptions, problems: Problems, *, survey: bool
) -> tuple[Sequence[Source], bool]:
    """Deal with sources of boxes beside sources of masks. Also return whether masks stay."""
    masks = [s.path for s in sources if s.dataset.has_masks and s.dataset.has_objects]
    boxes = [s.path for s in sources if not s.dataset.has_masks and s.dataset.has_objects]
    if not masks or not boxes:
        return sources, bool(masks)
    if options.plain_boxes == "skip":
        return [_without_objects(s, problems) if s.path in boxes else s for s in sources], True
    if not survey:
        raise InputError(
            f"There are masks in {listing(masks, 3)}, but only boxes in {listing(boxes, 3)}. "
            f"Pass {MIXED_ADVICE}."
        )
    text = f"Datasets have only boxes while others have masks, so training needs {MIXED_ADVICE}"
    for path in boxes:
        problems.add(text, path)
    return [replace(source, dataset=_as_boxes(source.dataset)) for source in sources], False


def _without_objects(source: Source, problems: Problems) -> Source:
    samples, splits = [], []
    for sample, split in zip(source.dataset.samples, source.splits, strict=True):
        if sample.objects:
            problems.add(SKIPPED_BOXES, sample.path)
        else:
            samples.append(sample)
            splits.append(split)
    return replace(source, dataset=Dataset(tuple(samples), (), has_masks=True), splits=splits)


def _as_boxes(dataset: Dataset) -> Dataset:
    samples = tuple(sample.with_objects(instance_masks=None) for sample in dataset.samples)
    return replace(dataset, samples=samples, has_masks=False)


def _name_classes(sources: Sequence[Source], problems: Problems) -> list[Source]:
    """Join unnamed classes if there is just one on each side. Raise if others have real names.

    Even beside a single named class, unnamed objects may be of a second one.
    """
    named = list(sources)
    numbered = [i for i, source in enumerate(sources) if source.numbered]
    plain = [i for i, s in enumerate(sources) if s.dataset.class_names == (DEFAULT_CLASS,)]

    def used(indices: Iterable[int]) -> set[str]:
        return {name for index in indices for name in sources[index].dataset.used_classes}

    real_names = used(set(range(len(sources))) - {*numbered, *plain})
    known = real_names or used(numbered)
    for unnamed in (numbered, plain):
        own = used(unnamed)
        if not known or own <= known:
            continue
        if real_names or len(own) > 1 or len(known) > 1:
            raise InputError(
                f"{sources[unnamed[0]].path} doesn't name its classes, so they can't be matched "
                f"with {listing(sorted(known), 10)}. Name them in its labels; for masks or YOLO "
                "files, in a classes.txt."
            )
        (old,), (new,) = own, known
        text = f"Objects have no class name, and were taken to be {new!r}; classes.txt can name it"
        for index in unnamed:
            source = sources[index]
            problems.add(text, source.path)
            named[index] = replace(source, dataset=source.dataset.renamed({old: new}))
    return named


def _note_partial_classes(sources: Sequence[Source], problems: Problems) -> None:
    used = {name for source in sources for name in source.dataset.used_classes}
    text = "Classes are unknown to some datasets, where any such objects count as background"
    for source in (source for source in sources if source.dataset.has_objects):
        for name in sorted(used - set(source.dataset.class_names)):
            problems.add(text, f"{name} in {source.path}")
