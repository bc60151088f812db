"""A checkpoint that Matterport's code trained, against that code's own results."""

import json

import numpy as np
import pytest
import tensorflow as tf
from pycocotools import mask as coco_mask

from rcnn_deploy import Detections, Predictor
from rcnn_deploy.checkpoints.matterport import read_matterport
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.model import MaskRCNN
from tests.graphs import probe
from tests.inference.photos import assert_same_objects
from tests.runtimes import in_openvino


@pytest.fixture(scope="module")
def network(shared):
    folder = shared / "reference"
    config = str(folder / "person_balloon_config.py")
    imported = read_matterport(folder / "person_balloon.h5", config, "person,balloon")
    return MaskRCNN.from_arrays(imported.spec, imported.weights)


@pytest.fixture(scope="module")
def files(network):
    plain = convert(network)
    infos = (ModelInfo(spec=network.spec, target=target) for target in ("cpu", "cuda"))
    return {info.target: checked_bytes(rewritten(plain, info)) for info in infos}


@pytest.fixture(scope="module", params=["keras", "cpu", "cuda"])
def run(request, network, files):
    """Gives the outputs and every stage's tensors."""

    def run_keras(images):
        tapped = {}
        found = network.detect(tf.constant(images), tf.constant(0.7), tapped.setdefault)
        return {name: value.numpy() for name, value in (found | tapped).items()}

    is_keras = request.param == "keras"
    return run_keras if is_keras else probe(files[request.param], network.spec, "cpu").run


def pixels(normalised):
    return normalised[:, [1, 0, 3, 2]] * 383


@pytest.mark.parametrize("name", ["mixed", "balloons", "pedestrians"])
def test_stages_and_detections_are_matterports(shared, run, name):
    stored = np.load(shared / f"reference/stages/{name}.npz")
    got = run(load_image(shared / f"reference/stages/{name}.png")[None])

    count = len(stored["scores"])
    assert got["num_detections"][0] == count > 0
    np.testing.assert_array_equal(got["class_ids"][0, :count], stored["class_ids"] - 1)
    boxes = pixels(stored["boxes"]) + np.array([0, 0, 1, 1]) - stored["window"][[1, 0, 1, 0]]
    np.testing.assert_allclose(got["boxes"][0, :count], boxes, rtol=0, atol=0.01)
    np.testing.assert_allclose(got["scores"][0, :count], stored["scores"], rtol=0, atol=1e-4)
    np.testing.assert_allclose(got["masks"][0, :count], stored["masks"], rtol=0, atol=1e-3)

    for level in ("p2", "p3", "p4", "p5"):
        ours, limit = got[f"pyramid/{level}"][0, ..., ::32], 1e-4 * np.abs(stored[level]).max()
        np.testing.assert_allclose(ours, stored[level], rtol=0, atol=limit)
    # Proposals whose scores are a rounding apart may swap places, so find each one by its box.
    distance = np.abs(pixels(stored["proposals"])[:, None] - got["proposals/boxes"][0]).max(-1)
    assert distance.min(1).max() < 0.01
    order = distance.argmin(1)
    probabilities = got["box_head/probabilities"][0, order]
    np.testing.assert_allclose(probabilities, stored["class_probs"], rtol=0, atol=1e-4)
    pooled, limit = got["box_align/pooled"][order[:100]], 1e-4 * np.abs(stored["pooled"]).max()
    np.testing.assert_allclose(pooled[..., ::32], stored["pooled"], rtol=0, atol=limit)


@pytest.fixture(scope="module")
def predictions(shared, files):
    predictor = Predictor(files["cpu"], "cpu", score_threshold=LOW_SCORE_THRESHOLD)
    expected = json.loads((shared / "reference/detections.json").read_text())
    return {
        shared / name: (objects, predictor(shared / name)) for name, objects in expected.items()
    }


def test_resized_photos_give_matterports_objects(predictions):
    total = recovered = found_in_all = 0
    for objects, candidates in predictions.values():
        found = candidates[candidates.confidence >= 0.7]
        total, found_in_all = total + len(objects), found_in_all + len(found)
        for wanted in objects:
            rivals = found[found.class_name == wanted["class_name"]].rle
            overlaps = [
                coco_mask.iou([rle], [wanted["segmentation"]], [0]).item() for rle in rivals
            ]
            recovered += max(overlaps, default=0) >= 0.9
    print(f"{recovered} of {total} recovered; {found_in_all} found")
    assert total == 127
    assert recovered >= 0.95 * total
    assert found_in_all - recovered <= 0.03 * total


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_openvino_gives_the_predictors_objects(files, predictions, network, target):
    run, total = in_openvino(files[target]), 0
    for path in list(predictions)[::12]:
        image, candidates = load_image(path), predictions[path][1]
        found = Detections.from_outputs(run(image[None]), 0, network.spec, image.shape[:2])
        assert_same_objects(found, candidates[candidates.confidence >= 0.7])
        total += len(found)
    assert total >= 5


def test_ap_is_within_a_point_of_matterports(shared, predictions):
    data = load_dataset(shared / "data/pedestrians/val")
    scores = average_precision(data, (predictions[sample.path][1] for sample in data.samples))
    assert (scores.box_ap, scores.mask_ap) == pytest.approx((0.566, 0.396), abs=0.01)
