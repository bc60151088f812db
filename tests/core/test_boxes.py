import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.boxes import box_iou

boxes = st.lists(st.tuples(*[st.integers(0, 12)] * 4), max_size=4)


def painted(box):
    plane = np.zeros((12, 12), bool)
    plane[box[1] : box[3], box[0] : box[2]] = True
    return plane


@given(boxes, boxes)
def test_iou_equals_counting_pixels(a, b):
    overlaps = box_iou(a, b)
    assert overlaps.shape == (len(a), len(b))
    for i, j in np.ndindex(overlaps.shape):
        first, second = painted(a[i]), painted(b[j])
        assert overlaps[i, j] == (first & second).sum() / max((first | second).sum(), 1)
