"""Finding the model's weights among all else that a training script saves."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from rcnn_deploy.checkpoints.tensor_files.arrays import identity, is_tensor
from rcnn_deploy.checkpoints.tensor_files.objects import TRAINING_STATE, is_module
from rcnn_deploy.core.errors import listing
from rcnn_deploy.core.pickles import Call, UnreadableError

MAX_KEY_LENGTH, MAX_MODULE_PARTS, MAX_MODELS = 500, 100_000, 100
_MAX_DEPTH = 4
_USUAL_NAME = re.compile(
    r"((model|net|network|module|detector|state|dict|weights)[_/.]?)*", re.IGNORECASE
)
_AVERAGE = re.compile(r"ema(?![a-z])|swa|avg|averag|shadow", re.IGNORECASE)
_HEAD = re.compile(r"(?<![^.])(rpn|proposal_generator|roi_heads?)\.")
# What a subclass of the model may hold that is no layer: a buffer of its own, or a loss's.
_NO_LAYER = re.compile(r"[^.]*$|\w*(loss|criterion|metric|ema(?![a-z]))\w*\.", re.IGNORECASE)
_WRAPPERS = re.compile(r"((module|model|net|network|detector)\.)*")
_SAVE_ADVICE = "Save its weights with torch.save(model.state_dict(), path), and give that file."


class StateDict(NamedTuple):
    entries: dict[str, Any]
    is_whole: bool = False  # made from a pickled nn.Module


class Model(NamedTuple):
    place: str  # the keys and attributes that lead to it, such as "state_dict/maskrcnn"
    entries: dict[str, Any]  # under the keys that the model itself would give them
    beside: list[str]  # the keys of its state dict that belong to no model
    preference: tuple[bool, ...]  # The least is taken.


def find_state_dicts(root: Any) -> dict[str, StateDict]:
    """Each dict that is mostly tensors, and each whole model, by its place."""
    found, seen, parts_left = {}, set(), iter(range(MAX_MODULE_PARTS))
    queue = [("", root, 0)]
    for place, value, depth in queue:
        if id(value) in seen or depth > _MAX_DEPTH:
            continue
        seen.add(id(value))
        if is_module(value):
            found[place] = StateDict(dict(_own_tensors(value, "", parts_left)), is_whole=True)
        value = value.items if isinstance(value, Call) else value
        if isinstance(value, dict) and 2 * sum(map(is_tensor, value.values())) > len(value):
            found[place] = StateDict({k: v for k, v in value.items() if isinstance(v, Call)})
        for key, item in _children(value):
            if not TRAINING_STATE.search(key):
                queue.append((f"{place}/{key}".lstrip("/"), item, depth + 1))
    if not any(state.entries for state in found.values()):
        holds = f"a pickled {root.name}" if isinstance(root, Call) else "no state dict"
        raise UnreadableError(f"holds {holds}. If it is a model: {_SAVE_ADVICE}")
    return found


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list | tuple | Call):
                yield str(key)[:40], item


def _own_tensors(module: Call, prefix: str, parts_left: Iterator[int]) -> Iterator[tuple[str, Any]]:
    """What `module.state_dict()` would give."""
    state = module.state
    unsaved = state.get("_non_persistent_buffers_set", [])
    unsaved = unsaved.args[0] if isinstance(unsaved, Call) else unsaved  # a set, at protocol 2
    unsaved = [name for name in unsaved[:100] if isinstance(name, str)]
    for group in ("_parameters", "_buffers", "_modules"):
        for name, part in state.get(group, {}).items():
            # Shared modules would let a small file stand for any number of keys.
            if next(parts_left, None) is None or len(prefix + name[:999]) > MAX_KEY_LENGTH:
                raise UnreadableError(f"is a pickled model of too many parts. {_SAVE_ADVICE}")
            if is_module(part):
                yield from _own_tensors(part, f"{prefix}{name}.", parts_left)
            elif isinstance(part, Call) and name not in unsaved:
                yield prefix + name, part


def choose_model(state_dicts: Mapping[str, StateDict]) -> tuple[Model, list[str]]:
    """The model to import, and the places of other weights that are passed over."""
    most = max(len(state.entries) for state in state_dicts.values())
    models: list[Model] = []
    for place, state in state_dicts.items():
        # A loss or a metric may be a tensor too.
        models += _models_in(place, state, is_large=2 * len(state.entries) > most)
        if len(models) > MAX_MODELS:
            raise _several(models)
    best, *others = sorted(models, key=lambda model: model.preference)
    # One module under two names is one model.
    others = [other for other in others if _identities(other) != _identities(best)]
    if rivals := [other for other in others if other.preference == best.preference]:
        raise _several([best, *rivals])
    return best, [other.place for other in others]


def _several(models: list[Model]) -> UnreadableError:
    return UnreadableError(
        f"holds several state dicts: {listing(model.place for model in models)}. "
        "Save the one that you want alone."
    )


def _identities(model: Model) -> dict[str, object]:
    return {key: identity(value) for key, value in model.entries.items()}


def _models_in(place: str, state: StateDict, is_large: bool) -> Iterator[Model]:
    prefixes = _model_prefixes(state.entries)
    if not (prefixes or is_large):
        return
    entries = _without_compile(state.entries)
    beside: list[str] = []
    # The longest comes first, for a model that holds another as an attribute.
    groups: dict[str, dict[str, Any]] = {
        prefix: {} for prefix in sorted(prefixes, key=len, reverse=True) or [_wrappers(entries)]
    }
    for key, value in entries.items():
        prefix = next(filter(key.startswith, groups), None)
        if prefix is None or (prefixes and _NO_LAYER.match(key, len(prefix))):
            beside.append(key)
        else:
            groups[prefix][key.removeprefix(prefix)] = value
    for prefix in sorted(groups):
        path = f"{place}/{prefix.replace('.', '/')}".strip("/")
        unusual = [not _USUAL_NAME.fullmatch(name) for name in (place, prefix)]
        preference = (state.is_whole, bool(_AVERAGE.search(path)), unusual[0], not prefixes)
        yield Model(path, groups[prefix], beside, (*preference, unusual[1]))


def _model_prefixes(keys: Collection[str]) -> list[str]:
    """An R-CNN is known by its backbone and heads, whatever attribute it is under."""
    short = [key[:MAX_KEY_LENGTH].replace("_orig_mod.", "") for key in keys]
    heads = {key[: head.start()] for key in short for head in _HEAD.finditer(key)}
    return [
        prefix
        for prefix in sorted(heads)[: MAX_MODELS + 1]
        if any(key.startswith(prefix + "backbone.") for key in short)
    ]


def _wrappers(keys: Collection[str]) -> str:
    """The prefix of a network that is no R-CNN. Without it, an error can say what that is."""
    return min((_WRAPPERS.match(key)[0] for key in keys), key=len)  # type: ignore[index]


def _without_compile(entries: Mapping[str, Any]) -> dict[str, Any]:
    """torch.compile may have wrapped any part of the model."""
    if any(len(key) > MAX_KEY_LENGTH or not key.isprintable() for key in entries):
        raise ValueError("key")
    plain = {key.replace("_orig_mod.", ""): value for key, value in entries.items()}
    if len(plain) < len(entries):
        raise UnreadableError(f"holds a model both compiled and not. {_SAVE_ADVICE}")
    return plain
