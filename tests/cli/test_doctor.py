import json
import sys

import pytest

from rcnn_deploy.inference.runtime import diagnosis
from rcnn_deploy.inference.runtime import library as runtime
from rcnn_deploy.inference.runtime.devices import CPU
from tests.inference import fake_gpu


@pytest.fixture
def machine(monkeypatch):
    return fake_gpu.install(monkeypatch)


def test_this_machine(cli, tmp_path):
    outcome = cli("doctor", "--json", tmp_path / "doctor.json")
    report = json.loads((tmp_path / "doctor.json").read_text())
    assert runtime.load_runtime().__version__ in report["versions"].values()
    assert CPU in report["checks"][0]["detail"]
    assert outcome.status == any(check["status"] == "fault" for check in report["checks"])


def test_two_cudnn_wheels_are_a_fault_even_where_a_trial_runs(cli, machine):
    machine.packages |= {"nvidia-cudnn-cu12": "9", "nvidia-cudnn-cu13": "9"}
    outcome = cli("doctor")
    assert outcome.status == 1 and 'pip install ".[train-gpu]"' in outcome.out


def test_a_working_gpu(cli, machine):
    outcome = cli("doctor")
    assert outcome.status == 0
    assert "First GPU" in outcome.out and "A convolution ran" in outcome.out


def test_a_gpu_with_the_cpu_package_is_only_a_note(cli, machine):
    machine.built_with = [CPU]
    outcome = cli("doctor")
    assert outcome.status == 0
    assert 'pip install ".[gpu]"' in outcome.out


def test_the_gpu_package_with_no_driver(cli, machine):
    machine.driver = None
    outcome = cli("doctor")
    assert outcome.status == 1
    assert "No NVIDIA driver was found. Install one" in outcome.out


def test_packages_that_overwrite_each_other(cli, machine, monkeypatch):
    machine.packages = {"onnxruntime": "1", "onnxruntime-gpu": "1"}
    opencv = {"opencv-python": "5", "opencv-python-headless": "5"}
    monkeypatch.setattr(diagnosis, "installed_versions", lambda *_: opencv)
    outcome = cli("doctor")
    assert outcome.status == 1
    assert "pip uninstall -y onnxruntime onnxruntime-gpu" in outcome.out
    assert "pip uninstall -y opencv-python opencv-python-headless" in outcome.out


def test_no_runtime(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(runtime, "installed_versions", lambda *_: {})
    outcome = cli("doctor")
    assert outcome.status == 1
    assert 'pip install ".[cpu]"' in outcome.out
