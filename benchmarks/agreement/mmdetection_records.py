"""Write the record of MMDetection's packaged configs that the importer knows them by."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.mmdetection import packaged, parts
from rcnn_deploy.core.files.atomic import atomic_path

# What no prediction depends on.
_UNREAD = re.compile(
    r"init_cfg|pretrained|_scope_|train_cfg|frozen_stages|norm_eval|with_cp|requires_grad"
    r"|loss_(bbox|mask|weight)|stage_loss_weights|batch_augments|pad_(mask|seg)|zero_init_residual"
    r"|(backend|file_client)_args|(meta_)?keys|with_(bbox|mask|seg)|poly2mask"
)
_PARTS = {
    "backbone": parts.BACKBONE,
    "neck": parts.NECK,
    "rpn_head": parts.RPN,
    "roi_head": parts.ROI_HEAD,
    "bbox_head": parts.BOX_HEAD,
    "bbox_roi_extractor": parts.EXTRACTOR,
    "mask_roi_extractor": parts.EXTRACTOR,
}


def pruned(tree: dict[str, Any]) -> dict[str, Any]:
    """What we read of a config, and the variables from which its children build that."""
    kept = {
        key: _read(tree[key]) for key in ("model", "test_pipeline", "img_norm_cfg") if key in tree
    }
    stages = (tree.get("model", {}).get("train_cfg") or {}).get("rcnn")
    if isinstance(stages, list):
        ious = [stage["assigner"].get("pos_iou_thr") for stage in stages]
        kept["model"]["train_cfg"] = {"rcnn": [{"assigner": {"pos_iou_thr": iou}} for iou in ious]}
    for owner, key in (("test_dataloader", "dataset"), ("data", "test")):
        if isinstance(dataset := (tree.get(owner) or {}).get(key), dict):
            kept[owner] = {key: _dataset(dataset)}
    return kept


def _dataset(dataset: dict[str, Any]) -> dict[str, Any]:
    kept = {key: _read(dataset[key]) for key in ("type", "pipeline") if key in dataset}
    if isinstance(dataset.get("dataset"), dict):
        kept["dataset"] = _dataset(dataset["dataset"])
    return kept


def _read(value: Any, key: str = "") -> Any:
    if isinstance(value, list):
        return [_read(item, key) for item in value]
    if not isinstance(value, dict):
        return value
    if key in _PARTS and value.get("type", "") not in ("", *_PARTS[key].types.split()):
        return {"type": value["type"]}  # That is enough to refuse it.
    return {name: _read(item, name) for name, item in value.items() if not _UNREAD.fullmatch(name)}


def _changes(old: Any, new: Any) -> Any:
    """What makes `new` when it is merged over `old`."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    if old.keys() - new.keys():
        return {"_delete_": True, **new}
    return {k: _changes(old.get(k), v) for k, v in new.items() if k not in old or old[k] != v}


def write_records(surveys: dict[str, dict[str, Any]]) -> None:
    """Configs that we read alike share a record, which builds on the nearest earlier one."""
    names: dict[str, list[str]] = {}
    for version, survey in surveys.items():
        for name, config in survey["configs"].items():
            tree = json.dumps(pruned(config["tree"]), sort_keys=True)
            names.setdefault(tree, []).append(f"{version}/{name}")
    lines, earlier = [], {}
    for text, group in names.items():
        tree = json.loads(text)
        forms = [{"like": name, "changes": _changes(old, tree)} for name, old in earlier.items()]
        records = [json.dumps({"names": group, **form}) for form in [{"changes": tree}, *forms]]
        lines.append(min(records, key=len))
        earlier[group[0]] = tree
    with atomic_path(Path(packaged.__file__).with_suffix(".json")) as path:
        path.write_text("[\n" + ",\n".join(lines) + "\n]\n")
