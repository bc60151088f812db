"""What the R-CNN configs that MMDetection 2.28 and 3.3 ship set, of the keys that we read.

`python -m benchmarks.agreement.mmdetection_configs --record` writes `packaged.json`. Each of its
records has the names of some configs, and their changes to the record that it is `like`.
"""

from __future__ import annotations

import json
import re
from functools import cache
from importlib.resources import files

from rcnn_deploy.checkpoints.mmdetection.trees import Tree, Trees


@cache
def records() -> dict[str, Tree]:
    """By the major version and the path among the configs: "3/dcn/mask-rcnn_r50-dconv…"."""
    records = json.loads(files(__package__).joinpath("packaged.json").read_bytes())
    return {name: record for record in records for name in record["names"]}


def packaged_names(path: str) -> list[str]:
    """The configs that `path` may mean, by its file's name and its folder if it has one."""
    parts = re.split(r"[/\\]|::", path.removesuffix(".py"))[-2:]
    ending = "".join(f"/{part}" for part in parts if part.strip("."))
    return [name for name in records() if ending and name.endswith(ending)]


def packaged_config(name: str) -> Tree:
    record = records()[name]
    like = packaged_config(record["like"]) if "like" in record else {}
    return Trees().merged(like, record["changes"])
