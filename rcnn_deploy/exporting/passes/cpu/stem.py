"""The stem as a convolution of 12 channels, since onnxruntime's fast int8 kernel needs 4 or more.

With the channels last, four pixels in a row are one pixel of 12 channels, and no byte has to move.
Each such pixel gives two results. The products that are added are the same, so the result is exact.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import CHANNELS_FIRST, CHANNELS_LAST, Builder, constant_of


def is_stem(conv: ir.Node) -> bool:
    """Its canvas is a multiple of 32 pixels wide."""
    strides, pads = (tuple(conv.attributes.get_ints(name, ())) for name in ("strides", "pads"))
    return constant_of(conv.inputs[1]).shape[1:] == (3, 7, 7) and strides + pads == (2, 2, *[3] * 4)


def convolve_packed(
    build: Builder, x: ir.Value, kernel: np.ndarray, convolve: Callable[..., ir.Value]
) -> ir.Value:
    """x: [batch, 3, height, width]. kernel: [outputs, 3, 7, 7].

    convolve: takes an input, a kernel with twice the outputs, and the operator's attributes.
    """
    # The two results read columns 1 to 7 and 3 to 9 of three packed pixels' twelve.
    pair = np.concatenate([np.pad(kernel, [(0, 0)] * 3 + [(n, 5 - n)]) for n in (1, 3)])
    packed = pair.reshape(-1, 3, 7, 3, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 7, 3)

    def with_channels(maps: ir.Value, count: int) -> ir.Value:
        rows = build("Reshape", build("Transpose", maps, perm=CHANNELS_LAST), [0, 0, -1, count])
        return build("Transpose", rows, perm=CHANNELS_FIRST)

    y = convolve(with_channels(x, 12), packed, strides=[2, 1], pads=[3, 1, 3, 1])
    return with_channels(y, len(kernel))
