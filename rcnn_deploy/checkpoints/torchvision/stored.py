"""The arguments that a checkpoint holds: in a pickled model, or among its hyperparameters."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Collection, Iterator
from dataclasses import replace

from rcnn_deploy.checkpoints.pytorch.stored import entries, from_text
from rcnn_deploy.checkpoints.settings import Setting, checked
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision.config import ARGUMENTS
from rcnn_deploy.checkpoints.torchvision.whole_model import check_modules, is_rcnn, model_arguments
from rcnn_deploy.core.errors import InputError, listing


def _any_of(forms: dict[str, str]) -> re.Pattern[str]:
    return re.compile("|".join(f"(?P<{name}>{form})" for name, form in forms.items()))


_IMAGE = "(_?(image|img|test|model|transform))"
_SIDE = rf"{_IMAGE}*_?{{0}}{_IMAGE}?_size(_test)?"
# The names that can mean nothing else. Each is tried on a key, and on its section's name with it.
_CERTAIN = _any_of(
    {
        "min_size": _SIDE.format("min"),
        "max_size": _SIDE.format("max"),
        "image_mean": "(image|img)_mean",
        "image_std": "(image|img)_std",
        "size_divisible": "size_divisible",
        "rpn_pre_nms_top_n_test": "rpn_pre_nms_top_n_test",
        "rpn_post_nms_top_n_test": "rpn_post_nms_top_n_test",
        "rpn_nms_thresh": "rpn_nms_thresh(old)?",
        "rpn_score_thresh": "rpn_score_thresh(old)?",
        "box_score_thresh": "(box|roi_heads)_score_thresh(old)?",
        "box_nms_thresh": "(box|roi_heads)_nms_thresh(old)?",
        "box_detections_per_img": "(box_)?detections_per_(img|image)",
        "bbox_reg_weights": "bbox_reg_weights",
        "sizes": "(rpn_)?anchors?(_generator)?_sizes?",
        "aspect_ratios": "(rpn_)?(anchors?(_generator)?_(aspect_)?|aspect_)ratios",
        "sampling_ratio": "(box|mask)_roi_pool_sampling_ratio",
        "mask_output_size": "mask_roi_pool_output_size",
    }
)
# These may be the model's, or those of a data loader or a metric. They are named, and not used.
_DOUBTFUL = _any_of(
    {
        "min_size": r"(image|img|input|target)_?(size|sz|shape)|resize|resolution"
        r"|(\w+_)?min_(dim|side)|short(est)?_(side|edge)",
        "max_size": r"(\w+_)?max_(dim|side)|long(est)?_(side|edge)",
        "image_mean": r"((pixel|norm\w*)_)?mean",
        "image_std": r"((pixel|norm\w*)_)?std",
        "box_score_thresh": r"(score|conf|confidence)_thr\w*",
        "box_nms_thresh": r"nms(_iou)?_thr\w*",
        "box_detections_per_img": r"max_det\w*",
    }
)
# A section that is about something else than the model, such as the random resizing of photos.
_ELSEWHERE = re.compile(
    r"(?<![a-z])(aug|data|loader|transforms|(train|val|test)_transform|crop|post_?proc|filter|teacher)"
)
_LEAST_SIDE = 32  # A smaller min_size is that of an object.


def stored_arguments(file: TensorFile, given: Collection[str], notes: list[str]) -> list[Setting]:
    """The file's settings. given: the arguments that --config states, which can't then stop it."""
    doubtful: list[Setting] = []
    settings = list(_in_models(file, given, notes))
    # A model's attribute is what ran, even if a script set it after the model was built.
    ran, outdated = {each.name: each.value for each in settings}, []
    for found in _in_sections(file, doubtful):
        if found.name not in ran:
            settings.append(found)
        elif found.value != ran[found.name]:
            outdated.append(found)
    if outdated:
        notes.append(f"Not used, as the pickled model says otherwise: {listing(outdated)}.")
    known = {*given, *(each.name for each in settings)}
    if unused := [found for found in doubtful if found.name not in known]:
        arguments = listing(dict.fromkeys(found.name for found in unused))
        notes.append(
            f"The checkpoint also holds {listing(unused)}, which may not be the model's and so is "
            f"not used. If it is, state {arguments} in a TOML file, and give that as --config."
        )
    return settings


def one_a_level(sizes: Setting) -> Setting:
    """Scripts take (32, 64, 128, 256, 512) for the five levels."""
    if len(first := sizes.value[0]) != 5 or any(level != first for level in sizes.value):
        return sizes
    return replace(sizes, value=tuple((size,) for size in first))


def _in_models(file: TensorFile, given: Collection[str], notes: list[str]) -> Iterator[Setting]:
    models = {place: value for place, value in entries(file.stored) if is_rcnn(value)}
    places = [file.place] if file.place in models else [p for p in models if "teacher" not in p]
    for place in places:
        check_modules(models[place], file.path, notes)
        for name, attribute, value in model_arguments(models[place]):
            found = Setting(name, value, "checkpoint", f"{place}/{attribute}".lstrip("/"))
            if valid := _validated(found):
                yield valid
            elif name not in given:
                raise InputError(f"{file.path} has {found}, which can't be imported.")


def _in_sections(file: TensorFile, doubtful: list[Setting]) -> Iterator[Setting]:
    for place, value in entries(file.stored):
        if value is None or isinstance(value, dict):
            continue
        # Weights & Biases saves each setting as {"value": ...}.
        path = place.lower().replace("-", "_").removesuffix("/value")
        *sections, key = re.split(r"[/.]", path)
        is_elsewhere = _ELSEWHERE.search("/".join(sections))
        if key == "fixed_size" and not is_elsewhere and from_text(value):
            raise InputError(
                f"{file.path} has {place} = {reprlib.repr(value)}, and a model that stretches "
                "every picture to one size can't be imported. If that is not your model's, save "
                "model.state_dict() alone."
            )
        spellings = ("_".join([*sections[-1:], key]), key)
        certain = _argument(_CERTAIN, spellings)
        if not (name := certain or _argument(_DOUBTFUL, spellings)) or from_text(value) is None:
            continue
        found = Setting(name, from_text(value), "checkpoint", place)
        valid = _validated(found) if certain and not is_elsewhere else None
        if valid and (name not in ("min_size", "max_size") or valid.value >= _LEAST_SIDE):
            yield valid
        else:
            doubtful.append(found)


def _argument(names: re.Pattern[str], spellings: tuple[str, ...]) -> str | None:
    return next((match.lastgroup for match in map(names.fullmatch, spellings) if match), None)


def _validated(found: Setting) -> Setting | None:
    try:
        return replace(found, value=checked(found.name, found.value, ARGUMENTS[found.name], ""))
    except InputError:
        return None
