from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.labels.geometry import rasterise, rectangle
from tests.data.samples import sample_of

BOX = (1.0, 2.0, 5.0, 9.0)


def dataset_of(class_ids, names=None):
    """An image for each list of class ids."""
    samples = tuple(
        sample_of(
            Path(names[n] if names else f"{n}.jpg"), 10, 10, tuple(Instance(i, BOX) for i in ids)
        )
        for n, ids in enumerate(class_ids)
    )
    return Dataset(samples, ("cat", "dog", "unused"), has_masks=False)


@given(st.lists(st.booleans(), min_size=2, max_size=40), st.floats(0, 1), st.integers(0, 99))
def test_a_split_is_a_seeded_partition_with_objects_on_both_sides(labelled, fraction, seed):
    dataset = dataset_of([[0] * flag for flag in labelled])
    rest, held_out = dataset.split(fraction, seed)
    assert len(rest) and len(held_out)
    assert sorted(s.path for s in rest.samples + held_out.samples) == sorted(
        s.path for s in dataset.samples
    )
    assert (rest, held_out) == dataset.split(fraction, seed)
    if sum(labelled) >= 2:
        assert rest.has_objects and held_out.has_objects


def test_the_seed_and_the_fraction_count():
    dataset = dataset_of([[0]] * 100)
    assert len(dataset.split(0.2, 0)[1]) == 20
    assert dataset.split(0.2, 0) != dataset.split(0.2, 1)


def test_augmented_copies_of_a_photo_stay_together():
    names = [f"{photo}_jpg.rf.{copy}.jpg" for photo in range(10) for copy in "abc"]
    parts = dataset_of([[0]] * 30, names).split(0.3, 0)
    rest, held_out = ({sample.path.name[0] for sample in part.samples} for part in parts)
    assert len(held_out) == 3 and not rest & held_out


def test_one_image_cannot_be_split():
    with pytest.raises(InputError, match="--val"):
        dataset_of([[0]]).split(0.2, 0)


def test_classes_are_renumbered_by_name():
    dataset = dataset_of([[0, 1]]).with_classes(["bird", "dog", "cat"])
    assert [instance.class_id for instance in dataset.samples[0].instances] == [2, 1]
    assert dataset.class_names == ("bird", "dog", "cat")


def test_an_unknown_class_is_named_with_its_file():
    with pytest.raises(InputError, match=r"1\.jpg .* 'dog'. Did you mean Dog\?"):
        dataset_of([[0], [1]]).with_classes(["cat", "Dog"])


def test_a_box_crops_to_a_filled_mask():
    crop, corner = Instance(0, BOX).mask_crop(10, 10)
    assert (crop.shape, corner) == ((7, 4), (2, 1)) and crop.all()


def test_a_dataset_prints_its_counts_and_not_its_labels():
    sample = sample_of(Path("a.jpg"), 9, 9, (Instance(0, (0, 0, 5, 5)),) * 3)
    dataset = Dataset((sample, sample), ("cat", "dog"), has_masks=False)
    assert repr(dataset) == "<Dataset: 2 images, 6 objects, boxes only; cat, dog>"


def test_instances_are_the_rows_of_a_samples_detections():
    rng = np.random.default_rng(0)
    for count in range(6):
        boxes = np.sort(rng.uniform(0, 30, (count, 2, 2)), axis=1).reshape(-1, 4).tolist()
        shapes = [(rectangle(box),) for box in boxes]
        shapes[::2] = [rasterise(shape, 30, 40) for shape in shapes[::2]]
        crowd = (rng.random(count) < 0.5).tolist()
        rows = tuple(map(Instance, range(count), map(tuple, boxes), crowd, shapes))
        sample = sample_of(Path("a.jpg"), 30, 40, rows)
        assert sample.instances == rows
        assert sample.objects.xyxy.tolist() == boxes  # Stored digests hash all 64 bits.
        assert (sample.objects.rle or []) == [row.rle(30, 40) for row in rows]
        assert sample.objects[::-1].crowd.tolist() == crowd[::-1]


def test_detections_follow_a_datasets_renamed_classes():
    sample = sample_of(Path("a.jpg"), 9, 9, (Instance(1, BOX), Instance(0, BOX)))
    renamed = Dataset((sample,), ("0", "1"), False).renamed({"1": "cat"})
    assert renamed.samples[0].objects.class_name.tolist() == ["cat", "0"]
