import threading
from itertools import islice

import numpy as np
import pytest

from rcnn_deploy import InputError, Predictor, SetupError, save_image
from rcnn_deploy.core import masks
from rcnn_deploy.inference.runtime.cuda import Driver, cuda_usable
from rcnn_deploy.inference.runtime.devices import CPU, CUDA
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.inference.sources import frames
from tests.inference import fake_gpu, toy_model
from tests.inference.footage import moving_square

BOTH = {"onnxruntime": "1.32.0", "onnxruntime-gpu": "1.32.0"}
CUDNNS = {"nvidia-cudnn-cu12": "9", "nvidia-cudnn-cu13": "9"}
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
    "cudnn-cu12 and nvidia-cudnn-cu13.*train-gpu": {"loadable": [CPU], "packages": CUDNNS},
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
    assert machine.log_severity == 3
    Session(toy, "cuda:1")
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
    assert sorted(sizes) == [1, 2, 4, 8]
    assert machine.bound == [("cuda", 1)] * 5 * len(sizes)


def test_work_left_on_the_cpu_is_named_but_sums_on_sizes_are_not(machine, cuda_file):
    operators = {node.op_type for node in Session(cuda_file("small"), "cuda").cpu_nodes()}
    assert {"TopK", "Exp"} <= operators and not {"Shape", "Range"} & operators


def test_a_file_for_the_cpu_gets_advice_and_int8_stays_there(machine, caplog):
    int8 = toy_model.build(precision="int8").SerializeToString()
    assert Session(int8).provider == CPU and not caplog.messages
    assert Session(int8, "cuda").provider == CUDA
    assert Session(toy_model.build().SerializeToString()).provider == CUDA
    assert [("int8 layers" in line, "--target cuda" in line) for line in caplog.messages] == [
        (True, True),
        (False, True),
    ]


def test_a_stream_keeps_under_a_models_largest_batch(machine, batches):
    large = toy_model.build(proposals=8000, pyramid_width=256).SerializeToString()
    predictor = Predictor(large, "cuda")
    sizes = batches(predictor)
    assert len(list(predictor.stream([moving_square(0)] * 10))) == 10
    assert sizes == [5, 5]


def test_a_gpus_stream_decodes_and_pastes_in_other_threads(machine, toy, tmp_path, monkeypatch):
    threads = {}

    def watch(module, name):
        original = getattr(module, name)

        def watched(*given):
            threads.setdefault(name, set()).add(threading.current_thread())
            return original(*given)

        monkeypatch.setattr(module, name, watched)

    def rewritten_file():
        for index in range(20):
            save_image(tmp_path / "frame.png", moving_square(index))
            yield tmp_path / "frame.png"
        (tmp_path / "frame.png").write_text("junk")
        yield tmp_path / "frame.png"

    watch(frames, "_decode_still")
    watch(masks, "paste")
    stream = Predictor(toy, "cuda").stream(rewritten_file())
    found = list(islice(stream, 20))
    assert [each.xyxy[0, 0] for each in found if each.mask.any()] == list(range(0, 40, 2))
    with pytest.raises(InputError, match=r"frame\.png is damaged"):
        next(stream)
    assert len(threads) == 2 and threading.current_thread() not in set.union(*threads.values())


def test_a_batch_that_would_overflow_cudas_gather_is_refused(machine):
    session = Session(
        toy_model.build(proposals=1000, pyramid_width=256).SerializeToString(), "cuda"
    )
    assert len(session.run(np.zeros((42, 8, 8, 3), np.uint8))["scores"]) == 42
    with pytest.raises(InputError, match="up to 42"):
        session.run(np.zeros((43, 8, 8, 3), np.uint8))
