"""What TensorRT is given, held to its rules. onnxruntime computes on the CPU."""

import os

import onnx
import onnx_ir as ir
import pytest

from rcnn_deploy import Predictor, SetupError
from rcnn_deploy.core.graph.editing import is_constant
from rcnn_deploy.inference.replay import replayer
from rcnn_deploy.inference.replay.parts import Capacity
from rcnn_deploy.inference.runtime.devices import CPU, CUDA, NOT_FOR_TENSORRT, TENSORRT
from rcnn_deploy.inference.runtime.session import Session
from tests.exporting.passes.tensorrt_operators import not_taken, shape_tensors
from tests.inference.replay.comparing import PICTURES, assert_as_the_file
from tests.networks import scene


@pytest.mark.parametrize(
    ("kind", "precision"), [("small", "fp32"), ("imported", "fp16"), ("varying", "fp16")]
)
def test_its_graph_is_static_and_takes_the_threshold(machine, cuda_file, kind, precision):
    session = Session(cuda_file(kind, precision), "tensorrt")
    counts = [session.run(PICTURES[0][None], least)["num_detections"][0] for least in (0.05, 1.0)]
    assert counts[0] > counts[1] == 0 and session.replayer.share == 1
    assert session.provider == TENSORRT

    (content,) = machine.engines
    model = onnx.load_model_from_string(content)
    assert {node.op_type for node in not_taken(model)} <= set(NOT_FOR_TENSORRT)
    # Nothing is left to rebuild an engine for: no shape varies, and none depends on a value.
    graph = ir.from_proto(model).graph
    assert all(v.shape.is_static() for node in graph for v in (*node.inputs, *node.outputs) if v)
    assert all(map(is_constant, shape_tensors(model)))
    # TensorRT makes a constant of any input that has a default.
    assert not {value.name for value in graph.inputs} & graph.initializers.keys()


def test_a_video_builds_one_engine_however_its_frames_vary(machine, cuda_file, monkeypatch):
    monkeypatch.setattr(replayer, "TENSORRT_CAPACITY", Capacity(passes=48, masks=3))
    predictor = Predictor(cuda_file("small"), "tensorrt")
    assert len(list(predictor.stream(scene(90, 120, seed) for seed in range(37)))) == 37
    assert_as_the_file(predictor.session, Session(cuda_file("small"), "cpu"), PICTURES[0][None], 1)
    assert predictor.session.replayer.outcomes == {"crowded": 37, "replayed": 1}
    assert len(machine.engines) == 1 and not machine.captures


def test_engines_are_cached_for_each_model_and_gpu(machine, cuda_file, tmp_path):
    def cache(precision="fp32", device="tensorrt"):
        Session(cuda_file("small", precision), device).run(PICTURES[0][None])
        asked = machine.sessions[-1].asked
        assert list(asked) == [TENSORRT, CUDA, CPU]
        assert "TopK" in asked[TENSORRT]["trt_op_types_to_exclude"]
        return asked[TENSORRT]["trt_engine_cache_path"]

    folders = [cache(), cache(), cache(device="tensorrt:1"), cache("fp16")]
    assert os.environ["NVIDIA_TF32_OVERRIDE"] == "0"
    assert folders[0] == folders[1]
    assert sorted(folders[1:]) == sorted(map(str, (tmp_path / "rcnn-deploy/tensorrt").iterdir()))


def test_tensorrt_that_does_not_load_is_not_a_quiet_cuda_run(machine, cuda_file):
    machine.loadable = [CUDA, CPU]
    with pytest.raises(SetupError, match="could not load TensorRT"):
        Predictor(cuda_file("small"), "tensorrt")(PICTURES[0])


def test_a_wrong_engine_is_an_error(machine, cuda_file):
    machine.capture_fault = lambda outputs: outputs["boxes"].fill(7)
    with pytest.raises(SetupError, match=r"TensorRT failed.*objects' boxes.*--device cuda"):
        Predictor(cuda_file("small"), "tensorrt")(PICTURES[0])
