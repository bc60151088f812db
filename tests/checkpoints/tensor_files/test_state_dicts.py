"""Which of a file's tensors are the model's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from rcnn_deploy.checkpoints.tensor_files import read_tensors
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.torch_writer import Made, module, save, state_dict, tensor, with_weights

KEYS = ("backbone.conv.weight", "rpn.head.bias", "roi_heads.fc.weight")


def weights(value=1, prefix=""):
    return {prefix + key: np.full(2, value, np.float32) for key in KEYS}


def read(content, folder):
    return read_tensors(save(content, folder / "model.pth"))


def values(file):
    assert set(file.tensors) == set(KEYS)
    return {float(array[0]) for array in file.tensors.values()}


NAMES = st.sampled_from(["maskrcnn", "_model", "backbone", "head", "0", "module", "rpn", "é"])


@settings(max_examples=60)
@given(st.lists(NAMES, min_size=1, max_size=3), st.sets(st.sampled_from(["w", "aux.fc.weight"])))
def test_the_model_is_found_under_any_attributes(tmp_path_factory, names, others):
    state = dict.fromkeys(sorted(others), np.ones(4)) | weights(1, ".".join(names) + ".")
    found = read({"state_dict": state_dict(state)}, tmp_path_factory.getbasetemp())
    assert values(found) == {1} and set(found.beside) == others and not found.passed_over
    assert found.place == "/".join(["state_dict", *names])


def test_safetensors_have_wrappers_too(tmp_path):
    save_file(weights(1, "segmenter.") | {"step": np.ones(1)}, tmp_path / "m.safetensors")
    found = read_tensors(tmp_path / "m.safetensors")
    assert values(found) == {1} and found.beside == ("step",)


def test_what_is_beside_the_model_may_be_of_any_type(tmp_path):
    odd = {"metric._extra_state": Made("mine.State")}
    assert read(state_dict(weights(1, "model.")) | odd, tmp_path).beside == tuple(odd)


def test_a_subclass_may_hold_a_loss_but_its_layers_stay_the_models(tmp_path):
    extras = dict.fromkeys(["class_weights", "criterion.weight", "attention.weight"], np.ones(2))
    found = read(state_dict(weights() | extras), tmp_path)
    assert found.beside == ("class_weights", "criterion.weight")
    assert "attention.weight" in found.tensors


@pytest.mark.parametrize(
    ("taken", "other"),
    [("seg.", "ema.module."), ("model.", "model_ema."), ("net.", "teacher."), ("", "ema.")],
)
def test_of_two_models_the_trained_or_usual_one_is_taken(tmp_path, taken, other):
    found = read(state_dict(weights(2, other) | weights(1, taken)), tmp_path)
    assert values(found) == {1} and not found.beside
    assert found.passed_over == (other.strip(".").replace(".", "/"),)


def test_two_equally_likely_models_are_named(tmp_path):
    with pytest.raises(InputError, match="several state dicts: left, right"):
        read(state_dict(weights(1, "left.") | weights(2, "right.")), tmp_path)


def test_one_model_under_two_names_is_one_model(tmp_path):
    shared = state_dict(weights())
    state = {f"{name}.{k}": Made(v.name, v.args) for name in "ab" for k, v in shared.items()}
    found = read(state, tmp_path)
    assert values(found) == {1} and not found.passed_over


@pytest.mark.parametrize("legacy", [False, True])
def test_a_whole_model_gives_its_state_dict(tmp_path, legacy):
    model = with_weights(module("torchvision.models.detection.mask_rcnn.MaskRCNN"), weights())
    rpn = model.state["_modules"]["rpn"].state
    rpn["_buffers"]["cache"], rpn["_non_persistent_buffers_set"] = tensor(np.ones(1)), {"cache"}
    rpn["_parameters"]["bias"] = None
    content = {"model": module("mine.Lit", maskrcnn=model), "best": {"ap": tensor(0.5)}}
    found = read_tensors(save(content, tmp_path / "m.pth", legacy=legacy))
    assert values(found) == {1} and found.place == "model/maskrcnn"


def test_shared_modules_cannot_stand_for_endless_keys(tmp_path):
    model = with_weights(module("mine.Leaf"), {"w": np.ones(1)})
    for _ in range(40):
        model = module("mine.Pair", a=model, b=model)
    with pytest.raises(InputError, match="too many parts"):
        read(model, tmp_path)
