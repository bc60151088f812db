"""The objects that a pickle would make, such as a Namespace or a config, as dicts and lists."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from rcnn_deploy.checkpoints.tensor_files import arrays
from rcnn_deploy.core.pickles import (
    MAX_OPCODES,
    Call,
    Name,
    Reference,
    UnreadableError,
)

TRAINING_STATE = re.compile(r"optim(?!al|i[sz]ed)|sched|scaler|rng", re.IGNORECASE)
_MAX_DEPTH = 30
# A setting may be a tensor, as a mean is. Any more of them in one dict are weights.
_MOST_TENSORS, _MOST_VALUES = 16, 80
# Where pydantic, ml_collections and nn.Module keep an object's own fields.
_INNER_FIELDS = ("__dict__", "_fields", "_modules")
_REFERENCE = re.compile(r"\$\{(\w+(?:\.\w+)*)\}")


class Module(dict[str, Any]):
    """An nn.Module's attributes and submodules, without its weights."""

    kind: str  # its class, such as "torch.nn.modules.conv.Conv2d"


def is_module(value: Any) -> bool:
    return isinstance(value, Call) and isinstance(value.state, dict) and "_modules" in value.state


class PlainData:
    """What the pickle shares stays shared, and whatever holds itself gets None there."""

    def __init__(self, storages: arrays.Storages) -> None:
        self._storages = storages
        # With its source, which is thus kept from giving up its id.
        self._made: dict[int, tuple[Any, Any]] = {}
        self._fields_left = MAX_OPCODES

    def of(self, value: Any, depth: int = 0) -> Any:
        if not isinstance(value, dict | list | tuple | Call):
            return None if isinstance(value, Name | Reference) else value
        if id(value) not in self._made:
            if depth > _MAX_DEPTH or arrays.is_tensor(value):
                return None
            self._made[id(value)] = value, None
            self._made[id(value)] = value, self._make(value, depth + 1)
        return self._made[id(value)][1]

    def _make(self, value: Any, depth: int) -> Any:
        if isinstance(value, list | tuple):
            return [self.of(item, depth) for item in value]
        if isinstance(value, dict):
            return self._fields(value, depth)
        if value.name.endswith("multiarray.scalar"):
            return self._numbers(value)
        if value.name.startswith("omegaconf.") and isinstance(value.state, dict):
            return self.of(_omegaconf_content(value), depth)
        fields = self._fields(_attributes(value), depth)
        if not is_module(value):
            return fields
        module = Module(fields)
        module.kind = value.name
        return module

    def _fields(self, entries: dict[str, Any], depth: int) -> dict[str, Any]:
        self._fields_left -= len(entries)  # Any number of objects may share one large state.
        if self._fields_left < 0:
            raise UnreadableError(
                f"unpacks to over {MAX_OPCODES:,} items. Save the state dict alone."
            )
        few = sum(map(arrays.is_tensor, entries.values())) <= _MOST_TENSORS
        return {
            key: self._numbers(value) if arrays.is_tensor(value) else self.of(value, depth)
            for key, value in entries.items()
            if (few or not arrays.is_tensor(value))
            and not (key in ("_parameters", "_buffers") or TRAINING_STATE.search(key[:100]))
        }

    def _numbers(self, tensor: Call) -> Any:
        # What is no part of the model may be of any type, and must not stop its import.
        with suppress(UnreadableError, *arrays.DAMAGE):
            values = arrays.view(tensor, self._storages)
            if 0 < values.size <= _MOST_VALUES and values.dtype != arrays.BFLOAT16:
                # Through text, so that float32's 0.3 is 0.3 again.
                return values.squeeze().astype(str).astype(float).tolist()
        return None


def _attributes(call: Call) -> dict[str, Any]:
    """A dict's subclass has items, or in old pickles an argument. Slots are a second state."""
    arguments = call.args[:3] if isinstance(call.args, tuple) else ()
    states = call.state[:2] if isinstance(call.state, tuple) else (call.state,)
    found: dict[str, Any] = {}
    for part in (*arguments, *states, call.items):
        if isinstance(part, dict):
            found |= part
    for name in _INNER_FIELDS:
        if isinstance(found.get(name), dict):
            found |= found.pop(name)
    return found


def _omegaconf_content(node: Call) -> Any:
    """Hydra's configs. A value such as ${data.size} leads to that node."""
    content = node.state.get("_content", node.state.get("_val"))
    if not (isinstance(content, str) and (reference := _REFERENCE.fullmatch(content[:200]))):
        return content
    with suppress(*arrays.DAMAGE):
        for _ in range(_MAX_DEPTH):
            node = node.state.get("_parent") or node
        for key in reference[1].split("."):
            node = node.state["_content"][key]
        return node
    return content
