from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.frameworks.seeds import load_variant, published_shapes
from rcnn_deploy.checkpoints import coco_classes, zoo
from rcnn_deploy.checkpoints.frameworks import reader_for
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision import Torchvision
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.variants import imported

STATE = load_variant("torchvision/mask_v2").state
KEYS = sorted(key for key in STATE if not key.endswith("num_batches_tracked"))


@pytest.mark.parametrize("ready", zoo.MODELS.values(), ids=zoo.MODELS)
def test_every_ready_model_imports(ready):
    shapes = published_shapes(ready.name)
    state = {key: np.broadcast_to(np.float32(1), shape) for key, shape in shapes.items()}
    found = reader_for(TensorFile(Path("unread"), state), ready).read(None, None)
    assert (found.spec.class_names, found.notes) == (coco_classes.NAMES, [])
    assert found.spec.masks == ("mask" in ready.name)
    assert (found.spec.norm_epsilon == 0) == ready.name.endswith("resnet50_fpn")


@given(st.sampled_from(KEYS), st.sampled_from([None, (), (0,), (5,), (5, 7), (5, 7, 1, 2)]))
def test_no_tensor_can_be_missing_or_misshapen(key, shape):
    state = {name: values for name, values in STATE.items() if name != key}
    if shape is not None:
        state[key] = np.ones(shape, np.float32)
    with pytest.raises(InputError):
        Torchvision(TensorFile(Path("unread"), state), None)


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ("backbone.attention.weight", "Left over: backbone.attention.weight"),
        ("roi_heads.res5.0.conv1.weight", "C4"),
        ("backbone.res5.0.conv1.weight", "DC5"),
        ("roi_heads.mask_head.point_head.fc1.weight", "PointRend"),
        ("roi_heads.keypoint_head.0.weight", "Keypoint"),
        ("backbone.body.0.0.weight", "MobileNet"),
        ("backbone.net.pos_embed", "ViT"),
        ("head.classification_head.cls_logits.weight", "RetinaNet"),
        ("bbox_head.fc_cls.weight", "MMDetection 1.x"),
        ("bbox_head.retina_cls.weight", "one-stage"),
        ("roi_head.mask_head.1.conv_res.conv.weight", "Hybrid Task Cascade"),
        ("roi_head.mask_iou_head.fcs.0.weight", "Mask Scoring"),
        ("backbone.bottom_up.patch_embed.proj.weight", "Swin that is not MMDetection's"),
        ("backbone.blocks.0.attn.qkv.weight", "ViT"),
    ],
)
def test_another_network_is_named(tmp_path, key, words):
    with pytest.raises(InputError, match=words):
        imported(STATE | {key: np.ones(2, np.float32)}, tmp_path)


def test_a_bare_backbone_and_diverged_weights_are_named(tmp_path):
    body = {k.removeprefix("backbone.body."): v for k, v in STATE.items() if ".body." in k}
    with pytest.raises(InputError, match="bare backbone"):
        imported(body, tmp_path)
    with pytest.raises(InputError, match=r"cls_logits\.bias holds NaN"):
        imported(STATE | {"rpn.head.cls_logits.bias": np.full(3, np.nan, "f4")}, tmp_path)
