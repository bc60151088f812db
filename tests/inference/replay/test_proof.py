import numpy as np

from rcnn_deploy.inference.replay.proof import first_difference


def results(boxes):
    count = len(boxes)
    return {
        "rpn/deltas": np.ones((1, 5, 4)),
        "proposals/boxes": np.array([[[0.0, 0, 9, 9]]]),
        "box_head/probabilities": np.full((1, 1, 2), 0.5),
        "boxes": np.array([boxes], float),
        "scores": np.ones((1, count)),
        "class_ids": np.zeros((1, count), int),
        "num_detections": np.array([count]),
        "unsettled": np.zeros((1, 3)),
    }


def test_boxes_with_no_area_match_themselves_and_no_others():
    on_the_edge = np.array([[100, 20 * row, 100, 20 * row + 15] for row in range(4)])
    plain = results(on_the_edge)
    assert first_difference(plain, results(on_the_edge + 0.001), "fp16") is None
    assert first_difference(plain, results(on_the_edge - 3), "fp16") == "the objects"
