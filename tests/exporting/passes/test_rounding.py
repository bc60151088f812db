"""That a CPU really rounds an fp16 graph, whatever onnxruntime's optimiser does."""

import numpy as np
import onnx_ir as ir
import pytest

from rcnn_deploy.core.graph.editing import parse, serialise
from rcnn_deploy.exporting.passes.layers import MOVERS
from rcnn_deploy.exporting.passes.precision.rounding import round_to_float16
from rcnn_deploy.inference.runtime.engine import Engine
from tests.graphs import built

HALF, FULL = ir.DataType.FLOAT16, ir.DataType.FLOAT


def run(x, optimise):
    """(3x + 0.3) / 16 in float16, and whether each step was finite."""

    def chain(build, given):
        tripled = build("Mul", build("Cast", given, to=HALF), np.float16(3))
        shrunk = build("Mul", build("Add", tripled, np.float16(0.3)), np.float16(1 / 16))
        return [build("Cast", build("Reshape", shrunk, [-1]), to=FULL)]

    model = built(chain, x)
    sums = round_to_float16(model)
    engine = Engine(optimise=optimise)
    outputs = engine.run(engine.open(serialise(model)), {"0": x})
    finite = [bool(np.isfinite(outputs[name])) for name in sums]
    return outputs[model.graph.outputs[0].name], finite


@pytest.mark.parametrize("optimise", [False, True])
def test_each_step_is_rounded_bit_for_bit_as_numpy_does(optimise):
    random = np.random.default_rng(0)
    x = (random.standard_normal(5000) * 10 ** random.uniform(-8, 3, 5000)).astype(np.float32)
    got, finite = run(x, optimise)
    np.testing.assert_array_equal(got, (x.astype(np.float16) * 3 + 0.3) * (1 / 16))
    assert finite == [True] * 4


@pytest.mark.parametrize("optimise", [False, True])
@pytest.mark.parametrize(("value", "step"), [(7e4, 0), (np.nan, 0), (3e4, 1), (-3e4, 1)])
def test_an_overflow_is_seen_though_the_result_would_fit(optimise, value, step):
    _, finite = run(np.array([1, value], np.float32), optimise)
    assert finite.index(False) == step


@pytest.mark.parametrize("kind", ["imported", "varying"])
def test_every_float16_result_of_a_real_file_is_rounded(cuda_file, kind):
    model = parse(cuda_file(kind, "fp16"))
    # The file declares each tensor's type, from ONNX's own inference.
    computed = [
        node.outputs[0]
        for node in model.graph
        if node.outputs[0].dtype == HALF and node.op_type not in {*MOVERS, "Relu"}
    ]
    sums = round_to_float16(model)
    assert len(sums) == len(computed) > 20
    for value in computed:
        (user,) = value.consumers()
        assert (value.dtype, user.op_type, user.attributes["to"].value) == (FULL, "Cast", HALF)
