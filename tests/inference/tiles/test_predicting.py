import pickle

import numpy as np
import pytest

from rcnn_deploy import InputError, Predictor
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.inference.tiles.choice import advice
from tests.inference import toy_model
from tests.inference.toy_model import scene

# The toy model finds one red object an image, so only tiles can tell these apart.
BOXES = [[10, 10, 30, 30], [100, 45, 125, 70], [260, 100, 290, 130]]
LARGE = sum(scene(150, 300, red=box) for box in BOXES)


def model(*shape, **spec):
    return toy_model.build(*shape, **spec).SerializeToString()


def small_boxes(found):
    """The coarse passes see several as one, which is the toy model's own error."""
    return sorted(found[found.box_area < 1000].xyxy.round().tolist())


def test_every_way_of_predicting_tiles_alike(toy, batches):
    predictor = Predictor(toy, tile="64")
    found = predictor(LARGE)
    assert small_boxes(found) == BOXES
    assert predictor.batch([LARGE, LARGE]) == [found, found]
    assert pickle.loads(pickle.dumps(predictor))(LARGE) == found
    sizes = batches(predictor)
    assert list(predictor.stream([LARGE, scene()], batch_size=8)) == [found, predictor(scene())]
    assert sizes[:2] == [8, 8]
    assert len(predictor(LARGE // 5 * 4, score_threshold=0.9)) == 0


def test_auto_tiles_as_the_model_trained_and_a_small_picture_runs_whole(predictor, batches):
    trained = Predictor(model(tile=64))
    assert small_boxes(trained(LARGE)) == BOXES
    assert Predictor(model(tile=64), tile="off")(LARGE) == predictor(LARGE)
    assert len(predictor(LARGE)) == 1
    sizes = batches(trained)
    assert trained(scene(80, 80)) == predictor(scene(80, 80))
    assert sizes == [1]


@pytest.mark.parametrize("shape", [(3, 64, 64), (2, 128, 128), (1, 64, 80)])
def test_a_fixed_shape_file_takes_any_size_in_tiles(shape):
    fixed = Predictor(model(shape), tile=64)
    np.testing.assert_allclose(small_boxes(fixed(LARGE)), BOXES, atol=1)
    (found,) = fixed.stream(scene(40, 50))
    np.testing.assert_allclose(found.xyxy, [[4, 6, 24, 30]], atol=1)


def test_tiles_take_a_picture_whose_whole_canvas_is_past_the_limit():
    unbounded, strip = model(short_side=2000, long_side=0), scene(40, 640)
    with pytest.raises(InputError, match="--tile"):
        Predictor(unbounded)(strip)
    assert next(Predictor(unbounded, tile=64).stream(strip)).xyxy.tolist() == [[4, 6, 24, 30]]


@pytest.mark.parametrize("bad", ["large", "", -1, 31, 10**6, 64.5, "6e2", True, None])
def test_a_bad_tile_is_refused_before_the_model_is_read(bad):
    with pytest.raises(InputError, match="auto, off, or a tile's side"):
        Predictor("absent.onnx", tile=bad)


def test_a_picture_shrunk_far_more_than_in_training_brings_one_warning(caplog):
    content = model(short_side=32, long_side=64, least_trained_scale=0.5)
    predictor = Predictor(content)
    predictor(scene(100, 120))
    Predictor(content, tile=64)(LARGE)
    assert not caplog.text
    list(predictor.stream([LARGE, LARGE[1:]]))
    (message,) = caplog.messages
    assert "300×150 picture at 21%" in message and "--tile 64," in message


def test_where_the_trained_scale_is_unknown_only_extreme_shrinking_is_mentioned():
    spec = ModelSpec(class_names=("a",))
    assert advice(spec, 3024, 4032) is None
    assert "--tile 480," in advice(spec, 6000, 8000)


def test_a_gpu_gets_tiles_in_full_batches_and_then_powers_of_two(toy, batches, monkeypatch):
    predictor = Predictor(toy, tile=64)
    expected, sizes = predictor(LARGE), batches(predictor)
    monkeypatch.setattr(type(predictor.session), "on_gpu", True)
    assert predictor(LARGE) == expected
    assert sizes[:4] == [8, 8, 2, 1]
