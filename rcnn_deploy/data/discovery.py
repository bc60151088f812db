"""Recognise the format of a file or folder, and read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.folder import Folder
from rcnn_deploy.data.formats import coco
from rcnn_deploy.data.labels import Reading
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.parsing import read_json


def read_labels(path: Path, options: ReadOptions, splits: Collection[str] = ()) -> Reading:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a dataset's folder or annotation file.")
    folder = Folder(path)
    readings: dict[str, Reading] = defaultdict(Reading)
    for file in folder.given_files(".json"):
        content = read_json(file, coco.compact)
        if isinstance(content, dict) and coco.recognises(content):
            coco.read(content, file, folder, readings["coco"])
    if not readings:
        raise InputError(f"Found no annotations in {path}.")
    return readings["coco"]
