"""A transformer's dense layers in 8-bit integers. All between them stays in float32.

A few of a transformer's channels and tokens are tens of times larger than the rest, and one scale
for a whole tensor would round the rest away. So each channel has a fixed scale, which moves into
the kernel, and each token has one that is measured as the file runs.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    constant_of,
    input_of,
    producer_of,
    replace,
    stage_of,
)
from rcnn_deploy.exporting.passes.layers import result_of, source_of
from rcnn_deploy.exporting.passes.precision.calibration import Statistics

# Without VNNI, x86 adds the u8 × s8 products of two neighbouring inputs in 16 bits, and saturates.
# Rounding adds at most 1 to the sum of two weights, and 255 × 128 fits.
LARGEST_PAIR = 127
# A channel that was quiet on the photos may not be on others, so none is scaled as if it were
# smaller than this share of the usual one.
LEAST_SIZE_SHARE = 0.5
# A GELU gives nothing lower, so its results need few of the 256 integers below zero.
GELU_LOW, GELU_ZERO, USUAL_ZERO = -0.171, 64, 128


def channel_scales(extremes: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """What to divide each input by, and to multiply its weights by. kernel: [outputs, inputs, ...].

    The inputs' ranges and the weights' are then equally uneven, so that neither loses much.
    """
    rows = np.abs(kernel).reshape(len(kernel), kernel.shape[1], -1).max(2)
    # Each output has its own scale, so only its weights' relative sizes matter.
    weights = (rows / (rows.max(1, keepdims=True) + 1e-20)).max(0)
    values, weights = (
        np.maximum(sizes, LEAST_SIZE_SHARE * np.median(sizes)) + 1e-6 * sizes.max() + 1e-20
        for sizes in (np.abs(extremes).max(0), weights)
    )
    return np.sqrt(values / weights).astype(np.float32)


def even_channels(conv: ir.Node, seen: Statistics) -> Statistics:
    """Rescale the channels that a convolution reads, and return their new statistics."""
    build, kernel = Builder(conv), constant_of(conv.inputs[1])
    scales = channel_scales(np.array(seen.extremes), kernel)
    conv.replace_input_with(0, build("Mul", input_of(conv), 1 / scales[:, None, None]))
    conv.replace_input_with(1, build.constant(kernel * scales[:, None, None]))
    extremes = np.array(seen.extremes) / scales
    low, high = min(float(extremes.min()), 0), max(float(extremes.max()), 0)
    return Statistics(low, high, [extremes.ravel()], [mean / scales for mean in seen.means])


def multiply_tokens(layer: ir.Node, seen: Statistics) -> None:
    """A token's scale comes from its own values, so the others in a batch can't change it."""
    if stage_of(source_of(layer)) == "preprocess":
        return  # The patches' embedding is a small part of the work, and sees faint textures.
    build, add, x = Builder(layer), producer_of(result_of(layer)), input_of(layer)
    kernel, bias = constant_of(layer.inputs[1]), constant_of(add.inputs[1])
    extremes, zero = np.array(seen.extremes), GELU_ZERO
    if seen.low < GELU_LOW:
        # Some channels are large but nearly constant. The bias takes over each one's mean.
        mean, zero = np.mean(seen.means, 0), USUAL_ZERO
        x, bias, extremes = build("Sub", x, mean), bias + mean @ kernel, extremes - mean
    scales = channel_scales(extremes, kernel.T)
    integers, steps = round_in_pairs(kernel * scales[:, None])

    x = build("Mul", x, 1 / scales)
    up = build("Mul", build("ReduceMax", x, axes=[1]), np.float32(1 / (255 - zero)))
    down = build("Mul", build("ReduceMin", x, axes=[1]), np.float32(-1 / zero))
    token_steps = build("Max", up, down, np.float32(1e-20))
    whole = np.float32(1), np.uint8(zero)
    x = build("QuantizeLinear", build("Div", x, token_steps), *whole)
    # Runtimes fuse these three into one product of integers.
    weights = build("DequantizeLinear", integers, steps, np.zeros_like(steps, np.int8), axis=1)
    y = build("MatMul", build("DequantizeLinear", x, *whole), weights)
    replace(add.outputs[0], build("Add", build("Mul", y, token_steps), bias))


def round_in_pairs(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """kernel: [inputs, outputs]. Returns its int8 form, and each output's float32 step.

    Two large weights are seldom neighbours, so this is finer than allowing each half the limit.
    """
    largest = np.abs(np.concatenate([kernel, kernel[1:] + kernel[:-1]])).max(0)
    steps = np.maximum(largest / LARGEST_PAIR, 1e-20).astype(np.float32)
    return np.rint(kernel / steps).astype(np.int8), steps
