"""What passes through a model's modules while it runs as its users run it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

Arrays = dict[str, np.ndarray]
# From a module's positional inputs and its output to the tensors worth keeping.
Tap = Callable[[tuple[Any, ...], Any], dict[str, torch.Tensor]]


@contextmanager
def recording(taps: dict[torch.nn.Module, Tap]) -> Iterator[Arrays]:
    """Yield a dict that fills with copies, since both frameworks go on to rescale in place."""
    seen: Arrays = {}

    def keep(module: torch.nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        for name, tensor in taps[module](inputs, output).items():
            seen[name] = tensor.detach().numpy().copy()

    with ExitStack() as hooks, torch.no_grad():
        for module in taps:
            hooks.enter_context(module.register_forward_hook(keep))
        yield seen


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.permute(0, 2, 3, 1)


def pyramid_tap(inputs: tuple[torch.Tensor], maps: dict[str, torch.Tensor]) -> dict[str, Any]:
    levels = {f"p{level}": channels_last(each)[0] for level, each in enumerate(maps.values(), 2)}
    return {"canvas": channels_last(inputs[0])[0], **levels}


def rpn_tap(_: tuple[Any, ...], output: tuple[list[torch.Tensor], ...]) -> dict[str, Any]:
    """One row an anchor, counting by level, row, column and ratio."""
    logits, deltas = (torch.cat([channels_last(m).flatten() for m in maps]) for maps in output)
    return {"objectness": logits, "rpn_deltas": deltas.reshape(-1, 4)}
