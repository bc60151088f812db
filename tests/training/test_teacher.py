"""The labels that a teacher gives. None of it needs TensorFlow."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from rcnn_deploy import Detections, Predictor, load_dataset
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.evaluation.average_precision import average_precision
from rcnn_deploy.training.teacher import Teacher, TeacherLabels, unlabelled_photos
from tests.conftest import ROOT
from tests.networks import SMALL


@pytest.fixture
def photos(tmp_path):
    write_shapes(tmp_path / "photos", 6, seed=0)
    return unlabelled_photos([tmp_path / "photos"])


def giving(boxes, scores):
    found = Detections(
        np.float32(boxes),
        np.float32(scores),
        np.zeros(len(scores), np.int32),
        SMALL.class_names,
        (128, 128),
        None,
    )
    info = ModelInfo(spec=SMALL.replace(masks=False, score_threshold=0.6))
    return Teacher("teacher", lambda: (info, lambda paths: (found for _ in paths)))


def test_the_labels_are_the_teachers_objects_and_survive_saving(photos, tmp_path):
    model = Predictor(ROOT / "models/shapes.onnx")
    teacher_labels = TeacherLabels.ask(
        Teacher("m", lambda: (model.session.info, model.stream)), photos, False
    )
    teacher_labels.save(tmp_path)
    train, val = TeacherLabels.load(tmp_path).splits(photos, (), seed=0)
    assert (len(train), len(val)) == (5, 1) and not train.digests & val.digests
    assert average_precision(train, model.stream([s.path for s in train.samples])).mask_ap > 0.999
    true = {s.path: len(s.instances) for s in load_dataset(tmp_path / "photos").samples}
    assert sum(len(s.instances) == true[s.path] for s in train.samples) >= 4


def test_a_doubtful_object_is_ignored_unless_it_is_a_duplicate(photos):
    boxes = [[0, 0, 20, 20], [2, 2, 22, 22], [50, 50, 70, 70], [90, 90, 99, 99]]
    teacher_labels = TeacherLabels.ask(giving(boxes, [0.9, 0.5, 0.4, 0.2]), photos, False)
    objects = teacher_labels.splits(photos, (), seed=0)[0].samples[0].instances
    assert [(each.box[0], each.crowd) for each in objects] == [(0, False), (50, True)]


def test_a_copy_of_a_held_out_photo_is_not_trained_on(photos, tmp_path):
    copy = replace(photos[0], path=shutil.copy(photos[0].path, tmp_path / "copy.png"))
    teacher_labels = TeacherLabels.ask(giving([[0, 0, 9, 9]], [1]), photos, False)
    assert [len(part) for part in teacher_labels.splits(photos, [copy], seed=0)] == [5, 1]


def test_no_photos_or_no_objects_are_refused(photos, tmp_path):
    with pytest.raises(InputError, match="Give a folder of photos"):
        unlabelled_photos([tmp_path / "absent"])
    with pytest.raises(InputError, match="too few of these photos"):
        TeacherLabels.ask(giving([[0, 0, 9, 9]], [0.1]), photos, False).splits(photos, (), seed=0)
