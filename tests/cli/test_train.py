"""Whole runs on generated shapes, with a network small enough to take seconds."""

import csv
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from safetensors.numpy import save_file

import rcnn_deploy
from rcnn_deploy import Predictor
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.core.files.locks import lock_folder
from rcnn_deploy.core.files.training_photos import write_record
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.evaluation.average_precision import score
from rcnn_deploy.jobs import train
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.training import loop, repeats, validation
from rcnn_deploy.training.state import RunState
from rcnn_deploy.training.stepping.stepper import Stepper
from tests.checkpoints.test_timm_resnet import state_dict
from tests.conftest import ROOT
from tests.data.samples import photo_digest
from tests.released.results import MODELS

SETTINGS = """
preset = "tiny"
epochs = 3
batch_size = 2
crop = 48
mixed_precision = false
muon = 2
near_boxes = 8
graded_scores = true
[model]
short_side = 64
stem_width = 4
mask_convs = 1
"""
TWO_DEVICES = """
import sys, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from rcnn_deploy.cli.app import main
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    folder = tmp_path_factory.mktemp("train")
    write_shapes(folder / "data", 10, seed=0, size=64)
    (folder / "settings.toml").write_text(SETTINGS)
    return ["train", str(folder / "data"), "--settings", str(folder / "settings.toml")]


@pytest.fixture(scope="module")
def frozen_arguments(arguments, tmp_path_factory):
    """With frozen stages whose features are kept."""
    folder = tmp_path_factory.mktemp("frozen")
    tensors = {name: a / 10 if a.ndim == 4 else a for name, a in state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    first = f"repeats = 2\nfrozen_stages = 4\nbackbone_rate = 0.1\nbackbone_weights = '{folder}'"
    (folder / "settings.toml").write_text(first + SETTINGS + "stage_blocks = [2, 2, 2, 2]")
    return [*arguments[:3], str(folder / "settings.toml")]


def start(*arguments, program=("-m", "rcnn_deploy"), **environment):
    return subprocess.Popen(
        [sys.executable, "-u", *program, *map(str, arguments)],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
    )


def log(run):
    with (run / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    return np.array(
        [[float(value) for key, value in row.items() if key != "seconds"] for row in rows]
    )


def good_score(marking):
    return replace(score(marking), box_ap50=0.8, best_threshold=0.37)


def test_kill_and_ctrl_c_resume_to_the_same_result(cli, arguments, tmp_path, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    with start(*arguments, "--out", broken) as process:
        assert any(line.startswith("Epoch 1/3") for line in process.stdout)
        process.kill()
    assert cli(*arguments, "--out", whole).status == 0
    names = {"best.keras", "last.keras", "log.csv", "curves.png", "state.npz", "settings.toml"}
    assert {path.name for path in whole.glob("[!.]*")} == names

    (tmp_path / "photo.png").touch()
    assert find_images(tmp_path) == [tmp_path / "photo.png"]

    step = RunState.load(broken).record.step
    with monkeypatch.context() as patch:
        patch.setattr(loop, "count", lambda *_, **__: signal.raise_signal(signal.SIGINT))
        stopped = cli(*arguments, "--out", broken, "--resume")
    assert stopped.status == 130 and RunState.load(broken).record.step == step + 1

    for options, cause in [
        ([], "already holds a run"),
        (["--resume", "--epochs", 4], "epochs = 3"),
        (["--resume", "--boxes-only"], "other data"),
    ]:
        refused = cli(*arguments, "--out", broken, *options)
        assert refused.status == 2 and cause in refused.err
    assert cli(*arguments[:2], "--out", broken, "--resume").status == 0
    np.testing.assert_allclose(log(broken), log(whole), atol=1e-4)
    for ours, theirs in zip(
        *(RunState.load(run).optimizer for run in (broken, whole)), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_a_run_stopped_among_its_repeats_resumes_to_the_same_result(
    cli, frozen_arguments, tmp_path, monkeypatch
):
    def stop_at_step_4(_title, step, *_, **__):
        if step == 4:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(repeats, "WINDOW", 3)
    command = [*frozen_arguments, "--epochs", 2, "--boxes-only", "--out"]
    assert cli(*command, tmp_path / "whole").status == 0
    monkeypatch.setattr(loop, "count", stop_at_step_4)
    assert cli(*command, tmp_path / "broken").status == 130
    assert cli(*command, tmp_path / "broken", "--resume").status == 0
    whole, broken = (RunState.load(tmp_path / name).weights for name in ("whole", "broken"))
    for name, values in whole.items():
        np.testing.assert_allclose(broken[name], values, atol=1e-4)


def test_a_nan_loss_stops_at_once_and_keeps_the_last_checkpoint(
    cli, arguments, tmp_path, monkeypatch
):
    real_step, steps = Stepper.step, []

    def poisoned(self, *inputs):
        steps.append(None)
        if len(steps) == 6:
            self.optimizer.weights[0].assign(self.optimizer.weights[0] * np.nan)
            self.network.rpn.units["logits"].bias.assign([np.nan] * 3)
        return real_step(self, *inputs)

    monkeypatch.setattr(Stepper, "step", poisoned)
    done = cli(*arguments, "--out", tmp_path, "--boxes-only")
    assert (done.status, len(steps)) == (1, 6) and "NaN at step 6" in done.err
    assert "Faster R-CNN" in done.out
    assert cli("inspect", tmp_path / "last.keras").status == 0


def test_two_devices_and_two_workers_train_alike(frozen_arguments, tmp_path):
    arguments = [*frozen_arguments, "--teacher", ROOT / "models/shapes.onnx"]
    arguments += ["--epochs", "2", "--time-limit", "0.001", "--out"]
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]}
    processes = [start(*arguments, tmp_path / "devices", program=("-c", TWO_DEVICES))]
    for index in range(2):
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        own = ["--epochs", "1"] * index  # The first worker's settings hold on all.
        processes.append(start(*arguments, tmp_path / f"worker{index}", *own, TF_CONFIG=config))
    try:
        outputs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0, 0]
    assert all("on 2 device(s)" in output for output in outputs)
    assert not (tmp_path / "worker1").exists()
    devices, workers = (RunState.load(tmp_path / name) for name in ("devices", "worker0"))
    # Of four steps, the third is the first that is timed, and finds the time used up.
    assert devices.record.step == workers.record.step == workers.record.last_step == 3
    # The moments are the summed gradients, so they show that both replicas took part.
    for ours, theirs in zip(devices.optimizer, workers.optimizer, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=0.01 * np.abs(ours).max())


def test_a_student_learns_from_photos_alone_and_resumes_without_its_teacher(
    cli, arguments, tmp_path, monkeypatch
):
    write_shapes(tmp_path / "photos", 6, seed=3)
    (tmp_path / "photos/annotations.json").unlink()
    command = ["train", tmp_path / "photos", *arguments[2:], "--out", tmp_path / "run"]
    with monkeypatch.context() as patch:
        patch.setattr(loop.Trainer, "train", Mock(side_effect=KeyboardInterrupt))
        assert cli(*command, "--epochs", 1, "--teacher", ROOT / "models/shapes.onnx").status == 130
    refused = cli(*command[:2], *command[-2:], "--resume", "--teacher", "other.onnx")
    assert refused.status == 2 and "with --teacher shapes.onnx" in refused.err
    # So short a training matches nothing, and would leave the threshold as it is.
    monkeypatch.setattr(loop, "score", good_score)
    monkeypatch.setattr(validation.Validation, "can_choose_threshold", True)
    done = cli(*command[:2], *command[-2:], "--resume")
    assert done.status == 0 and "validating on 1," in done.out
    assert "of the teacher's objects" in " ".join(done.out.split())
    assert "Next: rcnn-deploy export" in done.out
    student = load_checkpoint(tmp_path / "run/best.keras")
    assert (student.spec.score_threshold, student.spec.least_trained_scale) == (0.37, 0.5)
    assert student.spec.class_names == Predictor(ROOT / "models/shapes.onnx").class_names


def test_a_teacher_without_its_record_of_training_photos_is_named(cli, tmp_path, monkeypatch):
    write_shapes(tmp_path / "photos", 4, seed=3)
    teacher = Path(shutil.copy(ROOT / "models/shapes.onnx", tmp_path / "t.onnx"))
    monkeypatch.setattr(train, "start_tensorflow", Mock(side_effect=KeyboardInterrupt))
    command = ["train", tmp_path / "photos", "--teacher", teacher, "--out", tmp_path / "run"]
    assert "t.training-photos" in cli(*command).out
    write_record(teacher, frozenset({"0" * 16}))
    assert "t.training-photos" not in cli(*command).out


def test_a_missing_image_is_named_before_the_first_step(cli, tmp_path):
    write_shapes(tmp_path / "data", 4, seed=0, size=64)
    (tmp_path / "data/shapes_00002.png").unlink()
    done = cli("train", tmp_path / "data", "--out", tmp_path / "run")
    assert done.status == 2 and "shapes_00002.png" in done.err and "--skip-missing" in done.err
    assert not (tmp_path / "run").exists()


def test_inspect_draws_labels_and_batches(cli, arguments, tmp_path):
    assert cli("inspect", *arguments[1:], "--out", tmp_path, "--count", 2).status == 0
    assert sorted(path.name[:9] for path in tmp_path.glob("*.jpg")) == [
        "batch_001",
        "batch_002",
        "labels_00",
        "labels_00",
    ]


def test_a_folder_in_use_or_used_meanwhile_is_refused(cli, arguments, tmp_path, monkeypatch):
    with lock_folder(tmp_path):
        done = cli(*arguments, "--out", tmp_path)
    assert done.status == 2 and "Another run is writing" in done.err

    first = tmp_path / "best.keras"
    monkeypatch.setattr(train, "start_tensorflow", lambda: first.write_text("first"))
    done = cli(*arguments, "--out", tmp_path)
    assert "already holds a run" in done.err and first.read_text() == "first"


@pytest.mark.parametrize("batch_size", [2, 8], ids=["in a step", "in validation"])
def test_a_diverging_run_ends_with_advice(cli, arguments, tmp_path, batch_size):
    settings = SETTINGS.replace("size = 2", f"size = {batch_size}\nlearning_rate = 1e9")
    (tmp_path / "s.toml").write_text(settings)
    done = cli(*arguments[:3], tmp_path / "s.toml", "--out", tmp_path / "run")
    assert done.status == 1 and "learning_rate below 1e+09" in done.err


def test_training_photos_are_recorded_and_inherited(cli, tmp_path):
    write_shapes(tmp_path / "train", 2, seed=1, size=48)
    write_shapes(tmp_path / "val", 2, seed=2, size=48)
    earlier, unseen = map(photo_digest, sorted(tmp_path.glob("val/*.png")))
    source = load_checkpoint(MODELS["ours.keras"])
    source.training_photos = frozenset({earlier})
    save_checkpoint(source, tmp_path / "source.keras")
    run = tmp_path / "run"
    done = cli("train", tmp_path, "--out", run, "--epochs", 1, "--from", tmp_path / "source.keras")
    assert "validating on 1," in done.out and "trained on 1 of the validation" in done.err
    expected = {earlier, *map(photo_digest, tmp_path.glob("train/*.png"))}
    assert load_checkpoint(run / "best.keras").training_photos == expected
    assert RunState.load(run).training_photos == expected and unseen not in expected
    assert b"shapes_0" not in (run / "best.keras").read_bytes()


def test_two_photos_choose_no_threshold(cli, tmp_path, monkeypatch):
    write_shapes(tmp_path / "train", 2, seed=1, size=48)
    write_shapes(tmp_path / "val", 2, seed=2, size=48)
    source = load_checkpoint(MODELS["ours.keras"])
    source.spec = source.spec.replace(score_threshold=0.05)  # As Detectron2's configs have it.
    save_checkpoint(source, tmp_path / "source.keras")
    monkeypatch.setattr(loop, "score", good_score)
    run = tmp_path / "run"
    done = cli("train", tmp_path, "--out", run, "--epochs", 1, "--from", tmp_path / "source.keras")
    assert load_checkpoint(run / "best.keras").spec.score_threshold == 0.5
    assert "too few photos" in " ".join(done.out.split())


def test_several_folders_train_as_one_and_a_short_run_says_so(cli, arguments, tmp_path):
    write_shapes(tmp_path / "new", 4, seed=5, size=64)
    rcnn_deploy.convert(tmp_path / "new", to="yolo", out=tmp_path / "yolo")
    data = [arguments[1], tmp_path / "yolo"]
    assert "14 images" in " ".join(cli("inspect", *data).out.split())
    assert "one model" in cli("inspect", data[0], MODELS["ours.keras"]).err

    run = tmp_path / "run"
    done = cli("train", *data, *arguments[2:], "--out", run, "--time-limit", 0.001)
    assert done.status == 0 and "Reading the labels" in done.out.splitlines()[0]
    assert "too short to have learnt" in done.err and "export" not in done.out
    # The time was up before the first step.
    assert "validation takes only 1 photo" in done.out
    trained = load_checkpoint(run / "best.keras")
    assert all(trained.training_photos & rcnn_deploy.load_dataset(each).digests for each in data)
    assert 8 < trained.spec.longest_trained_object <= 64


def test_ctrl_c_ends_a_validation_and_resuming_does_it_again(cli, arguments, tmp_path, monkeypatch):
    command = [*arguments, "--epochs", 1, "--boxes-only", "--out", tmp_path]
    with monkeypatch.context() as patch:
        patch.setattr(validation, "count", lambda *_: signal.raise_signal(signal.SIGINT))
        assert cli(*command).status == 130
    assert not (tmp_path / "best.keras").exists() and RunState.load(tmp_path).record.step == 4
    assert cli(*command, "--resume").status == 0
    (row,) = RunState.load(tmp_path).record.history
    assert row["class_loss"] > 0 and (tmp_path / "best.keras").exists()
