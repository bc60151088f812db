"""Finding the model's weights among all else that a training script saves."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from rcnn_deploy.checkpoints.tensor_files.arrays import is_tensor, unsupported
from rcnn_deploy.checkpoints.tensor_files.pickles import Call, UnreadableError
from rcnn_deploy.core.errors import listing

MAX_KEY_LENGTH = 500
_MAX_DEPTH = 4
_USUAL_PLACE = re.compile(r"((model|net|network|module|state|dict|weights)[_/]?)*", re.IGNORECASE)
_TRAINING_STATE = re.compile(r"optim|sched|scaler|rng", re.IGNORECASE)
# Left by DataParallel, and by a LightningModule or the like that holds the model.
_WRAPPERS = ("module.", "model.", "net.", "network.", "detector.")
_SAVE_ADVICE = "Save its weights with torch.save(model.state_dict(), path), and give that file."


def find_state_dict(root: Any) -> tuple[str, dict[str, Call], list[str]]:
    """Return where the weights are, the weights, and where there are others as large."""
    found, models = _search(root)
    most = max(map(len, found.values()), default=0)
    # A loss or a metric may be a tensor too.
    places = [place for place, entries in found.items() if 2 * len(entries) > most]
    if models and not any("." in key for place in places for key in found[place]):
        raise UnreadableError(
            f"is a whole pickled model ({models[0]}), which can't be read without running its "
            f"code. {_SAVE_ADVICE}"
        )
    if not places:
        holds = f"a pickled {root.name}" if isinstance(root, Call) else "no state dict"
        raise UnreadableError(f"holds {holds}. If it is a model: {_SAVE_ADVICE}")
    chosen = [place for place in places if _USUAL_PLACE.fullmatch(place)] or places
    if len(chosen) > 1:
        raise UnreadableError(
            f"holds several state dicts: {listing(chosen)}. Save the one that you want alone."
        )
    entries = found[chosen[0]]
    for key, value in entries.items():
        if isinstance(value, Call) and not is_tensor(value):
            raise unsupported(f"{value.name} as {key}")
    tensors = {key: value for key, value in entries.items() if is_tensor(value)}
    return chosen[0], tensors, [place for place in places if place != chosen[0]]


def _search(root: Any) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """Each dict that is mostly tensors, by its place, and the classes of whole models."""
    found, models, seen = {}, [], set()
    queue = [("", root, 0)]
    for place, value, depth in queue:
        if id(value) in seen or depth > _MAX_DEPTH:
            continue
        seen.add(id(value))
        if isinstance(value, Call):
            if isinstance(value.state, dict) and "_modules" in value.state:
                models.append(value.name)
            value = value.items
        if isinstance(value, dict) and 2 * sum(map(is_tensor, value.values())) > len(value):
            found[place] = value
        for key, item in _children(value):
            if not _TRAINING_STATE.search(key):
                queue.append((f"{place}/{key}".lstrip("/"), item, depth + 1))
    return found, models


def _children(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list | tuple | Call):
                yield str(key)[:40], item


def plain_keys(keys: list[str]) -> list[str]:
    """Without what wrappers add. torch.compile may have wrapped any part of the model."""
    if any(len(key) > MAX_KEY_LENGTH or not key.isprintable() for key in keys):
        raise ValueError("key")
    keys = [key.replace("_orig_mod.", "") for key in keys]
    while keys and (head := keys[0].partition(".")[0] + ".") in _WRAPPERS:
        if not all(key.startswith(head) for key in keys):
            break
        keys = [key.removeprefix(head) for key in keys]
    if len(set(keys)) < len(keys):
        raise UnreadableError(f"holds a model both compiled and not. {_SAVE_ADVICE}")
    return keys
