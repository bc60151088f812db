from pathlib import Path

import numpy as np
import pytest

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.detectron2.config import read_config
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.variants import assert_same, imported

VARIANT = load_variant("detectron2/mask_r50")
ZOO = "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_3x.yaml"
CHANGES = """
INPUT: {MIN_SIZE_TEST: 470}
MODEL:
  RPN: {PRE_NMS_TOPK_TEST: 24, POST_NMS_TOPK_TEST: 80}
  ROI_BOX_HEAD:
    BBOX_REG_WEIGHTS: (10.0, 10.0, 5.0, 5.0)
TEST: {DETECTIONS_PER_IMAGE: 8}
"""


def settings_of(config):
    return read_config(str(config), True, [], {}, Path("unread"))


def values(config):
    return {key: setting.value for key, setting in settings_of(config).items()}


@pytest.mark.parametrize(
    "text",
    [
        CHANGES,
        f"_BASE_: ../configs/{ZOO}" + CHANGES,
        f'\ufeff_BASE_: "detectron2://{ZOO}"' + CHANGES.replace("\n", "\r\n"),
        "_BASE_: bases/mine.yaml\nINPUT: {MIN_SIZE_TEST: 470}",
        "!!python/object/new:detectron2.config.config.CfgNode\ndictitems:"
        + CHANGES.replace("\n", "\n  "),
    ],
)
def test_each_way_to_write_a_config_equals_its_dump(tmp_path, text):
    (tmp_path / "bases").mkdir()
    base = "_BASE_: ../Base-RCNN-FPN.yaml" + CHANGES.replace("470", "600")
    (tmp_path / "bases/mine.yaml").write_text(base)
    (tmp_path / "c.yaml").write_text(text)
    expected = imported(VARIANT.state, tmp_path, VARIANT.config)
    assert_same(imported(VARIANT.state, tmp_path, tmp_path / "c.yaml"), expected)


@pytest.mark.parametrize("name", ["faster_r50", "r101", "resnext101", "sync_norm", "group_norm"])
def test_a_zoo_config_by_name_has_what_detectron2_read_from_its_file(name):
    variant = load_variant(f"detectron2/{name}")
    ours, dumped = values(variant.settings["base"]), values(variant.config)
    assert {key for key in ours if ours[key] != dumped[key]} <= variant.settings.keys()


def test_a_file_wins_over_the_zoos_name(tmp_path):
    (tmp_path / "Base-RCNN-FPN.yaml").write_text("INPUT: {MIN_SIZE_TEST: 512}")
    (tmp_path / "c.yaml").write_text("_BASE_: Base-RCNN-FPN.yaml")
    settings = settings_of(tmp_path / "c.yaml")
    assert settings["INPUT.MIN_SIZE_TEST"].value == 512
    assert settings["INPUT.MAX_SIZE_TEST"].origin == "assumed"


def test_old_buffers_are_ignored_and_bgr_becomes_rgb(tmp_path):
    extras = {"pixel_mean": np.ones((3, 1, 1), "f4")}
    extras["proposal_generator.anchor_generator.cell_anchors.0"] = np.ones((3, 4), "f4")
    found = imported(VARIANT.state | extras, tmp_path, ZOO)
    assert found.spec.pixel_mean == (123.675, 116.28, 103.53)
    assert found.spec.class_names == ("class_0", "class_1", "class_2")
    red = VARIANT.state["backbone.bottom_up.stem.conv1.weight"][:, 2]
    assert (found.weights["backbone/stem/kernel"][:, :, 0] == red.transpose(1, 2, 0)).all()


def test_without_a_config_the_one_beside_it_is_suggested(tmp_path):
    (tmp_path / "config.yaml").write_text(CHANGES)
    with pytest.raises(InputError, match=r"Try --config .*config\.yaml"):
        imported(VARIANT.state, tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("_BASE_: ../Base-RCNN-C4.yaml", "C4"),
        ("_BASE_: cascade_mask_rcnn_R_50_FPN_3x.yaml", "box heads, 3 against 1"),
        ("_BASE_: gone.yaml", "neither a file nor"),
        ("_BASE_: c.yaml", "circle"),
        ("_BASE_: mask_rcnn_X_101_32x8d_FPN_3x.yaml", "depth, 101 against 50"),
        ("_BASE_: mask_rcnn_R_50_FPN_3x_gn.yaml", "norm, group against batch"),
        ("MODEL: {KEYPOINT_ON: True}", "keypoints"),
        ("MODEL: {RESNETS: {RES5_DILATION: 2}}", "dilation"),
        ("MODEL: {RESNETS: {DEFORM_ON_PER_STAGE: [False, True, True, True]}}", "deformable"),
        ("MODEL: {ROI_BOX_HEAD: {USE_SIGMOID_CE: true}}", "sigmoid"),
        ("MODEL: {ROI_BOX_HEAD: {POOLER_TYPE: ROIPool}}", "ROIPool"),
        ("MODEL: {ROI_BOX_HEAD: {POOLER_TYPE: ROIAlign}}", "different POOLER_TYPE"),
        ("MODEL: {ANCHOR_GENERATOR: {OFFSET: 0.25}}", "OFFSET"),
        ("MODEL: {ANCHOR_GENERATOR: {SIZES: [[8, 16]]}}", "anchors a cell, 6 against 3"),
        ("MODEL: {PIXEL_STD: !!python/object/apply:eval ['[1, 1, 1]']}", "PIXEL_STD"),
        ("INPUT: {FORMAT: YUV-BT.601}", "YUV"),
        ("model: {_target_: GeneralizedRCNN}", "LazyConfig"),
        ("names: [cat]", "no MODEL section"),
        ("MODEL: [", "not valid YAML"),
        ("a: &a {MASK_ON: true}\nMODEL: {<<: *a}", "<<"),
        pytest.param("#" * 100_001, "over the limit", id="large"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        imported(VARIANT.state, tmp_path, tmp_path / "c.yaml")
