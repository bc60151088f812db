"""Settings that a training script saved with its weights."""

import argparse
import json
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.opening import open_checkpoint
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision import Torchvision
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.torch_writer import Made, module, state_dict, submodule, tensor, with_weights
from tests.checkpoints.variants import assert_same, imported, imported_file

STATE = load_variant("torchvision/resnet18").state
SIZES = {"min_size": 470, "max_size": 600}
EVERY = SIZES | {
    "image_mean": [0.1, 0.2, 0.3],
    "image_std": [0.5, 0.25, 0.75],
    "size_divisible": 64,
    "rpn_pre_nms_top_n_test": 70,
    "rpn_post_nms_top_n_test": 60,
    "rpn_nms_thresh": 0.6,
    "rpn_score_thresh": 0.2,
    "box_score_thresh": 0.3,
    "box_nms_thresh": 0.4,
    "box_detections_per_img": 9,
    "bbox_reg_weights": [8, 8, 4, 4],
    "aspect_ratios": [0.25, 1, 4],
}
ANCHORS = [[8], [16], [32], [64], [128]]


def with_stored(folder, config=None, /, **stored):
    return imported_file({"state_dict": state_dict(STATE, "model."), **stored}, folder, config)


def toml(folder, arguments):
    (folder / "c.toml").write_text("".join(f"{k} = {v}\n" for k, v in arguments.items()))
    return folder / "c.toml"


def omegaconf(value, parent=None):
    is_section = isinstance(value, dict)
    kind = "dictconfig.DictConfig" if is_section else "nodes.AnyNode"
    node = Made(f"omegaconf.{kind}", state={"_parent": parent})
    if is_section:
        node.state["_content"] = {key: omegaconf(item, node) for key, item in value.items()}
    else:
        node.state["_val"] = value
    return node


@pytest.mark.parametrize(
    "stored",
    [
        {"hyper_parameters": SIZES},
        {"hparams": {"model": {"init_args": SIZES}, "lr": 0.1}},
        {"args": argparse.Namespace(**SIZES, rpn_score_thresh=None, eps=1e-8, sizes=[1, 2])},
        {"opt": SimpleNamespace(image_min_size="470", test_max_size=np.int64(600))},
        {"cfg": {"MODEL": {"MIN_SIZE": (320, 470), "MAX_SIZE": 600.0}}},
        {"config": {"model.min_size": 470, "model.max-size": 600}},
        {"config": json.dumps({"model": SIZES, "rpn_score_thresh": None})},
        {"config_yaml": "model:\n  min_size: 470\n  max_size: 600\n"},
        {"config": Made("mine.Slotted", state=(None, SIZES))},
        {"config": Made("mine.Pydantic", state={"__dict__": SIZES})},
        {"cfg": omegaconf({"data": {"side": 470}, "net": SIZES | {"min_size": "${data.side}"}})},
        {"args": SIZES, "hparams": dict(SIZES)},
        SIZES,
    ],
)
def test_sizes_are_found_however_they_were_saved(tmp_path, stored):
    found = with_stored(tmp_path, **stored)
    assert found.spec == imported(STATE, tmp_path, toml(tmp_path, SIZES)).spec
    assert {each.name for each in found.settings if each.origin == "checkpoint"} == SIZES.keys()
    assert not any("not used" in note.lower() or "assumed" in note for note in found.notes)


def test_safetensors_metadata(tmp_path):
    save_file(STATE, tmp_path / "m.safetensors", {"min_size": "470", "image_std": "[1, 1, 1]"})
    spec = open_checkpoint(tmp_path / "m.safetensors", None, None).read().spec
    assert (spec.short_side, spec.pixel_std) == (470, (255,) * 3)


def test_every_stored_argument_does_what_it_does_in_a_config(tmp_path):
    stored = EVERY | {"anchor_sizes": (8, 16, 32, 64, 128), "aspect_ratios": "0.25,1,4"}
    stored |= {"image_mean": tensor(np.float32([0.1, 0.2, 0.3])), "box_nms_thresh": np.float32(0.4)}
    found = with_stored(tmp_path, hyper_parameters=stored)
    assert_same(found, imported(STATE, tmp_path, toml(tmp_path, EVERY | {"sizes": ANCHORS})))
    assert (found.spec.min_proposal_score, found.spec.canvas_multiple) == (0.2, 64)
    assert found.settings[0].place == "hyper_parameters/min_size"


def test_a_mean_out_of_255_is_not_scaled_again(tmp_path):
    spec = with_stored(tmp_path, args={"image_mean": [124, 116, 104], "image_std": [58]}).spec
    assert (spec.pixel_mean, spec.pixel_std) == ((124, 116, 104), (58, 58, 58))


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"image_size": 512}, "args/image_size = 512"),
        ({"score_threshold": 0.7}, "state box_score_thresh"),
        ({"min_size": 10}, "min_size = 10"),
        ({"augment": {"max_size": 900}}, "augment/max_size = 900"),
        ({"max_size": "${oc.env:SIDE}"}, "oc.env"),
    ],
)
def test_what_may_not_be_the_models_is_named_and_not_used(tmp_path, stored, words):
    found = with_stored(tmp_path, args=stored)
    assert found.spec == imported(STATE, tmp_path).spec
    assert any(words in note and "not used" in note for note in found.notes)


def test_two_values_are_named_and_a_config_settles_it(tmp_path):
    stored = {"args": SIZES, "hparams": {"min_size": 512}}
    with pytest.raises(InputError, match=r"args/min_size = 470 and hparams/min_size = 512"):
        with_stored(tmp_path, **stored)
    found = with_stored(tmp_path, toml(tmp_path, {"min_size": 512}), **stored)
    assert (found.spec.short_side, found.spec.long_side) == (512, 600)
    assert [each.origin for each in found.settings[:3]] == ["config", "checkpoint", "assumed"]
    assert "overrules the checkpoint's min_size = 470" in found.notes[0]


def test_a_stored_size_that_we_cannot_compute_is_refused(tmp_path):
    with pytest.raises(InputError, match="fixed_size"):
        with_stored(tmp_path, args={"fixed_size": (512, 512)})


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        ({"class_names": ["__background__", "a", "b", "c"]}, "abc"),
        ({"args": {"classes": ("a", "b", "c")}}, "abc"),
        ({"classes": ["a", "b"]}, None),
        ({"classes": ["a", "b", "c"], "class_names": ["c", "b", "a"]}, None),
    ],
)
def test_class_names_are_used_if_one_list_fits(tmp_path, stored, expected):
    names = with_stored(tmp_path, **stored).spec.class_names
    assert names == tuple(expected or ["class_1", "class_2", "class_3"])


def whole_model():
    """With the attributes that torchvision gives its modules when built with `EVERY`."""

    def part(kind, **attributes):
        return module(f"torchvision.models.detection.{kind}", **attributes)

    def pooler(side):
        attributes = {"featmap_names": [*"0123"], "sampling_ratio": -1, "output_size": (side, side)}
        return module("torchvision.ops.poolers.MultiScaleRoIAlign", **attributes)

    image = {key: EVERY[key] for key in ("max_size", "image_mean", "image_std", "size_divisible")}
    rpn = part(
        "rpn.RegionProposalNetwork",
        anchor_generator=part("AnchorGenerator", sizes=ANCHORS, aspect_ratios=[[0.25, 1, 4]] * 5),
        _pre_nms_top_n={"training": 2000, "testing": 70},
        _post_nms_top_n={"training": 2000, "testing": 60},
        **{"nms_thresh": 0.6, "score_thresh": 0.2, "min_size": 1e-3},
    )
    heads = part(
        "roi_heads.RoIHeads",
        box_coder=Made("torchvision.BoxCoder", state={"weights": (8, 8, 4, 4)}),
        **{"box_roi_pool": pooler(7), "mask_roi_pool": pooler(10)},
        **{"score_thresh": 0.3, "nms_thresh": 0.4, "detections_per_img": 9},
    )
    transform = part("GeneralizedRCNNTransform", min_size=(320, 470), fixed_size=None, **image)
    model = with_weights(part("MaskRCNN", transform=transform, rpn=rpn, roi_heads=heads), STATE)
    submodule(model, "backbone.body.bn1").state["eps"] = 0.0
    return model


@pytest.mark.parametrize(
    "saved",
    [
        lambda model: model,
        lambda model: {"model": module("mine.Lit", segmenter=model), "args": {"min_size": 800}},
        lambda model: {"state_dict": state_dict(STATE, "m."), "hyper_parameters": {"m": model}},
    ],
)
def test_a_whole_models_attributes_are_its_settings(tmp_path, saved):
    others = {"sizes": ANCHORS, "sampling_ratio": 0, "mask_output_size": 10, "eps": 0}
    found = imported_file(saved(whole_model()), tmp_path)
    assert_same(found, imported(STATE, tmp_path, toml(tmp_path, EVERY | others)))
    assert {each.origin for each in found.settings} == {"checkpoint"}


@pytest.mark.parametrize(
    ("path", "kind", "attributes", "words"),
    [
        ("transform", None, {"fixed_size": (300, 300)}, "transform/fixed_size"),
        ("transform", None, {"size_divisible": 1}, "size_divisible = 1"),
        ("roi_heads.box_roi_pool", None, {"featmap_names": ["0"]}, "featmap_names"),
        ("roi_heads.box_roi_pool", None, {"sampling_ratio": 2}, "two values for sampling_ratio"),
        ("backbone.body.conv1", "torch.nn.modules.conv.Conv2d", {"dilation": (2, 2)}, "dilation"),
        ("backbone.body.relu", "torch.nn.modules.activation.GELU", {}, "GELU"),
    ],
)
def test_a_whole_model_that_computes_otherwise_is_refused(tmp_path, path, kind, attributes, words):
    model = whole_model()
    part = submodule(model, path)
    part.name, part.state = kind or part.name, part.state | attributes
    with pytest.raises(InputError, match=words):
        imported_file(model, tmp_path)


def test_a_whole_models_own_classes_are_named(tmp_path):
    model = whole_model()
    submodule(model, "roi_heads").name = "mine.SoftHeads"
    assert "mine.SoftHeads" in imported_file(model, tmp_path).notes[0]


KEYS = st.sampled_from([*EVERY, "anchor_sizes", "cfg", "classes", "mean", "rpn", "fixed_size", ""])
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text("0.5,(): a", max_size=8)
TREES = st.recursive(LEAVES, lambda x: st.lists(x, max_size=5) | st.dictionaries(KEYS, x))


@settings(max_examples=150)
@given(st.dictionaries(KEYS, TREES, max_size=3))
def test_whatever_is_stored_raises_nothing_but_an_input_error(stored):
    with suppress(InputError):
        found = Torchvision(TensorFile("unread", STATE, stored=stored), None).read(None, None)
        assert found.spec.num_classes == 3


def test_a_setting_may_be_wrapped_as_a_value(tmp_path):
    spec = with_stored(tmp_path, config={k: {"value": v} for k, v in SIZES.items()}).spec
    assert (spec.short_side, spec.long_side) == (470, 600)


@pytest.mark.parametrize("key", ["image_min_dim", "short_side", "longest_edge"])
def test_sizes_under_other_tools_names_are_pointed_out(tmp_path, key):
    assert f"hparams/{key}" in " ".join(with_stored(tmp_path, hparams={key: 470}).notes)


def test_an_optimised_model_is_not_an_optimiser(tmp_path):
    saved = {"optimized_model": state_dict(STATE), "optimal_params": SIZES}
    assert imported_file(saved, tmp_path).spec.short_side == 470
