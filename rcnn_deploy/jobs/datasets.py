"""`load_dataset`, and what the jobs that take labelled photos share."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Literal, Unpack

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.progress import Progress, warn
from rcnn_deploy.data import loading
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.jobs.calling import Pairs, Paths, Reading, as_list, job


@job
def load_dataset(
    data: Paths,
    *,
    prefer: Literal["all", "train", "val"] = "all",
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> Dataset:
    """Read labelled photos in any supported format, and warn of their problems.

    Several folders or files become one dataset. `prefer` chooses a part of data that has its own
    split. No pixels are loaded.
    """
    dataset = loading.load_dataset(data_paths(data), ReadOptions(**reading), prefer)
    warn(*problem_lines(dataset))
    return dataset


def data_paths(data: Paths | None) -> list[Path]:
    return [Path(path) for path in as_list(data)]


def problem_lines(dataset: Dataset, limit: int = 3) -> Iterator[str]:
    """Each kind of problem, with its count and its first `limit` files."""
    for problem in dataset.problems:
        lines = [f"{problem.text} ({problem.count:,}):"]
        for file, count in islice(problem.files.items(), limit):
            lines.append(f"  {file}" + (f" ({count:,})" if count > 1 else ""))
        if len(problem.files) > limit:
            lines.append(f"  and {len(problem.files) - limit:,} more")
        yield "\n".join(lines)


def read_class_map(given: Pairs) -> dict[str, str]:
    """Text with one pair is not split at commas, since a name may hold one."""
    if isinstance(given, Mapping):
        return {old: str(new) for old, new in given.items()}
    class_map: dict[str, str] = {}
    for text in as_list(given):
        for pair in text.split(",") if text.count("=") > 1 else [text]:
            old, _, new = (part.strip() for part in pair.partition("="))
            if not (old and new):
                raise InputError(f"--class-map takes DATA=MODEL, as in puppy=dog, not {pair!r}.")
            if class_map.setdefault(old, new) != new:
                raise InputError(f"--class-map pairs {old!r} twice. Give it one model class.")
    return class_map
