"""How long each part of a network takes, from convolutions timed on the device itself."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from rcnn_deploy.benchmark.timing import interleave
from rcnn_deploy.core.contract import Precision
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.architecture import DETAIL
from rcnn_deploy.core.spec.layers import Layer, MaxPool, Step, Sum
from rcnn_deploy.core.spec.transformer import Attention
from rcnn_deploy.inference.runtime.engine import Engine

# Each is (the kernel's side, two widths that a chain of convolutions alternates between).
_TIMED = ((1, 16, 64), (1, 64, 256), (1, 256, 256), (3, 16, 16), (3, 32, 64), (3, 128, 128))
_CHAIN, _CPU_SIDE, _GPU_SIDE, _ROUNDS = 6, 96, 256, 7
# In passes over a result: a sum reads two and writes one, and ROIAlign gathers, widens and blends.
_SUM_PASSES, _SAMPLE_PASSES = 1.5, 8.0
# Attention's scores are written, turned into shares, and read.
_SCORE_PASSES = 3.0


@dataclass(frozen=True)
class Rates:
    """Seconds for one multiply-add, and for one value that a layer reads or writes."""

    arithmetic: float
    memory: float
    floats: Rates | None = None  # In int8, for the parts of a transformer that stay in float32.

    @classmethod
    def measure(cls, engine: Engine, precision: Precision) -> Rates:
        side = _GPU_SIDE if engine.on_gpu else _CPU_SIDE
        calls, work = {}, []
        for kernel, first, second in _TIMED:
            graph, pixels = _chain(kernel, first, second, side, precision)
            calls[f"{kernel}: {first}, {second}"] = partial(
                _run, engine, engine.open(graph), pixels
            )
            values = (kernel + 1) * (first + second) / 2
            work.append(_CHAIN * side**2 * np.array([kernel**2 * first * second, values]))
        seconds = np.array([min(each) for each in interleave(calls, _ROUNDS, 1).values()])
        # Divided by the times, so that a thin layer's error counts as much as a wide one's.
        shares = np.array(work) / seconds[:, None]
        rates = np.linalg.lstsq(shares, np.ones(len(work)))[0]
        arithmetic, memory = np.maximum(rates, 0.05 / shares.max(0)).tolist()
        return cls(arithmetic, memory, cls.measure(engine, "fp32") if precision == "int8" else None)


def _run(engine: Engine, session: object, pixels: np.ndarray, _round: int) -> None:
    engine.run(session, {"x0": pixels})


def _chain(
    kernel: int, first: int, second: int, side: int, precision: Precision
) -> tuple[bytes, np.ndarray]:
    """A graph of convolutions in a row, and its input."""
    is_integer = precision == "int8"
    dtype = {"int8": np.uint8, "fp16": np.float16, "fp32": np.float32}[precision]
    constants: dict[str, Any] = {
        "one": np.float32(1),
        "zero": np.uint8(0),
        "signed_zero": np.int8(0),
    }
    nodes = []
    for number in range(_CHAIN):
        shape = (second, first) if number % 2 == 0 else (first, second)
        constants[f"w{number}"] = np.zeros((*shape, kernel, kernel), "i1" if is_integer else dtype)
        inputs = [f"x{number}", f"w{number}"]
        if is_integer:
            inputs = [inputs[0], "one", "zero", inputs[1], "one", "signed_zero", "one", "zero"]
        operator, pads = "QLinearConv" if is_integer else "Conv", [kernel // 2] * 4
        nodes.append(helper.make_node(operator, inputs, [f"x{number + 1}"], pads=pads))
    pixels = np.zeros((1, first, side, side), dtype)
    kind = helper.np_dtype_to_tensor_dtype(pixels.dtype)
    ends = [[helper.make_tensor_value_info(f"x{n}", kind, pixels.shape)] for n in (0, _CHAIN)]
    tensors = [numpy_helper.from_array(np.asarray(v), name) for name, v in constants.items()]
    graph = helper.make_graph(nodes, "chain", ends[0], ends[1], tensors)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    return model.SerializeToString(), pixels


@dataclass(frozen=True)
class Cost:
    """A step's seconds for one photo, at its present widths."""

    arithmetic: float = 0.0  # It grows with both the input's width and the result's.
    reading: float = 0.0  # With the input's alone.
    writing: float = 0.0  # With the result's alone.


def step_costs(spec: ModelSpec, rates: Rates, pixels: float, objects: float) -> dict[str, Cost]:
    """By each step's name, for a photo with so many canvas pixels and objects."""
    table, floats = spec.layer_table(), rates.floats or rates

    def cost(step: Step) -> Cost:
        on_canvas = step.stage in ("backbone", "pyramid", "rpn")
        is_box = step.stage in spec.box_stages
        runs = step.cells * (pixels if on_canvas else spec.proposals if is_box else objects)
        values = runs * (floats if is_transformer_row(step) else rates).memory
        if isinstance(step, Attention):
            places = min(step.windows.places, runs)
            products = runs * 2 * places * step.width * floats.arithmetic
            return Cost(writing=products + values * places * step.heads * _SCORE_PASSES)
        if isinstance(step, Layer):
            # A convolution reads each row of its input once for each row of its kernel.
            read = math.prod(step.shape[1:-1] or step.shape[:1]) * step.groups
            arithmetic = runs * math.prod(step.shape) * rates.arithmetic
            return Cost(arithmetic, values * read, values * step.shape[-1])
        if step.stage == "backbone" or isinstance(step, Sum):
            # A mask head pools the map of detail just for this sum.
            passes = _SUM_PASSES + _SAMPLE_PASSES * (DETAIL in step.sources)
            return Cost(writing=values * step.width * passes)
        if on_canvas:
            return Cost()
        samples = spec.samples(spec.box_bin_samples if is_box else spec.mask_bin_samples) or 2
        return Cost(writing=values * step.width * _SAMPLE_PASSES * samples**2)

    return {name: cost(step) for name, step in table.steps.items()}


def is_transformer_row(step: Step) -> bool:
    if isinstance(step, Layer):
        return step.stage == "backbone" and len(step.shape) == 2
    is_resnet = isinstance(step, MaxPool) or (isinstance(step, Sum) and step.relu)
    return step.stage == "backbone" and not is_resnet
