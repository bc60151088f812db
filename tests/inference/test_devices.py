import os

import numpy as np
import pytest

from rcnn_deploy import InputError, Predictor, SetupError
from rcnn_deploy.inference.cuda import Driver
from rcnn_deploy.inference.devices import CPU, CUDA, TENSORRT
from rcnn_deploy.inference.session import Session, cuda_usable
from tests.inference import fake_gpu, toy_model
from tests.inference.footage import moving_square

BOTH = {"onnxruntime": "1.32.0", "onnxruntime-gpu": "1.32.0"}
CUDA_12 = {"libcudart.so.12", "libcublas.so.12"}
CUDA_13 = {"libcudart.so.13", "libcublas.so.13"}
FAULTS = {
    "No NVIDIA driver.*--gpus all": {"driver": None},
    "sees no GPU.*CUDA_VISIBLE_DEVICES": {"driver": Driver((13, 0), 100, ())},
    "did not start.*803": {"driver": Driver((13, 0), 803, ())},
    "needs CUDA 13.*stops at 12.4.*580.*<1.27": {"driver": Driver((12, 4), 0, ("GPU",))},
    "needs CUDA 13.*only CUDA 12.*pip install": {"loadable": [CPU], "libraries": CUDA_12},
    "cuDNN 9 is missing.*pip install": {"loadable": [CPU], "libraries": CUDA_13},
    "trial convolution failed": {"loadable": [CPU]},
    "both installed.*pip uninstall": {"built_with": [CPU], "packages": BOTH},
}


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return fake_gpu.install(monkeypatch)


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_is_an_error_under_cuda_and_one_line_under_auto(
    machine, toy, cause, caplog, capsys
):
    vars(machine).update(FAULTS[cause])
    assert not cuda_usable()
    for device in ("cuda", "tensorrt"):
        with pytest.raises(SetupError, match=cause) as error:
            Session(toy, device)
    assert Session(toy, "auto").provider == CPU
    (line,) = caplog.messages
    assert line == "Running on the CPU. " + str(error.value).split(". ", 1)[1]
    assert capsys.readouterr().out == ""


def test_the_cpu_package_is_silent_under_auto(machine, toy, caplog):
    machine.built_with = [CPU]
    assert Session(toy).provider == CPU
    assert not caplog.messages
    with pytest.raises(SetupError, match=r"for CPUs only.*\[gpu\]"):
        Session(toy, "cuda")


def test_cuda_options(machine, toy):
    assert cuda_usable()
    assert Session(toy).provider == CUDA
    assert machine.sessions[-1].asked[CUDA]["use_tf32"] == "1"
    Session(toy, "cuda:1", exact=True)
    expected = {"device_id": "1", "cudnn_conv_algo_search": "HEURISTIC", "use_tf32": "0"}
    assert machine.sessions[-1].asked[CUDA] == expected
    with pytest.raises(SetupError, match=r"no cuda:2.*cuda:1 \(Second GPU\)"):
        Session(toy, "cuda:2")


def test_a_gpu_runs_bound_batches_of_few_sizes(machine, toy, batches):
    squares = [moving_square(index) for index in range(15)]
    expected = list(Predictor(toy, "cpu", score_threshold=0).stream(squares))
    predictor = Predictor(toy, "cuda:1", score_threshold=0)
    sizes = batches(predictor)
    assert list(predictor.stream(squares)) == expected
    assert sizes == [8, 4, 2, 1]
    assert machine.bound == [("cuda", 1)] * 5 * len(sizes)


def test_nodes_left_on_the_cpu_are_named(machine, toy):
    assert "TopK" in {node.op_type for node in Session(toy, "cuda").cpu_nodes()}


def test_tensorrt_keeps_a_cache_for_each_model_gpu_and_precision(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def cache(device="tensorrt", exact=False):
        assert Session(path, device, exact=exact).provider == TENSORRT
        asked = machine.sessions[-1].asked
        assert list(asked) == [TENSORRT, CUDA, CPU]
        assert "TopK" in asked[TENSORRT]["trt_op_types_to_exclude"]
        return asked[TENSORRT]["trt_engine_cache_path"]

    path = toy_model.write(tmp_path / "model.onnx")
    folders = [cache(), cache(), cache("tensorrt:1")]
    toy_model.write(path, score_threshold=0.6)
    folders += [cache(), cache(exact=True)]
    assert folders[0] == folders[1]
    assert sorted(folders[1:]) == sorted(map(str, (tmp_path / "rcnn-deploy/tensorrt").iterdir()))


def test_tensorrt_that_does_not_load_is_not_a_quiet_cuda_run(machine, toy):
    machine.loadable = [CUDA, CPU]
    with pytest.raises(SetupError, match="could not load TensorRT"):
        Session(toy, "tensorrt")


def test_a_batch_that_would_overflow_cudas_gather_is_refused(machine):
    session = Session(
        toy_model.build(proposals=1000, pyramid_width=256).SerializeToString(), "cuda"
    )
    assert len(session.run(np.zeros((42, 8, 8, 3), np.uint8))["scores"]) == 42
    with pytest.raises(InputError, match="up to 42"):
        session.run(np.zeros((43, 8, 8, 3), np.uint8))
