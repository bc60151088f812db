"""One file in onnxruntime and in OpenVINO, called in the same way."""

import os

import pytest

from rcnn_deploy.inference.runtime.engine import Engine


def in_onnxruntime(content):
    """A function from the file's inputs, in order, to its outputs by name."""
    session = Engine(threads=1).open(content)
    inputs, outputs = (
        [v.name for v in side] for side in (session.get_inputs(), session.get_outputs())
    )

    def run(*arrays):
        results = session.run(None, dict(zip(inputs, arrays, strict=True)))
        return dict(zip(outputs, results, strict=True))

    return run


def in_openvino(content):
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Its import reports usage otherwise.
    core = pytest.importorskip("openvino").Core()
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": 1}
    model = core.compile_model(core.read_model(content), "CPU", settings)
    return lambda *arrays: model(list(arrays))


RUNTIMES = [in_onnxruntime, in_openvino]
