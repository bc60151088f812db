"""A path is never taken for a name, nor a name for a path."""

from pathlib import Path

import pytest

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.matterport.config import read_config
from rcnn_deploy.checkpoints.zoo import ready_model
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.variants import imported, with_outputs

ONE_CLASS = with_outputs(
    load_variant("torchvision/resnet18").state,
    {"cls_score": 2, "r.bbox_pred": 8, "mask_fcn_logits": 2},
)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("classes", ["map.pbtxt", "classes.tx", "my_labels.lst", Path("labels")])
def test_a_missing_class_file_does_not_become_the_one_classs_name(classes):
    with pytest.raises(InputError, match="there is no file at"):
        imported(ONE_CLASS, Path(), classes=classes)


@pytest.mark.parametrize("classes", ["E.coli", ["cat/dog"], ["balloon"]])
def test_a_name_stays_a_name(classes):
    Path("balloon").write_text("other")
    names = imported(ONE_CLASS, Path(), classes=classes).spec.class_names
    assert names == ("".join(classes),)


def test_a_broken_link_is_not_the_ready_model():
    Path("coco").symlink_to("gone.pth")
    assert ready_model("coco") is None and ready_model("./coco") is None


@pytest.mark.parametrize("name", ["default", "coco", "pixellib"])
def test_a_file_wins_over_a_matterport_preset(name):
    Path(name).write_text("class Mine(Config):\n    IMAGE_MIN_DIM = 448\n")
    assert read_config(name).values["IMAGE_MIN_DIM"] == 448
