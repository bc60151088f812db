"""The predictor on a real export, where batching, shapes and threads can really go wrong."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from rcnn_deploy import Predictor, draw
from tests.inference.photos import assert_same_objects, photo


@pytest.fixture(scope="module")
def predictor(exported):
    return Predictor(exported, device="cpu", score_threshold=0)


@pytest.fixture(scope="module")
def one_of_three_empty(predictor):
    """Three images, and a threshold at which the second alone has no objects."""
    images = sorted(map(photo, range(8)), key=lambda image: predictor(image).confidence[0])
    images = [images[-1], images[0], images[-2]]
    return images, float(np.mean([predictor(image).confidence[0] for image in images[1:]]))


def test_busy_empty_busy_singly_and_in_batches(exported, one_of_three_empty):
    images, threshold = one_of_three_empty
    predictor = Predictor(exported, device="cpu", score_threshold=threshold)
    singly = [predictor(image) for image in images]
    assert [len(found) > 0 for found in singly] == [True, False, True]
    assert singly[1].mask.shape == (0, 96, 128)
    assert predictor(images[0]) == singly[0]
    for size in (1, 2, 3):
        for found, expected in zip(predictor.stream(images, batch_size=size), singly, strict=True):
            assert_same_objects(found, expected)


@pytest.mark.parametrize("size", [(200, 90), (90, 200), (97, 131), (1, 1), (20, 4000), (4000, 20)])
def test_results_lie_inside_an_image_of_any_size(predictor, size):
    image = photo(0, *size)
    found = predictor(image)
    assert len(found) or min(size) <= 20
    assert ((found.xyxy >= 0) & (found.xyxy <= size[::-1] * 2)).all()
    assert found.mask.shape == (len(found), *size)
    assert draw(image, found).shape == image.shape


def test_a_rotated_file_gives_the_upright_result(predictor):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(photo(0))).convert("RGBA").save(file, "PNG", exif=exif)
    assert predictor(file.getvalue()) == predictor(photo(0))


def test_one_image_200_times(predictor):
    image = photo(0)
    expected = predictor(image).to_dict()
    results = [predictor(image) for _ in range(200)]
    assert predictor(photo(1)).to_dict() != expected
    assert all(found.to_dict() == expected for found in results)


def test_eight_threads_give_the_single_thread_results(predictor):
    images = [photo(seed, 90 + 7 * seed, 150 - 5 * seed) for seed in range(8)]
    expected = [predictor(image).to_dict() for image in images]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda image: predictor(image).to_dict(), images * 4))
    assert all(result["detections"] for result in expected)
    assert results == expected * 4
