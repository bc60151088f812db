import re
import tomllib

import numpy as np
import pytest

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.coco_classes import IDS, NAMES
from rcnn_deploy.checkpoints.settings import checked
from rcnn_deploy.checkpoints.torchvision.config import ARGUMENTS
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.variants import (
    assert_same,
    before_0_13,
    imported,
    with_coco_ids,
    with_outputs,
)
from tests.conftest import ROOT

STATE = load_variant("torchvision/mask_v1").state


def test_old_names_and_old_serialisation_give_the_same_model(tmp_path):
    old = {f"module.{key}": values for key, values in before_0_13(STATE).items()}
    assert "module.roi_heads.mask_head.mask_fcn4.bias" in old
    assert_same(imported(old, tmp_path, legacy=True), imported(STATE, tmp_path))


def test_what_the_file_cannot_tell_is_assumed_until_it_is_stated(tmp_path):
    plain = imported(STATE, tmp_path)
    assert {setting.origin for setting in plain.settings} == {"assumed"}
    assert plain.spec.class_names == ("class_1", "class_2", "class_3")
    assert (plain.spec.short_side, plain.spec.norm_epsilon) == (800, 1e-5)
    assert any("norm_epsilon=0" in note for note in plain.notes)
    (tmp_path / "c.toml").write_text("min_size = 600\neps = 0\naspect_ratios = [0.25, 1, 2]")
    stated = imported(STATE, tmp_path, tmp_path / "c.toml", "a,b,c")
    assert (stated.spec.short_side, stated.spec.norm_epsilon, stated.notes) == (600, 0, [])
    assert stated.spec.anchor_ratios == (4, 1, 0.5)
    assert sum(setting.origin == "config" for setting in stated.settings) == 3


def test_the_manual_lists_the_defaults():
    (listed,) = re.findall(r"```toml\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)
    values = {k: checked(k, v, ARGUMENTS[k], "") for k, v in tomllib.loads(listed).items()}
    assert values == {name: key.default for name, key in ARGUMENTS.items()}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("min_sise = 3", "Did you mean min_size"),
        ("MODEL:\n  MASK_ON: true", "is not valid TOML"),
        ("sizes = [[32], [64]]", "sizes"),
        ("sizes = [32, 64]", "3 anchors a cell, not 6"),
        ("aspect_ratios = [[1,2,3], [1,2,3], [1,2,3], [1,2,3], [1,2,4]]", "same aspect ratios"),
    ],
)
def test_bad_arguments(tmp_path, text, words):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=words):
        imported(STATE, tmp_path, tmp_path / "c.toml")


def test_several_sizes_a_level_are_put_in_our_order(tmp_path):
    state = with_outputs(STATE, {"cls_logits": 6, "head.bbox_pred": 24})
    with pytest.raises(InputError, match="AnchorGenerator"):
        imported(state, tmp_path)
    (tmp_path / "c.toml").write_text(f"sizes = {[[s, 1.5 * s] for s in (8, 16, 32, 64, 128)]}")
    found = imported(state, tmp_path, tmp_path / "c.toml")
    assert found.spec.anchor_scales == (1, 1.5)
    order = [0, 2, 4, 1, 3, 5]
    assert (found.weights["rpn/logits/bias"] == state["rpn.head.cls_logits.bias"][order]).all()
    deltas = state["rpn.head.bbox_pred.weight"].reshape(6, 4, -1)[order].reshape(24, -1)
    assert (found.weights["rpn/deltas/kernel"][0, 0] == deltas.T).all()


def test_cocos_ids_become_its_names_and_the_unused_stay_in_the_softmax(tmp_path):
    state = with_coco_ids(STATE)
    found = imported(state, tmp_path)
    assert (found.spec.class_names, found.spec.hidden_classes) == (NAMES, 10)
    ours, theirs = (
        found.weights["box_head/logits/bias"],
        state["roi_heads.box_predictor.cls_score.bias"],
    )
    assert (ours[:81] == theirs[[0, *IDS]]).all() and sorted(ours) == sorted(theirs)
    boxes = state["roi_heads.box_predictor.bbox_pred.bias"].reshape(91, 4)[list(IDS)]
    assert np.array_equal(found.weights["box_head/deltas/bias"], boxes.ravel())
    masks = state["roi_heads.mask_predictor.mask_fcn_logits.bias"][list(IDS)]
    assert np.array_equal(found.weights["mask_head/logits/bias"], masks)

    by_id = dict(zip(IDS, NAMES, strict=True))
    with_gaps = ["__background__", *(by_id.get(id_, "N/A") for id_ in range(1, 91))]
    assert_same(imported(state, tmp_path, classes=with_gaps), found)
    own = imported(state, tmp_path, classes=[f"part {n}" for n in range(90)]).spec
    assert (own.num_classes, own.hidden_classes) == (90, 0)


def test_cocos_mask_predictor_serves_a_new_box_predictor_by_label(tmp_path):
    state = with_outputs(STATE, {"mask_fcn_logits": 91})
    first = {key: values[:4] if "fcn_logits" in key else values for key, values in state.items()}
    assert_same(imported(state, tmp_path), imported(first, tmp_path))
    for counts in ({"mask_fcn_logits": 3}, {"r.bbox_pred": 364}):
        with pytest.raises(InputError, match="Wrong shape"):
            imported(with_outputs(STATE, counts), tmp_path)


def test_a_wrapped_model_is_the_same_model_and_still_accounts_for_its_tensors(tmp_path, caplog):
    wrapped = {f"maskrcnn.{key}": values for key, values in STATE.items()} | {"w": np.ones(4)}
    assert_same(imported(wrapped, tmp_path), imported(STATE, tmp_path))
    assert "beside the model: w." in caplog.text
    with pytest.raises(InputError, match=r"Left over: rpn\.gate\.weight"):
        imported(wrapped | {"maskrcnn.rpn.gate.weight": np.ones(4)}, tmp_path)


def test_a_huge_min_size_leaves_the_scale_to_max_size(tmp_path):
    (tmp_path / "c.toml").write_text("min_size = 99999\nmax_size = 1024")
    spec = imported(STATE, tmp_path, tmp_path / "c.toml").spec
    assert (spec.short_side, spec.long_side) == (1024, 1024)
