import numpy as np
import onnxruntime
import pytest

from rcnn_deploy.core.graph.editing import producer_of, serialise
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.passes.cuda.long_rankings import sort_long_rankings
from tests.graphs import built


@pytest.mark.parametrize(
    ("length", "count", "asked"), [(163_200, 1000, 4097), (163_200, 6000, 6000), (5000, 100, 100)]
)
def test_a_long_ranking_asks_for_a_sort_and_gives_the_same_order(length, count, asked):
    def ranking(build, x):
        best, indices = build.several(2, "TopK", x, [count])
        producer_of(best).meta["tag"] = Tag.RANKING
        return [best, build("Identity", indices)]

    scores = np.random.default_rng(0).permutation(2 * length).reshape(2, -1)
    model = built(ranking, scores)
    sort_long_rankings(model)
    best, indices = onnxruntime.InferenceSession(serialise(model)).run(None, {"0": scores})
    assert best.shape == (2, asked)
    np.testing.assert_array_equal(indices, np.argsort(-scores)[:, :count])
