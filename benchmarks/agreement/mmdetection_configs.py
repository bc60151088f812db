"""Hold our reading of every R-CNN config that MMDetection ships to MMDetection's own."""

from __future__ import annotations

import argparse
import json
import re
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.agreement.mmdetection_records import pruned, write_records
from benchmarks.harness.environments import (
    HERE,
    add_environment_option,
    python_for,
    run_script,
    run_step,
)
from rcnn_deploy.checkpoints.mmdetection import MMDetection
from rcnn_deploy.checkpoints.mmdetection.config import read_config
from rcnn_deploy.checkpoints.mmdetection.settings import config_values
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.errors import CheckFailedError, InputError, listing
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, print_blocks

# By major version: the judge's name, and its environment's.
JUDGES = {"3": ("mmdetection", "mmdet3"), "2": ("mmdetection2", "mmdet2")}
_CAUSE = re.compile(r" has (\S+ = .*?), which can't be imported")


def surveyed(version: str, environments: dict[str, Path]) -> dict[str, Any]:
    judge, environment = JUDGES[version]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "configs.json"
        command = [python_for(environment, environments), "-m", "benchmarks.frameworks", "configs"]
        run_step(f"Reading the configs of MMDetection {version}", *command, judge, "--out", out)
        return json.loads(out.read_bytes())


def outcome(config: str) -> dict[str, Any] | str:
    """Our settings for a config, or the key and value for which it is refused."""
    try:
        return config_values(read_config(config, []), config)
    except InputError as error:
        if cause := _CAUSE.search(str(error)):
            return re.sub(r"\b\[\d\]", "", cause[1])
        raise


def differences(path: Path, facts: dict[str, Any]) -> list[str]:
    """Between our spec, for tensors of the built model's shapes, and that model."""
    tensors = {key: np.broadcast_to(np.float32(1), s) for key, s in facts.pop("shapes").items()}
    spec, settings = MMDetection(TensorFile(path, tensors), None).read_spec(str(path), None, [])
    picture, roots = facts.pop("picture"), np.sqrt(spec.anchor_ratios)
    colour = (np.array(picture["colour"]) - spec.pixel_mean) / spec.pixel_std
    halves = np.multiply.outer(spec.anchor_sizes, np.stack([roots, 1 / roots], 1)) / 2
    derived = {
        "first_stride": 2 if spec.stride_on == "first" or spec.block == "basic" else 1,
        "anchors": np.concatenate([-halves, halves], -1),
        "canvas_size": place(spec, *picture["size"]).canvas,
        "canvas_colour": colour if settings["to_rgb"].value else colour[::-1],
    }
    ours = {key: derived[key] if key in derived else getattr(spec, key) for key in facts}
    return [key for key, theirs in facts.items() if not np.allclose(ours[key], theirs, rtol=1e-5)]


def compare(survey: dict[str, Any]) -> dict[str, Any]:
    read, refused, wrong = 0, Counter[str](), []
    for name, theirs in survey["configs"].items():
        path = Path(survey["folder"]) / f"{name}.py"
        if pruned(read_config(str(path), [])) != pruned(theirs["tree"]):
            wrong.append(f"{name}: its variables")
        if name.startswith("_base_") or "model" not in theirs["tree"]:
            continue
        ours = outcome(str(path))
        if ours != outcome(name):
            wrong.append(f"{name}: our record of it")
        if isinstance(ours, str):
            refused[ours] += 1
        else:
            read += 1
            wrong += [f"{name}: {key}" for key in differences(path, theirs["facts"])]
    return {
        "read": read,
        "refused": refused.total(),
        "wrong": wrong,
        "causes": dict(refused.most_common()),
        "unloadable_by_mmdetection": [name for name in survey["broken"] if "rcnn" in name],
    }


def main() -> None:
    prog = "python -m benchmarks.agreement.mmdetection_configs"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    parser.add_argument("--record", action="store_true", help="first write packaged.json again")
    parser.add_argument("--results", type=Path, default=HERE / "results", metavar="DIR")
    add_environment_option(parser)
    arguments = parser.parse_args()
    surveys = {version: surveyed(version, dict(arguments.env)) for version in JUDGES}
    if arguments.record:
        write_records(surveys)
    results = {f"{version}.x": compare(survey) for version, survey in surveys.items()}
    rows = [
        (key, each["read"], each["refused"], len(each["wrong"])) for key, each in results.items()
    ]
    print_blocks(Table("Shipped configs", ("", "read", "refused by name", "wrong"), rows))
    write_json(arguments.results / "mmdetection-configs.json", results)
    if wrong := [name for each in results.values() for name in each["wrong"]]:
        raise CheckFailedError(f"Read wrongly: {listing(wrong)}.")


if __name__ == "__main__":
    run_script(main)
