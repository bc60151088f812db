"""The table of layers, which needs no TensorFlow."""

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from tests.networks import IMPORTED, SAMPLED, SMALL


@pytest.mark.parametrize(
    ("settings", "parameters", "multiply_adds"),
    [
        # As torchvision's documentation gives them, with the classifier, on 224×224 pixels.
        ({}, 11_689_512, 1.81e9),
        ({"block": "bottleneck", "stage_blocks": (3, 4, 6, 3)}, 25_557_032, 4.09e9),
    ],
    ids=["resnet18", "resnet50"],
)
def test_a_backbones_counts_are_the_published_ones(settings, parameters, multiply_adds):
    table = ModelSpec(class_names=("a",), **settings).layer_table()
    layers, classifier = table.layers("backbone"), 1000 * (table.backbone_outputs[-1].width + 1)
    trained = sum(layer.work / layer.cells + 2 * layer.width for layer in layers)
    assert trained + classifier == parameters
    work = 224**2 * sum(layer.work for layer in layers) + classifier
    assert work == pytest.approx(multiply_adds, abs=0.005e9)


def test_every_step_reads_steps_that_exist_and_the_finest_level_reads_every_lateral():
    steps = SAMPLED.layer_table().steps
    assert {name for step in steps.values() for name in step.sources} - steps.keys() == {
        "preprocess/canvas"
    }
    assert len(steps["pyramid/output2"].sources) == 4


@pytest.mark.parametrize(
    ("spec", "widths", "message"),
    [
        (SMALL, {"backbone/stem": 5}, "block0/conv2 is 8 wide, but it is added to backbone/pool"),
        (IMPORTED, {"backbone/stage3/block0/conv3": 5}, "added to .*stage3/block0/shortcut"),
        (SMALL, {"pyramid/lateral4": 5}, "lateral4 is 5 wide, but it is added to pyramid/lateral2"),
        (SMALL, {"pyramid/output3": 5}, "feed the same heads. Set their width with pyramid_width"),
        (SAMPLED, {"backbone/stage2/block0/conv1": 5}, "3 groups, which must divide"),
        (SAMPLED, {"backbone/stage2/block0/conv2": 5}, "3 groups, which must divide"),
        (SMALL, {"box_head/logits": 5}, "must be 3 wide"),
        (SMALL, {"rpn/hiden": 5}, r"not a layer. Did you mean rpn/hidden\?$"),
        (SMALL, {"rpn/hidden": 0}, "rpn/hidden is 0"),
        (IMPORTED.replace(box_pool=64), {"box_head/fc1": 8000}, "400,000,000 weights"),
    ],
)
def test_widths_that_do_not_fit_are_refused_by_name(spec, widths, message):
    with pytest.raises(InputError, match=message):
        spec.replace(layer_widths=widths)


def test_the_deepest_and_widest_backbone_is_refused_for_its_size():
    with pytest.raises(InputError, match="400,000,000 weights"):
        SMALL.replace(block="bottleneck", stage_blocks=[64] * 4, bottleneck_width=4096)


def test_a_spec_with_widths_of_its_own_can_drop_its_masks_but_not_change_a_width():
    spec = SMALL.replace(layer_widths={"mask_head/conv1": 5})
    assert not spec.with_overrides(["masks=false"]).layer_table().layers("mask_head")
    with pytest.raises(InputError, match="can't change layer_widths"):
        spec.with_overrides(["layer_widths={}"])
