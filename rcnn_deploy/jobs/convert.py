"""`convert`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import partial_folder, remove_abandoned
from rcnn_deploy.core.files.locks import is_unused, lock_new_folder
from rcnn_deploy.core.files.outputs import check_folder
from rcnn_deploy.core.interrupts import stop_on_signals
from rcnn_deploy.core.progress import Progress, count, warn
from rcnn_deploy.core.reports import Block, Caution, Report
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.files.discovery import find_folder
from rcnn_deploy.data.formats.target import Target
from rcnn_deploy.data.loading import load_every_split
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.writing import WrittenFormat, distinct_stems, open_split
from rcnn_deploy.jobs.calling import AnyPath, Paths, Reading, job
from rcnn_deploy.jobs.datasets import data_paths, problem_lines


@dataclass(frozen=True, repr=False)
class ConvertResult(Report):
    out: Path
    to: str
    images: int
    objects: int  # as written
    splits: dict[str, int]  # the images in each; empty if the data is not split
    changes: dict[str, int]  # what the format could not hold as it was, and how often
    cautions: list[str]

    def blocks(self) -> Iterator[Block]:
        yield from map(Caution, self.cautions)
        counts = f"{self.images:,} images and {self.objects:,} objects"
        yield f"Wrote {counts} as {self.to} in {self.out}"
        if self.splits:
            yield "Splits: " + ", ".join(f"{name} {n:,}" for name, n in self.splits.items())


@job
def convert(
    data: Paths,
    out: AnyPath,
    *,
    to: WrittenFormat,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> ConvertResult:
    """Write a dataset as COCO, YOLO or LabelMe, with its photos and its splits.

    Several folders or files become one dataset.
    `out` is a new or empty folder outside the data. It gets the whole dataset or nothing.
    """
    paths, out = data_paths(data), Path(out)
    _check_out(out, paths)
    dataset, splits = load_every_split(paths, ReadOptions(**reading))
    warn(*problem_lines(dataset))
    with stop_on_signals() as stop, _all_or_nothing(out) as work:
        target, done = Target(work, dataset.class_names, dataset.has_masks, tuple(splits)), 0
        for split, samples in splits.items():
            stems = distinct_stems([sample.path for sample in samples], target.changes)
            with open_split(target, to, split) as write:
                for sample, stem in zip(samples, stems, strict=True):
                    write(sample, stem)
                    count("Converting", done := done + 1, len(dataset))
                    if stop.is_set():
                        raise stop.exception
    return _result(out, to, replace(dataset, problems=target.changes), splits)


def _check_out(out: Path, paths: list[Path]) -> None:
    roots = [find_folder(path).root.resolve() for path in paths]
    check_folder(out)
    for root in roots:
        if out.resolve().is_relative_to(root):
            raise InputError(
                f"{out} is inside the dataset's folder, {root}, which would then hold each photo "
                "twice. Choose a folder outside it."
            )
    if not is_unused(out.resolve()):
        raise InputError(f"{out} is not an empty folder, and nothing is replaced. Choose another.")


@contextmanager
def _all_or_nothing(out: Path) -> Iterator[Path]:
    """Yield a hidden folder whose files move to `out` if the block succeeds.

    It lies within `out`, which may be a mounted volume and so can't be renamed onto.
    """
    with lock_new_folder(out.resolve(), "") as place, partial_folder(place) as work:
        remove_abandoned(place)
        yield work
        moved: list[Path] = []
        try:
            moved.extend(path.rename(place / path.name) for path in list(work.iterdir()))
        except OSError as error:
            for path in moved:
                path.rename(work / path.name)
            raise InputError(f"Can't put the dataset in {out}: {error.strerror}.") from error


def _result(
    out: Path, to: WrittenFormat, dataset: Dataset, splits: dict[str, list[Sample]]
) -> ConvertResult:
    kept = (not (crowd and to == "yolo") for s in dataset.samples for crowd in s.objects.crowd)
    cautions = list(problem_lines(dataset))
    if to == "yolo" and not {"train", "val"} <= splits.keys():
        cautions.append(
            "data.yaml must name `train` and `val`, so both are the same photos. rcnn-deploy "
            "holds some out by itself; for Ultralytics, split them first."
        )
    sizes = {name: len(samples) for name, samples in splits.items() if name}
    changes = {problem.text: problem.count for problem in dataset.problems}
    return ConvertResult(out, to, len(dataset), sum(kept), sizes, changes, cautions)
