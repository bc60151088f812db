"""Real trials, on a network small enough to convert in seconds."""

import json
from pathlib import Path
from unittest.mock import Mock

from rcnn_deploy import Predictor
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.files.training_photos import read_record
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.exporting.exporter import Export
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.tuning import search, trials
from rcnn_deploy.tuning.moves import Move
from tests.networks import SMALL, random_network
from tests.released.results import MODELS


def test_a_model_that_fails_the_last_gate_gives_way_to_the_next(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "data", 12, seed=0, size=48)
    network = load_checkpoint(MODELS["ours.keras"])
    samples = load_dataset(tmp_path / "data").with_digests().samples
    network.training_photos = frozenset(sample.digest for sample in samples[:3])
    save_checkpoint(network, tmp_path / "m.keras")
    moves = [Move("20 proposals", {"proposals": 20}), Move("int8", {"precision": "int8"})]
    monkeypatch.setattr(search, "ladders", lambda *_: [moves])
    # Whatever the clock and these random weights say, both moves reach the last gate.
    monkeypatch.setattr(search, "LEAST_GAIN", 0)
    monkeypatch.setattr(trials, "shortfalls", lambda _: [])
    monkeypatch.setattr(Export, "gated", Mock(side_effect=CheckFailedError("lost too much")))

    options = ["-o", "m.onnx", "--max-ap-loss", 100, "--device", "cpu", "--json", "r.json"]
    done = cli("tune", "m.keras", "data", *options, "--set", "max_detections=4")
    assert done.status == 0 and "Left out 3 of 12" in done.out, done.err
    report = json.loads((tmp_path / "r.json").read_bytes())
    outcomes = [trial["outcome"] for trial in report["trials"]]
    assert outcomes == ["kept", "chosen", "failed export's checks"] and report["left_out"] == 3
    info = Predictor("m.onnx", "cpu").session.info
    assert (info.precision, info.spec.proposals) == ("fp32", 20)
    assert read_record(Path("m.onnx")) == network.training_photos and not info.training_photos
    # A second run may replace all three files.
    check_outputs(model=Path("m.onnx"), report=Path("r.json"), chart=Path("m.tune.png"))
    assert Path("m.tune.png").stat().st_size > 5000


def test_the_labels_are_not_replaced_by_the_report(cli, tmp_path):
    write_shapes(tmp_path, 2, seed=0, size=32)
    labels = tmp_path / "annotations.json"
    done = cli("tune", MODELS["ours.keras"], tmp_path, "-o", tmp_path / "m.onnx", "--json", labels)
    assert done.status == 2 and "not an earlier report" in done.err
    assert len(load_dataset(tmp_path)) == 2


def test_photos_alone_give_a_narrowed_model_and_its_checkpoint(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "photos", 16, seed=0, size=64)
    (tmp_path / "photos/annotations.json").unlink()
    wide = random_network(SMALL.replace(rpn_width=64, box_width=64, score_threshold=0.1))
    save_checkpoint(wide, tmp_path / "m.keras")
    original = Path("m.keras").read_bytes()
    # One cut, which is kept whatever the clock and these random weights say.
    monkeypatch.setattr(search, "ladders", lambda *_: [])
    monkeypatch.setattr(search, "LEAST_GAIN", 0)
    monkeypatch.setattr(search, "MOST_FAILED_CUTS", 0)
    monkeypatch.setattr(search, "FIRST_LOSS", 1e9)

    options = ["-o", "m.onnx", "--keep", "dog", "--precision", "fp32", "--json", "r.json"]
    done = cli("tune", "m.keras", "photos", *options, "--max-ap-loss", 100, "--device", "cpu")
    assert done.status == 0 and "an estimated" in done.out, done.err
    assert not json.loads(Path("r.json").read_bytes())["labelled"]
    # The original has the checkpoint's usual name, and keeps it.
    assert Path("m.keras").read_bytes() == original
    narrow, info = load_checkpoint(Path("m.tune.keras")), Predictor("m.onnx", "cpu").session.info
    assert narrow.table.parameters < wide.table.parameters and narrow.spec.class_names == ("dog",)
    assert (
        len(narrow.training_photos) == 8 and read_record(Path("m.onnx")) == narrow.training_photos
    )
    assert "narrowed to" in info.notes[0] and any("only an estimate" in n for n in info.notes)
    assert cli("verify", "m.tune.keras", "m.onnx").status == 0


def test_faulty_labels_are_not_taken_for_none(cli, tmp_path):
    write_shapes(tmp_path, 8, seed=0, size=32)
    labels = tmp_path / "annotations.json"
    labels.write_bytes(labels.read_bytes()[:200])
    done = cli("tune", MODELS["ours.keras"], tmp_path, "-o", tmp_path / "m.onnx")
    assert done.status == 2 and "annotations.json" in done.err
