import inspect
import runpy
import shutil
from types import SimpleNamespace

import rcnn_deploy
from tests.conftest import ROOT


def test_it_runs_with_the_ready_model_in_place_of_a_trained_one(tmp_path, capsys, monkeypatch):
    """The tutorial's test trains and exports for real."""
    train_signature, export_signature = map(
        inspect.signature, (rcnn_deploy.train, rcnn_deploy.export)
    )

    def train(*arguments, **keywords):
        given = train_signature.bind(*arguments, **keywords).arguments
        assert "reading" not in given and len(rcnn_deploy.load_dataset(given["data"])) == 6
        return SimpleNamespace(best=given["out"] / "best.keras")

    def export(*arguments, **keywords):
        given = export_signature.bind(*arguments, **keywords).arguments
        assert given["checkpoint"] == tmp_path / "run/best.keras"
        return SimpleNamespace(path=shutil.copy(ROOT / "models/shapes.onnx", given["output"]))

    monkeypatch.setattr(rcnn_deploy, "train", train)
    monkeypatch.setattr(rcnn_deploy, "export", export)
    runpy.run_path(str(ROOT / "examples/train_to_predict.py"))["main"](tmp_path, images=6)
    assert "Overall: box AP" in capsys.readouterr().out
    assert rcnn_deploy.load_image(tmp_path / "found.png").shape == (128, 128, 3)
