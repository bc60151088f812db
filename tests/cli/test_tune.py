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
from rcnn_deploy.tuning import search
from rcnn_deploy.tuning.moves import Move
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
    monkeypatch.setattr(search, "shortfalls", lambda _: [])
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
