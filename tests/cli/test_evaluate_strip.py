"""`evaluate` on the one picture that training split by area."""

import base64
import re
from pathlib import Path

import numpy as np
import pytest
import shapely

import rcnn_deploy
from rcnn_deploy.core.files.training_photos import write_record
from rcnn_deploy.data.areas import training_record
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.loading import DEFAULT_OPTIONS, load_splits
from tests.cli.test_train import SETTINGS
from tests.data.test_areas import Affine, town
from tests.inference import toy_model
from tests.maps import HALF_METRE, geotiff, moved, write_layer

TRAINED, HELD_OUT, UNLABELLED = (10, 10, 50, 40), (130, 10, 170, 40), (180, 20, 195, 50)


def test_only_the_held_out_strip_is_judged_and_shown(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.zeros((60, 200, 3), np.uint8)
    pixels[:, :100] = 120
    for (x1, y1, x2, y2), colour in ((TRAINED, 0), (HELD_OUT, 0), (UNLABELLED, 1)):
        pixels[y1:y2, x1:x2, colour] = 255
    geotiff(Path("town/a.tif"), pixels)
    houses = [moved(shapely.box(*box), HALF_METRE) for box in (TRAINED, HELD_OUT)]
    write_layer(Path("town/a.gpkg"), houses, class_name=["red"] * 2)
    whole = rcnn_deploy.load_dataset("town").with_digests()
    parts = (whole.samples[0].cut(x, 0, x + 100, 60) for x in (0, 100))
    record = training_record(*(Dataset((part,), ("red",), True) for part in parts))
    toy_model.write("m.onnx", masks=False)
    write_record(Path("m.onnx"), record)

    result = rcnn_deploy.evaluate("m.onnx", "town", report="r.html")
    assert result.box_ap == pytest.approx(1)
    assert [suspect.xyxy for suspect in result.errors.suspect_labels] == [UNLABELLED]
    shown = re.findall(r"data:image/jpeg;base64,([^\"]+)", Path("r.html").read_text())
    assert shown and all(
        rcnn_deploy.load_image(base64.b64decode(s))[..., 2].mean() < 20 for s in shown
    )
    # On all of the picture, the toy model joins the two houses into one.
    assert rcnn_deploy.evaluate("m.onnx", "town", split="all").box_ap == 0


def test_a_checkpoint_is_judged_on_the_objects_that_its_training_held_out(tmp_path):
    town(tmp_path / "town", [Affine.identity()], (150, 150), (150, 150))
    (tmp_path / "settings.toml").write_text(SETTINGS)
    options = {"settings": tmp_path / "settings.toml", "epochs": 1, "seed": 1}
    trained = rcnn_deploy.train(tmp_path / "town", out=tmp_path / "run", **options)
    (strip,) = load_splits(tmp_path / "town", None, DEFAULT_OPTIONS, 1)[1].samples
    result = rcnn_deploy.evaluate(trained.best, tmp_path / "town")
    assert result.objects == np.count_nonzero(~strip.objects.crowd) < 8
