"""What passes through a model's modules while it runs as its users run it."""

from __future__ import annotations

import pkgutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch

Arrays = dict[str, np.ndarray]
# From a module's positional inputs and its output to the tensors worth keeping.
Tap = Callable[[tuple[Any, ...], Any], dict[str, torch.Tensor]]


@contextmanager
def recording(taps: dict[torch.nn.Module | str, Tap]) -> Iterator[Arrays]:
    """Yield a dict that fills with copies, since the frameworks go on to rescale in place.

    taps: for modules, and for functions by their dotted names. What is seen again, as in each
    stage of a Cascade, is numbered: `pooled`, `pooled2`, `pooled3`.
    """
    seen: Arrays = {}
    times: Counter[str] = Counter()

    def keep(source: torch.nn.Module | str, inputs: tuple[Any, ...], output: Any) -> None:
        for name, tensor in taps[source](inputs, output).items():
            times[name] += 1
            seen[f"{name}{times[name] if name in seen else ''}"] = tensor.detach().numpy().copy()

    def watched(name: str) -> Callable[..., Any]:
        function = pkgutil.resolve_name(name)

        def call(*inputs: Any, **options: Any) -> Any:
            keep(name, inputs, output := function(*inputs, **options))
            return output

        return call

    with ExitStack() as hooks, torch.no_grad():
        for source in taps:
            if isinstance(source, str):
                hooks.enter_context(mock.patch(source, watched(source)))
            else:
                hooks.enter_context(source.register_forward_hook(keep))
        yield seen


def each_stage(part: torch.nn.Module) -> list[torch.nn.Module]:
    """A Cascade has a list of heads where other models have one."""
    return list(part) if isinstance(part, torch.nn.ModuleList) else [part]


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(0, 2, 3, 1)


def levels(maps: Iterable[torch.Tensor]) -> dict[str, torch.Tensor]:
    return {f"p{level}": channels_last(each)[0] for level, each in enumerate(maps, 2)}


def pyramid_tap(inputs: tuple[torch.Tensor], maps: dict[str, torch.Tensor]) -> dict[str, Any]:
    return {"canvas": channels_last(inputs[0])[0], **levels(maps.values())}


def rpn_tap(_: tuple[Any, ...], output: tuple[list[torch.Tensor], ...]) -> dict[str, Any]:
    """One row an anchor, counting by level, row, column and ratio."""
    logits, deltas = (torch.cat([channels_last(m).flatten() for m in maps]) for maps in output)
    return {"objectness": logits, "rpn_deltas": deltas.reshape(-1, 4)}
