"""The fastest that this CPU multiplies matrices, with the kernels that run the models."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rcnn_deploy.benchmark.timing import interleave
from rcnn_deploy.core.contract import OPSET
from rcnn_deploy.inference.runtime.devices import CPU
from rcnn_deploy.inference.runtime.library import load_runtime

# (rows, depth, columns). Which is fastest depends on the caches, so the best one counts.
SHAPES = ((8192, 256, 256), (4096, 512, 512), (2048, 1024, 1024))
ROUNDS = 12


@dataclass(frozen=True)
class Peak:
    """Billions of multiply-adds a second."""

    fp32: float
    int8: float


def measure_peak(threads: int | None) -> Peak:
    """The best single run of each precision: other load on the machine can only slow one."""
    trials = {f"{kind} {shape}": (kind, shape) for kind in ("fp32", "int8") for shape in SHAPES}
    jobs = {name: _product(*trial, threads) for name, trial in trials.items()}
    best = {"fp32": 0.0, "int8": 0.0}
    for name, seconds in interleave(jobs, ROUNDS, warmup=1).items():
        precision, shape = trials[name]
        best[precision] = max(best[precision], math.prod(shape) / min(seconds) / 1e9)
    return Peak(**best)


def _product(
    precision: str, shape: tuple[int, int, int], threads: int | None
) -> Callable[[int], object]:
    """A job that multiplies an input by constant weights, as a layer does."""
    from onnx import TensorProto, helper, numpy_helper

    rows, depth, columns = shape
    rng = np.random.default_rng(0)
    left, right = rng.integers(0, 64, (rows, depth)), rng.integers(-64, 64, (depth, columns))
    if precision == "fp32":
        operator, kinds = "MatMul", (TensorProto.FLOAT, TensorProto.FLOAT)
        left, right = left.astype(np.float32), right.astype(np.float32)
    else:
        operator, kinds = "MatMulInteger", (TensorProto.UINT8, TensorProto.INT32)
        left, right = left.astype(np.uint8), right.astype(np.int8)
    graph = helper.make_graph(
        [helper.make_node(operator, ["left", "right"], ["product"])],
        "peak",
        [helper.make_tensor_value_info("left", kinds[0], [rows, depth])],
        [helper.make_tensor_value_info("product", kinds[1], [rows, columns])],
        [numpy_helper.from_array(right, "right")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    runtime = load_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = runtime.InferenceSession(model.SerializeToString(), options, providers=[CPU])
    # Bound once, so that a run allocates and copies nothing.
    binding = session.io_binding()
    binding.bind_cpu_input("left", left)
    product = np.zeros((rows, columns), helper.tensor_dtype_to_np_dtype(kinds[1]))
    binding.bind_ortvalue_output("product", runtime.OrtValue.ortvalue_from_numpy(product))

    def run(_: int) -> object:
        session.run_with_iobinding(binding)
        return left, product  # The binding does not own these, so the closure must.

    return run
