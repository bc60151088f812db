from pathlib import Path

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.evaluation.selection import select
from tests.data.samples import sample_of


def data(*names):
    """A photo of each class, whose digest is the class's name, and an empty one."""
    samples = [
        sample_of(Path(name), 9, 9, (Instance(index, (0, 0, 5, 5)),), name)
        for index, name in enumerate(names)
    ]
    return Dataset((*samples, sample_of(Path("empty"), 9, 9, (), "empty")), names, False)


def labels(selection):
    judged = selection.judged
    return [judged.class_names[i.class_id] for s in judged.samples for i in s.instances]


def test_photos_without_objects_are_not_enough_to_judge_on():
    with pytest.raises(InputError, match=r"2 of these 3 photos, and the others .* --split all"):
        select(data("cat", "dog"), ["cat"], {"cat", "dog"})


@pytest.mark.parametrize(
    ("labelled", "model", "expected"),
    [
        (["object"], ["balloon"], ["balloon"]),
        (["0"], ["balloon"], ["balloon"]),
        (["balloon"], ["object"], ["object"]),
        (["dog"], ["cat"], ["dog"]),
        (["object"], ["cat", "dog"], ["object"]),
        (["object", "dog"], ["cat"], ["object", "dog"]),
    ],
)
def test_one_class_is_paired_with_one_only_if_either_has_no_name(labelled, model, expected):
    assert labels(select(data(*labelled), model, set())) == expected


def test_a_map_merges_and_swaps():
    class_map = {"puppy": "cat", "dog": "cat", "cat": "dog"}
    selection = select(data("cat", "dog", "puppy"), ["cat", "dog"], set(), "all", class_map)
    assert labels(selection) == ["dog", "cat", "cat"] and len(selection.judged.class_names) == 2
