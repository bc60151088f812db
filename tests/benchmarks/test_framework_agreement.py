import json

import numpy as np

from benchmarks.agreement.matching import as_they_are, misses, without_resizing
from rcnn_deploy import Predictor
from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import write_shapes
from tests.conftest import ROOT


def test_a_judge_that_differs_is_noticed(tmp_path):
    write_shapes(tmp_path / "data", 1, seed=0)
    dataset = load_dataset(tmp_path / "data")
    photo = dataset.samples[0].path
    predictor = Predictor(ROOT / "models/shapes.onnx", "cpu", score_threshold=0.05)
    found = predictor(photo)
    grids = predictor.session.run(load_image(photo)[None], score_threshold=0.05)["masks"][0]

    def judged(shift=0.0, first=0):
        own = found[first:]
        arrays = {"boxes": own.xyxy + shift, "scores": own.confidence, "class_ids": own.class_id}
        np.savez(tmp_path / photo.stem, **arrays, mask_probabilities=grids[first:])
        image = {key: values.tolist() for key, values in arrays.items()}
        image |= {"file_name": photo.name, "masks": own.rle}
        (tmp_path / "found.json").write_text(json.dumps({"images": [image]}))
        figures = without_resizing(predictor, [photo], tmp_path)
        return misses(figures | as_they_are(predictor, dataset, tmp_path))

    assert judged() == []
    assert judged(shift=0.02) == ["box_error_px"]
    assert {"unresized_unmatched", "val_unmatched_share"} <= set(judged(first=1))
