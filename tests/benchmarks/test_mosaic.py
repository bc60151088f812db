from benchmarks.accuracy.mosaic import Mosaic
from rcnn_deploy import Predictor
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import write_shapes
from tests.conftest import ROOT


def test_a_real_model_scores_about_as_well_on_a_tiled_mosaic_as_on_its_photos(tmp_path):
    write_shapes(tmp_path, 9, seed=5)
    mosaic = Mosaic(load_dataset(tmp_path), (384, 384))
    model = ROOT / "models" / "shapes.onnx"
    whole, tiled = (Predictor(model, "cpu", 1, tile=tile) for tile in ("off", 128))
    singly, together = mosaic.score_singly(whole), mosaic.score(tiled(mosaic.pixels()))
    assert singly["objects"] == together["objects"] > 15
    assert together["mask_ap"] > singly["mask_ap"] - 15
    assert together["mask_ap"] > mosaic.score(whole(mosaic.pixels()))["mask_ap"] + 20
