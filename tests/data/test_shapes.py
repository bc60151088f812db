import numpy as np

from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import write_shapes
from tests.data.writers import mask_of


def test_masks_are_the_visible_pixels_of_each_shape(tmp_path):
    write_shapes(tmp_path, 30, seed=0)
    dataset = load_dataset(tmp_path)
    assert (len(dataset), len(dataset.class_names), len(dataset.problems)) == (30, 3, 0)
    assert {len(sample.instances) for sample in dataset.samples} == {1, 2, 3, 4}
    for sample in dataset.samples:
        image = load_image(sample.path).astype(float)
        masks = [mask_of(instance, sample) for instance in sample.instances]
        assert np.sum(masks, axis=0).max() == 1
        for mask in masks:
            # One flat colour under noise with a deviation of 4.
            assert np.abs(image[mask] - image[mask].mean(axis=0)).max() < 24


def test_the_seed_decides_every_byte(tmp_path):
    def content(name, seed):
        write_shapes(tmp_path / name, 2, seed, size=64)
        return [path.read_bytes() for path in sorted((tmp_path / name).iterdir())]

    assert content("a", 1) == content("b", 1) != content("c", 2)
