"""NMS as matrix passes, against onnxruntime's NMS node."""

from unittest.mock import patch

import numpy as np
import onnxruntime
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.inference.replay import suppression
from tests.graphs import built


def both(boxes, threshold, limit, passes, block):
    """The kept positions by passes and by the node, for each image; and which settled."""
    batch, count, _ = boxes.shape

    def graph(build, x):
        ranks = np.tile(count - np.arange(count, dtype=np.float32), (batch, 1, 1))
        node = build("NonMaxSuppression", x, ranks, [limit], np.float32(threshold))
        return [*suppression.suppress(build, x, threshold, limit, passes), node]

    with patch.object(suppression, "BLOCK", block):
        session = onnxruntime.InferenceSession(serialise(built(graph, boxes)))
    ranks, changes, kept = session.run(None, {"0": boxes})
    by_passes = [(count - row[row > 0]).tolist() for row in ranks]
    return by_passes, [kept[kept[:, 0] == i, 2].tolist() for i in range(batch)], ~changes.any(1)


def chain(count):
    """Each box suppresses the next alone, so each pass settles only one more."""
    lefts = 2 * np.arange(count, dtype=np.float32)[:, None]
    return (lefts * [1, 0, 1, 0] + [0, 0, 10, 10]).astype(np.float32)[None]


@given(
    st.integers(0, 999),
    st.integers(1, 60),
    st.integers(1, 40),
    st.sampled_from([0, 0.25, 0.5, 0.7, 1]),
    st.integers(1, 6),
    st.sampled_from([7, 25, 1000]),
)
def test_settled_passes_keep_what_the_node_keeps(seed, count, limit, threshold, passes, block):
    # Small whole numbers give equal boxes, empty ones, and overlaps right on the threshold.
    random = np.random.default_rng(seed)
    near = random.integers(0, 12, (2, count, 2))
    boxes = np.concatenate([near, near + random.integers(0, 7, near.shape)], 2).astype(np.float32)
    for ours, theirs, settled in zip(*both(boxes, threshold, limit, passes, block), strict=True):
        assert ours == theirs or not settled
    ours, theirs, settled = both(boxes, threshold, limit, min(count, block) + 1, block)
    assert ours == theirs and settled.all()


def test_a_long_chain_is_wrong_and_says_so_until_it_has_its_passes():
    ours, theirs, settled = both(chain(50), 0.5, 50, 32, 1000)
    assert ours != theirs and not settled.any()
    ours, theirs, settled = both(chain(50), 0.5, 50, 50, 1000)
    assert ours == theirs == [list(range(0, 50, 2))] and settled.all()


def test_boxes_past_the_limit_need_not_settle():
    apart = chain(20) * [50, 1, 1, 1]
    apart[..., 2] = apart[..., 0] + 10
    boxes = np.concatenate([apart, chain(20) + [0, 20, 0, 20]], 1).astype(np.float32)  # noqa: RUF005
    assert both(boxes, 0.5, 20, 3, 20)[2].all()
    assert not both(boxes, 0.5, 21, 3, 20)[2].any()
