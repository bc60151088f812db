import json
import re
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from benchmarks.frameworks.seeds import CLASS_NAMES, load_variant
from rcnn_deploy.checkpoints.mmdetection.config import read_config
from rcnn_deploy.checkpoints.mmdetection.packaged import packaged_config, records
from rcnn_deploy.checkpoints.mmdetection.settings import config_values
from rcnn_deploy.checkpoints.opening import open_checkpoint
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.torch_writer import save, state_dict
from tests.checkpoints.variants import assert_same, imported_variant
from tests.conftest import ROOT

MASK, OLD = load_variant("mmdetection/mask_r50_shrunk"), load_variant("mmdetection2/mask_r18_saved")
STOCK, OLD_STOCK = "mask-rcnn_r50_fpn_1x_coco", "mask_rcnn_r50_fpn_1x_coco"
# What makes the stock configs those of the two variants, as far as the tensors don't say.
LIMITS = "test_cfg=dict(rpn=dict(nms_pre=24, max_per_img=80), rcnn=dict(max_per_img=8))"
CHANGES = f"""
model = dict({LIMITS})
test_pipeline = [
    dict(type='LoadImageFromFile', backend_args={{{{_base_.backend_args}}}}),
    dict(type='mmdet.Resize', scale=(371, 333), keep_ratio=True),
]
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
"""
STEPS, OLD_STEPS = "_base_.test_dataloader.dataset.pipeline", "_base_.data.test.pipeline[1]"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(text, name="config.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(text))
    return name


def imported(config=None, meta=MASK.meta, state=MASK.state, classes=None, **others):
    content = {"meta": meta, "state_dict": state_dict(state), **others}
    return open_checkpoint(save(content, Path("epoch_12.pth")), config, classes).read()


def values(text, base=STOCK):
    name = written(f"_base_ = '{base}.py'\n{text}")
    return config_values(read_config(name, []), name)


@pytest.mark.parametrize("name", ["mmdetection/faster_r18_saved", "mmdetection2/mask_r18_saved"])
def test_a_file_that_mmdetection_saved_needs_nothing_else(name):
    found = imported_variant(name, None)
    assert (found.spec.class_names, found.notes) == (CLASS_NAMES, [])
    assert {each.origin for each in found.settings} <= {"checkpoint", "assumed"}
    assert found.spec.max_detections == 8


@pytest.mark.parametrize(
    "base",
    [
        f"'../mask_rcnn/{STOCK}.py'",
        f"'mmdet::mask_rcnn/{STOCK}.py'",
        rf"r'C:\mmdetection\configs\mask_rcnn\{STOCK}.py'",
        f"'./{STOCK}.py'",
        "['bases/mine.py', '../_base_/default_runtime.py']",
        "['../_base_/models/mask-rcnn_r50_fpn.py', '../_base_/datasets/coco_instance.py']",
    ],
)
def test_each_way_to_name_a_base_equals_the_dumped_config(base):
    written(f"_base_ = '../../mask_rcnn/{STOCK}.py'", "bases/mine.py")
    names = {"dataset_meta": {"classes": CLASS_NAMES}}
    assert_same(imported(written(f"_base_ = {base}{CHANGES}"), names), imported())


def test_the_bases_that_both_versions_have_follow_the_model():
    config = f"""
        _base_ = ['../_base_/models/mask_rcnn_r50_fpn.py', '../_base_/datasets/coco_instance.py']
        model = dict(backbone=dict(depth=18), {LIMITS})
        {OLD_STEPS}.img_scale = [(333, 371)]
    """
    ours = imported(written(config), {"CLASSES": CLASS_NAMES}, OLD.state)
    assert_same(ours, imported(None, OLD.meta, OLD.state))


def test_the_first_releases_of_2_have_other_names():
    config = f"""
        {OLD_STEPS}.img_scale = (371, 333)
        _base_.model.backbone.depth = 18
        del _base_.model.test_cfg
        _base_.model.roi_head.mask_roi_extractor.roi_layer = dict(
            type='RoIAlign', out_size=14, sample_num=0)
        test_cfg = dict(
            rpn=dict(nms_across_levels=False, nms_pre=24, nms_post=80, max_num=80, nms_thr=0.7,
                     min_bbox_size=0),
            rcnn=dict(score_thr=0.05, nms=dict(type='nms', iou_thr=0.5), max_per_img=8))
    """
    assert values(textwrap.dedent(config), OLD_STOCK) == config_values(
        read_config(written(OLD.meta["config"]), []), ""
    )


def test_a_file_wins_over_the_packaged_name():
    written("_base_ = 'mmdet::cityscapes/mask-rcnn_r50_fpn_1x_cityscapes.py'", f"{STOCK}.py")
    assert values("")["scale"] == (2048, 1024)


def test_a_checkpoint_can_not_have_a_file_opened():
    written(MASK.meta["cfg"], "private.py")
    with pytest.raises(InputError, match="neither a file nor"):
        imported(meta={"cfg": f"_base_ = {str(Path('private.py').absolute())!r}"})


def test_a_few_lines_change_the_checkpoints_own_config():
    soft = "\nmodel['test_cfg']['rcnn']['nms'].update(type='soft_nms', min_score=0.05)"
    meta = MASK.meta | {"cfg": MASK.meta["cfg"] + soft}
    with pytest.raises(InputError, match="soft_nms"):
        imported(meta=meta)
    hard = written("model = dict(test_cfg=dict(rcnn=dict(nms=dict(type='nms'))))")
    found = imported(hard, meta)
    assert_same(found, imported())
    assert "soft_nms" in found.notes[0]

    found = imported(written("model = dict(test_cfg=dict(rcnn=dict(score_thr=0.3)))"))
    assert found.spec.score_threshold == 0.3 and "rcnn.score_thr = 0.05" in found.notes[0]
    assert [each.name for each in found.settings if each.origin == "config"] == ["rcnn.score_thr"]
    assert imported(written(f"{STEPS}[1].scale = (600, 900)")).spec.short_side == 600
    assert "changes none" in imported(written("test_pipeline = []")).notes[0]


def test_a_scale_factor_of_one_keeps_the_pictures_size():
    spec = imported(written(f"{STEPS}[1] = dict(type='Resize', scale_factor=1.0)")).spec
    assert place(spec, 3000, 101).canvas == (3008, 128)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (None, "needs --config"),
        (f"{STOCK}.py", f"name is mask_rcnn/{STOCK}"),
        (f"runs/{STOCK}", "no file at"),
        ("mask-rcnn_r101_fpn_1x_coco", "depth, 101 against 50"),
        ("faster-rcnn_r50_fpn_1x_coco", "mask heads, 0 against 1"),
        ("cascade-mask-rcnn_r50_fpn_1x_coco", "box heads, 3 against 1"),
        ("mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco", "deformable stages"),
        ("legacy_1.x/mask-rcnn_r50_fpn_1x_coco_v1", "Legacy"),
        ("mask-rcnn_r50_fpn_gn-ws-all_2x_coco", "ConvWS"),
        ("mask-rcnn_r50-caffe-c4_1x_coco", "C4 or DC5"),
    ],
)
def test_a_bare_state_dict_needs_its_own_config(config, words):
    with pytest.raises(InputError, match=re.escape(words)):
        imported(config, meta={})


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model = dict(type='HybridTaskCascade')", "model.type = 'HybridTaskCascade'"),
        ("model = dict(neck=[dict(type='FPN'), dict(type='BFP')])", "['FPN', 'BFP']"),
        ("model = dict(neck=dict(upsample_cfg=dict(mode='bilinear')))", "upsample_cfg"),
        ("model = dict(neck=dict(norm_cfg=dict(type='BN', eps=1e-3)))", "eps = 1e-05 in one"),
        ("model = dict(backbone=dict(dilations=(1, 1, 1, 2)))", "dilations"),
        ("model = dict(backbone=dict(my_attention=True))", "my_attention"),
        ("model = dict(backbone=dict(style=os.environ['S']))", "only running it"),
        ("model = dict(data_preprocessor=dict(pad_size_divisor=1))", "pad_size_divisor"),
        ("model = dict(data_preprocessor=dict(pad_value=114))", "pad_value"),
        ("_base_.model.rpn_head.anchor_generator.center_offset = 0.25", "center_offset"),
        ("_base_.model.rpn_head.bbox_coder.clip_border = False", "clip_border"),
        ("_base_.model.roi_head.bbox_head.loss_cls.type = 'SeesawLoss'", "SeesawLoss"),
        ("_base_.model.roi_head.mask_roi_extractor.finest_scale = 28", "finest_scale"),
        ("_base_.model.roi_head.mask_roi_extractor.roi_layer.output_size = (14, 7)", "output_size"),
        ("_base_.model.test_cfg.rcnn.nms.class_agnostic = True", "class_agnostic"),
        ("_base_.model.test_cfg.rcnn.mask_thr_binary = 0.3", "mask_thr_binary"),
        ("_base_.model.test_cfg.rcnn.nms = None", "has no"),
        (f"{STEPS}[1].keep_ratio = False", "keep_ratio"),
        (f"{STEPS}[1].interpolation = 'bicubic'", "bicubic"),
        (f"{STEPS}[0].color_type = 'grayscale'", "grayscale"),
        (f"{STEPS}.insert(2, dict(type='RandomFlip', prob=1))", "RandomFlip"),
        (f"{STEPS}.insert(2, dict(type='Pad', size_divisor=32))", "pipeline[2].type = 'Pad'"),
        (f"{OLD_STEPS}.flip = True", "flip = True"),
        (f"{OLD_STEPS}.img_scale = [(1333, 800), (2000, 1200)]", "one scale"),
        (f"{OLD_STEPS}.transforms[3].pad_val = 114", "pad_val"),
        (f"del {OLD_STEPS}.transforms[3]", "pad_size_divisor"),
        ("model = dict(); model['a'] = model", "holds itself"),
        ("model = dict(", "not valid Python"),
    ],
)
def test_what_we_do_not_compute_is_refused_by_name(text, words):
    with pytest.raises(InputError, match=re.escape(words)):
        values(text, OLD_STOCK if OLD_STEPS in text else STOCK)


def test_bases_may_not_go_in_a_circle():
    with pytest.raises(InputError, match="circle"):
        values("", "config")


def test_the_config_names_the_part_whose_tensors_are_left_over():
    meta = {"cfg": MASK.meta["cfg"].replace("'FPN'", "'PAFPN'")}
    extra = {"neck.pafpn_convs.0.conv.weight": np.ones(2, "f4")}
    with pytest.raises(InputError, match=r"neck\.type = 'PAFPN'"):
        imported(meta=meta, state=MASK.state | extra)
    with pytest.raises(InputError, match=r"Left over: neck\.pafpn_convs"):
        imported(state=MASK.state | extra)


def test_our_records_give_the_counts_that_mmdetections_own_files_gave():
    counts = Counter()
    for name in records():
        tree = packaged_config(name)
        if "model" not in tree or "/_base_/" in name:
            continue
        try:
            config_values(tree, name)
            counts[name[0], "read"] += 1
        except InputError as error:
            counts[name[0], "refused"] += "which can't be imported" in str(error)
    results = json.loads((ROOT / "benchmarks/results/mmdetection-configs.json").read_text())
    assert counts == {
        (v, kind): results[f"{v}.x"][kind] for v in "23" for kind in ("read", "refused")
    }


@pytest.mark.parametrize(
    ("meta", "names"),
    [
        ({"dataset_meta": {"CLASSES": ("a", "b", "c")}}, ("a", "b", "c")),
        ({"CLASSES": ("_background_", "a", "b")}, ("_background_", "a", "b")),
        ({"dataset_meta": {"classes": "balloon"}}, ("balloon", "class_1", "class_2")),
        ({"CLASSES": tuple("abcd")}, ("class_0", "class_1", "class_2")),
        ({"cfg": "test_dataloader['dataset']['metainfo'] = dict(classes=[*'xyz'])"}, None),
        ({"cfg": "test_dataloader['dataset']['metainfo'] = dict(classes=['x', 'y', 'z'])"}, "xyz"),
    ],
)
def test_class_names(meta, names):
    meta = meta | {"cfg": f"{MASK.meta['cfg']}\n{meta.get('cfg', '')}"}
    found = imported(meta=meta)
    assert found.spec.class_names == tuple(names or ("class_0", "class_1", "class_2"))
    assert bool(found.notes) == ("class_2" in found.spec.class_names)


def test_averaged_weights_and_old_offset_names():
    variant = load_variant("mmdetection/cascade_deformable")
    state = {k.replace("conv2.conv_offset", "conv2_offset"): v for k, v in variant.state.items()}
    state["ema_backbone_conv1_weight"] = np.ones(2, "f4")  # 2.x keeps the average as buffers.
    average = state_dict({key: 2 * values for key, values in state.items()}, "module.")
    found = imported(None, variant.meta, state, ema_state_dict=average)
    assert_same(found, imported(None, variant.meta, variant.state))
    assert found.spec.positive_ious == (0.5, 0.6, 0.7)
