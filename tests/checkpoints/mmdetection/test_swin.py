import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.mmdetection import MMDetection
from rcnn_deploy.checkpoints.opening import open_checkpoint
from rcnn_deploy.checkpoints.tensor_files import TensorFile, read_tensors
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.variants import assert_same
from tests.checkpoints.variants import imported as imported_state

SAVED = load_variant("mmdetection2/swin_window_4_saved")
STATE = read_tensors(SAVED.saved).tensors  # With the buffers that MMDetection made.
STEPS = "backbone.stages.1.blocks.1.attn.w_msa.relative_position_index"
SWIN_T = "mask-rcnn_swin-t-p4-w7_fpn_1x_coco"


def imported(state=STATE, change="", config=None):
    meta = SAVED.meta | {"config": f"{SAVED.meta['config']}\n{change}"} if config is None else {}
    file = TensorFile(Path("epoch_1.pth"), state, stored={"meta": meta})
    return MMDetection(file, None).read(config, None)


def test_a_saved_file_needs_nothing_else_and_shows_its_own_settings():
    opened = open_checkpoint(SAVED.saved, None, None)
    found = opened.read()
    assert (opened.describe()["backbone"], found.notes) == ("swin", [])
    shown = {each.name: each.value for each in found.settings if each.name.startswith("backbone")}
    assert shown == {
        "backbone.type": "SwinTransformer",
        "backbone.embed_dims": 4,
        "backbone.depths": (2, 2, 3, 2),
        "backbone.num_heads": (1, 1, 2, 4),
        "backbone.window_size": 4,
    }


def in_the_fork(key, values):
    """It joins a patch's cells column by column, where MMDetection goes channel by channel."""
    if ".downsample." in key:
        cells = values.reshape(*values.shape[:-1], -1, 2, 2)
        values = np.concatenate([cells[..., y, x] for x in (0, 1) for y in (0, 1)], -1)
    names = {"ffn.layers.0.0": "mlp.fc1", "ffn.layers.1": "mlp.fc2", ".w_msa": ""}
    for own, theirs in (names | {"stages": "layers", "projection": "proj"}).items():
        key = key.replace(own, theirs)
    return key, values


def test_microsofts_fork_gives_the_same_network():
    backbone = """model['backbone'] = dict(
        type='SwinTransformer', embed_dim=4, depths=[2, 2, 3, 2], num_heads=[1, 1, 2, 4],
        window_size=4, mlp_ratio=1.5, qkv_bias=True, qk_scale=None, drop_rate=0.0, ape=False,
        patch_norm=True, out_indices=(0, 1, 2, 3), use_checkpoint=False)"""
    assert_same(imported(dict(in_the_fork(*item) for item in STATE.items()), backbone), imported())


def test_buffers_are_checked_where_they_are_kept():
    assert_same(imported(SAVED.state), imported())
    for wrong in (STATE[STEPS].T, STATE[STEPS][:4]):
        with pytest.raises(InputError, match=re.escape(f"{STEPS} is not the one")):
            imported(STATE | {STEPS: wrong})


@given(
    st.sampled_from([key for key in sorted(SAVED.state) if key.startswith("backbone")]),
    st.sampled_from([None, (), (0,), (5,), (5, 7), (5, 7, 1, 2)]),
)
def test_no_tensor_can_be_missing_or_misshapen(key, shape):
    state = {name: values for name, values in STATE.items() if name != key}
    if shape is not None:
        state[key] = np.ones(shape, np.float32)
    with pytest.raises(InputError):
        MMDetection(TensorFile(Path("unread"), state), None)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("use_abs_pos_embed=True", "use_abs_pos_embed = True"),
        ("ape=True", "ape = True"),
        ("qkv_bias=False", "qkv_bias = False"),
        ("patch_norm=False", "patch_norm = False"),
        ("patch_size=2", "patch_size = 2"),
        ("out_indices=(1, 2, 3)", "out_indices"),
        ("act_cfg=dict(type='ReLU')", "act_cfg = 'ReLU'"),
        ("norm_cfg=dict(type='BN1d')", "norm_cfg.type = 'BN1d'"),
        ("depths=[2, 2, 3]", "backbone.depths"),
        ("pad_small_map=True", "pad_small_map"),
        ("type='mmcls.SwinTransformer'", "mmcls.SwinTransformer"),
        ("window_size=7", "window_size, 7 against 4"),
        ("num_heads=[1, 2, 2, 4]", "num_heads"),
    ],
)
def test_another_swin_is_refused_by_name(change, words):
    with pytest.raises(InputError, match=re.escape(words)):
        imported(change=f"model['backbone'].update({change})")


def test_the_config_names_the_setting_whose_tensor_is_left_over():
    state = STATE | {"backbone.absolute_pos_embed": np.ones((1, 4, 56, 56), np.float32)}
    with pytest.raises(InputError, match="use_abs_pos_embed = True"):
        imported(state, "model['backbone'].update(use_abs_pos_embed=True)")


def test_the_two_families_do_not_take_each_others_config():
    with pytest.raises(InputError, match="ResNet against SwinTransformer"):
        imported(config="mask-rcnn_r50_fpn_1x_coco")
    with pytest.raises(InputError, match="SwinTransformer against ResNet"):
        imported(load_variant("mmdetection/mask_r50_shrunk").state, config=SWIN_T)


def test_the_weights_that_training_starts_from_are_named(tmp_path):
    backbone = dict(in_the_fork(*item) for item in STATE.items() if item[0].startswith("backbone"))
    classifier = {key.removeprefix("backbone."): values for key, values in backbone.items()}
    with pytest.raises(InputError, match="bare backbone"):
        imported_state(classifier | {"head.bias": np.ones(1000, np.float32)}, tmp_path)
