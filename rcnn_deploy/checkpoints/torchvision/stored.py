"""The arguments that a checkpoint holds: in a pickled model, or among its hyperparameters."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from pydantic import ValidationError

from rcnn_deploy.checkpoints.imported import Setting
from rcnn_deploy.checkpoints.pytorch.stored import entries, from_text
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision.config import Arguments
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
        "min_size": r"(image|img|input|target)_?(size|sz|shape)|resize|resolution",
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
_ADVICE = "State it in a TOML file, and give that as --config."


class _Found(NamedTuple):
    name: str  # of the argument
    place: str
    value: Any

    def __str__(self) -> str:
        return f"{self.place} = {reprlib.repr(self.value):.80}"


def stored_arguments(
    file: TensorFile, anchors_per_cell: int, given: dict[str, Any], notes: list[str]
) -> dict[str, Setting]:
    """The file's settings, by argument, except for those that are `given` by --config."""
    doubtful: list[_Found] = []
    in_models = list(_in_models(file, given, notes))
    # A model's attribute is what ran, even if a script set it after the model was built.
    known = {found.name for found in in_models}
    in_sections = list(_in_sections(file, doubtful))
    used = in_models + [found for found in in_sections if found.name not in known]
    settings = {}
    for name in Arguments.model_fields:
        own = [found for found in used if found.name == name]
        if not own or name in given:
            continue
        if other := next((found for found in own if found.value != own[0].value), None):
            raise InputError(
                f"{file.path} holds two values for {name}: {own[0]} and {other}. {_ADVICE}"
            )
        settings[name] = Setting(name, own[0].value, "checkpoint", own[0].place)
    values = {name: setting.value for name, setting in settings.items()} | given
    if overruled := [f for f in in_models + in_sections if f.value != values[f.name]]:
        notes.append(
            f"Not used, as --config or the pickled model says otherwise: {listing(overruled)}."
        )
    if unused := [found for found in doubtful if found.name not in values]:
        arguments = listing(dict.fromkeys(found.name for found in unused))
        notes.append(
            f"The checkpoint also holds {listing(unused)}, which may not be the model's and so is "
            f"not used. If it is, state {arguments} in a TOML file, and give that as --config."
        )
    ratios = values.get("aspect_ratios", Arguments().aspect_ratios)[0]
    if "sizes" in settings and len(ratios) == anchors_per_cell:
        settings["sizes"] = _one_a_level(settings["sizes"])
    return settings


def _one_a_level(sizes: Setting) -> Setting:
    """Scripts take (32, 64, 128, 256, 512) for the five levels. The RPN's shape shows if so."""
    if len(first := sizes.value[0]) != 5 or any(level != first for level in sizes.value):
        return sizes
    return Setting(sizes.name, tuple((size,) for size in first), sizes.origin, sizes.place)


def _in_models(file: TensorFile, given: Collection[str], notes: list[str]) -> Iterator[_Found]:
    models = {place: value for place, value in entries(file.stored) if is_rcnn(value)}
    places = [file.place] if file.place in models else [p for p in models if "teacher" not in p]
    for place in places:
        check_modules(models[place], file.path, notes)
        for name, attribute, value in model_arguments(models[place]):
            found = _Found(name, f"{place}/{attribute}".lstrip("/"), value)
            if checked := _validated(found):
                yield checked
            elif name not in given:
                raise InputError(f"{file.path} has {found}, which can't be imported.")


def _in_sections(file: TensorFile, doubtful: list[_Found]) -> Iterator[_Found]:
    for place, value in entries(file.stored):
        if value is None or isinstance(value, dict):
            continue
        *sections, key = re.split(r"[/.]", place.lower().replace("-", "_"))
        name, meant = _meaning(sections[-1] if sections else "", key)
        is_elsewhere = _ELSEWHERE.search("/".join(sections))
        if key == "fixed_size" and not is_elsewhere and from_text(value):
            raise InputError(
                f"{file.path} has {_Found(key, place, value)}, and a model that stretches every "
                "picture to one size can't be imported. If that is not your model's, save "
                "model.state_dict() alone."
            )
        if not meant or from_text(value) is None:
            continue
        found = _Found(meant, place, from_text(value))
        checked = _validated(found) if name and not is_elsewhere else None
        if checked and (name not in ("min_size", "max_size") or checked.value >= _LEAST_SIDE):
            yield checked
        else:
            doubtful.append(found)


def _meaning(section: str, key: str) -> tuple[str | None, str | None]:
    """The argument that a key certainly is, and the one that it may be."""

    def first(names: re.Pattern[str]) -> str | None:
        match = names.fullmatch(f"{section}_{key}") or names.fullmatch(key)
        return match.lastgroup if match else None

    certain = first(_CERTAIN)
    return certain, certain or first(_DOUBTFUL)


def _validated(found: _Found) -> _Found | None:
    try:
        arguments = Arguments.model_validate({found.name: found.value})
    except ValidationError:
        return None
    return found._replace(value=getattr(arguments, found.name))
