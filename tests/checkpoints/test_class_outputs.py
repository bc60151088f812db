import pytest

from rcnn_deploy.checkpoints.class_outputs import find_classes, keep_classes
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.variants import imported_variant
from tests.networks import IMPORTED, SMALL, random_network, scene

NAMES = ("cat", "hot dog", "café", "a,b")


def test_names_as_they_are_typed():
    spec = SMALL.replace(class_names=NAMES)
    assert find_classes(spec, " cafe\u0301, hot dog,café,") == [1, 2]
    assert find_classes(spec, "a,b") == find_classes(spec, ["a,b"]) == [3]
    for wanted, words in [("Cat", "Did you mean cat"), (",", "names no class"), ([], "no class")]:
        with pytest.raises(InputError, match=words):
            find_classes(spec, wanted)


def test_boxes_and_masks_that_all_classes_share_stay(tmp_path):
    found = imported_variant("detectron2/class_agnostic", tmp_path)
    spec, weights = keep_classes(found.spec, found.weights, [2])
    assert (spec.class_names, spec.hidden_classes) == (("class_2",), 2)
    assert all(weights[name].shape == values.shape for name, values in found.weights.items())


@pytest.mark.parametrize("base", [SMALL, IMPORTED], ids=["every", "best"])
def test_the_kept_classes_have_the_same_objects(base):
    from rcnn_deploy.network.detector import KerasDetector

    whole = random_network(base.replace(class_names=NAMES, max_detections=120, masks=False))
    expected = KerasDetector(whole, 0.1)(scene(90, 120))
    ids = sorted({int(expected.class_id[0]), 3})
    part = whole.from_arrays(*keep_classes(whole.spec, whole.arrays(), ids))
    found = KerasDetector(part, 0.1)(scene(90, 120))
    expected = expected[[id_ in ids for id_ in expected.class_id]]
    assert found.class_name.tolist() == expected.class_name.tolist()
    assert found.confidence == pytest.approx(expected.confidence, abs=1e-6)
    assert found.xyxy == pytest.approx(expected.xyxy, abs=1e-4)
