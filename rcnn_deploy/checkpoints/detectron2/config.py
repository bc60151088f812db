"""A Detectron2 config: YAML with its `_BASE_` files, or a pickle. Nothing in them is acted on."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import NonNegativeInt

from rcnn_deploy.checkpoints.detectron2.zoo_configs import FPN_BASE, zoo_config, zoo_names_like
from rcnn_deploy.checkpoints.pytorch.kinds import SUPPORTED
from rcnn_deploy.checkpoints.pytorch.settings import ByLevel
from rcnn_deploy.checkpoints.pytorch.stored import MAX_CONFIG_BYTES, entries, from_text
from rcnn_deploy.checkpoints.settings import Key, Setting, settle, stated
from rcnn_deploy.checkpoints.tensor_files import read_object, starts_as_tensor_file
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.spec.stages import Distance, Fraction, Positive, Samples, Scales
from rcnn_deploy.core.text_files import read_text

MAX_CONFIG_FILES = 20
ADVICE = (
    "Give the config.yaml that training wrote, the text of cfg.dump(), a pickled cfg, or the name "
    "of the zoo config that you left unchanged, such as "
    "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x.yaml."
)
NORMS = {"": "none", "GN": "group"} | dict.fromkeys(
    ("FrozenBN", "BN", "SyncBN", "nnSyncBN", "naiveSyncBN", "naiveSyncBN_N"), "batch"
)
_Norm = Literal[*NORMS]  # type: ignore[valid-type]
_Pooler = Literal["ROIAlignV2", "ROIAlign"]

# What we read, with Detectron2's defaults.
KEYS = {
    "INPUT.FORMAT": Key(Literal["BGR", "RGB"], "BGR"),
    "INPUT.MIN_SIZE_TEST": Key(NonNegativeInt, 800, "short_side"),
    "INPUT.MAX_SIZE_TEST": Key(int, 1333),
    "MODEL.PIXEL_MEAN": Key(tuple[float, float, float], (103.53, 116.28, 123.675)),
    "MODEL.PIXEL_STD": Key(tuple[Positive, Positive, Positive], (1, 1, 1)),
    "MODEL.RESNETS.DEPTH": Key(int, 50),
    "MODEL.RESNETS.NUM_GROUPS": Key(int, 1),
    "MODEL.RESNETS.NORM": Key(_Norm, "FrozenBN"),
    "MODEL.RESNETS.STRIDE_IN_1X1": Key(bool, True),
    "MODEL.RESNETS.DEFORM_ON_PER_STAGE": Key(tuple[bool, bool, bool, bool], (False,) * 4),
    "MODEL.RESNETS.DEFORM_MODULATED": Key(bool, False),
    "MODEL.RESNETS.DEFORM_NUM_GROUPS": Key(int, 1),
    "MODEL.FPN.NORM": Key(_Norm, ""),
    "MODEL.FPN.FUSE_TYPE": Key(Literal["sum", "avg"], "sum"),
    "MODEL.ANCHOR_GENERATOR.SIZES": Key(ByLevel, ((32, 64, 128, 256, 512),) * 5),
    "MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": Key(ByLevel, ((0.5, 1, 2),) * 5),
    "MODEL.ANCHOR_GENERATOR.OFFSET": Key(float, 0),
    "MODEL.PROPOSAL_GENERATOR.MIN_SIZE": Key(Distance, 0),
    "MODEL.RPN.BBOX_REG_WEIGHTS": Key(Scales, (1, 1, 1, 1)),
    "MODEL.RPN.PRE_NMS_TOPK_TEST": Key(int, 6000, "pre_nms_proposals"),
    "MODEL.RPN.POST_NMS_TOPK_TEST": Key(int, 1000, "proposals"),
    "MODEL.RPN.NMS_THRESH": Key(Fraction, 0.7, "proposal_nms"),
    "MODEL.ROI_BOX_HEAD.POOLER_TYPE": Key(_Pooler, "ROIAlignV2"),
    "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": Key(Samples, 0, "box_bin_samples"),
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS": Key(Scales, (10, 10, 5, 5)),
    "MODEL.ROI_HEADS.NAME": Key(Literal["StandardROIHeads", "CascadeROIHeads"], "StandardROIHeads"),
    "MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS": Key(
        tuple[Scales, ...], ((10, 10, 5, 5), (20, 20, 10, 10), (30, 30, 15, 15))
    ),
    "MODEL.ROI_BOX_CASCADE_HEAD.IOUS": Key(tuple[Fraction, ...], (0.5, 0.6, 0.7)),
    "MODEL.ROI_HEADS.SCORE_THRESH_TEST": Key(Fraction, 0.05, "score_threshold"),
    "MODEL.ROI_HEADS.NMS_THRESH_TEST": Key(Fraction, 0.5, "detection_nms"),
    "MODEL.ROI_MASK_HEAD.POOLER_TYPE": Key(_Pooler, "ROIAlignV2"),
    "MODEL.ROI_MASK_HEAD.POOLER_SAMPLING_RATIO": Key(Samples, 0, "mask_bin_samples"),
    "MODEL.ROI_MASK_HEAD.POOLER_RESOLUTION": Key(int, 14, "mask_pool"),
    "TEST.DETECTIONS_PER_IMAGE": Key(int, 100, "max_detections"),
    "TEST.AUG.ENABLED": Key(bool, False),
    "DATASETS.TRAIN": Key(tuple[str, ...] | str, ()),
}
# What may have no other value: its type, that value, and what another would mean.
_FIXED: dict[str, tuple[Any, Any, str]] = {
    "MODEL.META_ARCHITECTURE": (str, "GeneralizedRCNN", "another architecture"),
    "MODEL.BACKBONE.NAME": (str, "build_resnet_fpn_backbone", "C4, DC5 or another backbone"),
    "MODEL.KEYPOINT_ON": (bool, False, "keypoints"),
    "MODEL.RESNETS.RES5_DILATION": (int, 1, "dilation, as in DC5"),
    "MODEL.FPN.IN_FEATURES": (list[str], ["res2", "res3", "res4", "res5"], "other FPN levels"),
    "MODEL.PROPOSAL_GENERATOR.NAME": (str, "RPN", "rotated or precomputed proposals"),
    "MODEL.ANCHOR_GENERATOR.NAME": (str, "DefaultAnchorGenerator", "rotated or other anchors"),
    "MODEL.RPN.HEAD_NAME": (str, "StandardRPNHead", "another RPN head"),
    "MODEL.RPN.IN_FEATURES": (list[str], ["p2", "p3", "p4", "p5", "p6"], "other RPN levels"),
    "MODEL.ROI_HEADS.IN_FEATURES": (list[str], ["p2", "p3", "p4", "p5"], "other ROI levels"),
    "MODEL.ROI_BOX_HEAD.NAME": (str, "FastRCNNConvFCHead", "another box head"),
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": (bool, False, "sigmoid scores"),
    "MODEL.ROI_MASK_HEAD.NAME": (str, "MaskRCNNConvUpsampleHead", "PointRend or another mask head"),
}


def stored_configs(stored: Any) -> dict[str, dict[str, Any]]:
    """The keys that we read, of each config that a checkpoint holds, by its place."""
    configs = {
        place: _values(tree, place)
        for place, tree in entries(stored)
        if isinstance(tree, dict) and isinstance(tree.get("MODEL"), dict)
    }
    return {place: values for place, values in configs.items() if values}


def read_config(
    config: str | None,
    masks: bool,
    notes: list[str],
    stored: Mapping[str, dict[str, Any]],
    checkpoint: Path,
) -> dict[str, Setting]:
    """Each setting from `config`, or else from the checkpoint's `stored` configs, or its default.

    config: a file, or one of the zoo's by name. masks: whether the mask head's keys count.
    """
    given = _follow(config, Path(), [], notes) if config else {}
    # A fragment that names no backbone was merged over a base in code, and the tensors have an FPN.
    is_whole = any("MODEL.BACKBONE.NAME" in values for values in (given, *stored.values()))
    base = {} if is_whole else FPN_BASE | {"DATASETS.TRAIN": ()}

    def settled(keys: Mapping[str, Key]) -> dict[str, Setting]:
        keys = {name: key for name, key in keys.items() if masks or "MASK_HEAD" not in name}
        found = stated(keys, given, config, "config")
        for place, values in stored.items():
            found += stated(keys, values, checkpoint, "checkpoint", place)
        return settle(keys, found + stated(keys, base, "", "assumed"), checkpoint, notes)

    fixed = settled({name: Key(kind, only) for name, (kind, only, _) in _FIXED.items()})
    for name, setting in fixed.items():
        _, only, other = _FIXED[name]
        if setting.value != only:
            raise InputError(
                f"{config if name in given else checkpoint} has {name} = "
                f"{reprlib.repr(setting.value)}, which means {other}. Only {SUPPORTED}"
            )
    return settled(KEYS)


def _follow(name: str, folder: Path, opened: list[Path], notes: list[str]) -> dict[str, Any]:
    """The keys that we read, from the config `name` over its bases. A file beats a zoo's name."""
    path = folder / expand_home(name)
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        known = zoo_config(name, is_base=bool(opened))
        if known is None or os.path.isfile(f"{path}.yaml"):  # noqa: PTH113
            raise _not_found(name, opened)
        if opened and "://" not in name:
            notes.append(f"{path} is not there, so the zoo's config of that name is taken.")
        return known
    opened.append(path)
    if len(opened) > MAX_CONFIG_FILES:
        raise InputError(
            f"The _BASE_ files of {opened[0]} go in a circle, or are over {MAX_CONFIG_FILES}."
        )
    tree = _parse(path)
    values: dict[str, Any] = {}
    bases = tree.get("_BASE_", [])
    for base in bases if isinstance(bases, list) else [bases]:
        if not isinstance(base, str):
            raise InputError(f"{path}: _BASE_ must be a file's name.")
        values |= _follow(base, path.parent, opened, notes)
    return values | _values(tree, path)


def _not_found(name: str, opened: list[Path]) -> InputError:
    if opened:
        return InputError(
            f"{opened[-1]} has the _BASE_ {name:.200}, which is neither a file nor a config "
            "of the zoo. Put it there, or give the text of cfg.dump()."
        )
    advice = ADVICE
    if names := zoo_names_like(name):
        advice = f"Check the path. If you mean the zoo's config, its name is {names[0]}."
    return InputError(f"--config: there is no file at {name}. {advice}")


def _values(tree: dict[str, Any], source: object) -> dict[str, Any]:
    values = {}
    for key in (*KEYS, *_FIXED):
        node: Any = tree
        for part in key.split("."):
            node = _section(node, source).get(part)
        if isinstance(node, str) and node.startswith(("(", "[")):  # yacs takes tuples as text.
            values[key] = from_text(node)
        elif node is not None:
            values[key] = node
    return values


def _parse(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes. {ADVICE}")
    if path.suffix.lower() in (".py", ".ipynb"):
        raise InputError(f"{path} is Python, such as a LazyConfig, which is never run. {ADVICE}")
    try:
        if starts_as_tensor_file(path):
            content = read_object(path)
        else:
            content = yaml.load(read_text(path, MAX_CONFIG_BYTES, ADVICE), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", at line {mark.line + 1}" if mark else ""
        raise InputError(f"{path} is not valid YAML{where}. {ADVICE}") from None
    tree = _section(content, path)
    if not tree.keys() & {"_BASE_", "MODEL", "INPUT", "TEST", "SOLVER", "DATASETS"}:
        kind = "is a LazyConfig, which can't be read" if "model" in tree else "has no MODEL section"
        raise InputError(f"{path} {kind}. {ADVICE}")
    return tree


def _section(node: Any, source: object) -> dict[str, Any]:
    if not isinstance(node, dict):
        return {}
    if "<<" in node:
        raise InputError(f"{source} merges sections with <<. Give the text of cfg.dump().")
    # yaml.dump(cfg) writes each section as an object with its keys in there.
    return inner if isinstance(inner := node.get("dictitems"), dict) else node
