"""Which channels go together, and where a cut falls."""

import numpy as np
import pytest

from rcnn_deploy.inference.runtime.engine import Engine
from rcnn_deploy.narrowing.bases import Basis
from rcnn_deploy.narrowing.blocks import removable_blocks
from rcnn_deploy.narrowing.costs import Rates, step_costs
from rcnn_deploy.narrowing.groups import channel_groups
from rcnn_deploy.narrowing.widths import choose_cut
from tests.networks import CASCADE, DINOV2, SAMPLED, SMALL, SWIN, VARYING

WIDE = SMALL.replace(
    stem_width=32, stage_blocks=(2, 3, 1, 1), pyramid_width=64, rpn_width=64, box_width=64
)


def groups_of(spec):
    return {group.name: group for group in channel_groups(spec.layer_table())}


def test_summed_results_and_levels_share_their_channels():
    groups = groups_of(WIDE)
    stream = [layer.path for layer in groups["backbone/stem"].writers]
    assert stream == ["stem", "stage2/block0/conv2", "stage2/block1/conv2"]
    assert "pyramid/lateral2" in [layer.name for layer in groups["backbone/stem"].readers]
    readers = [layer.name for layer in groups["pyramid/output2"].readers]
    assert readers == ["rpn/hidden", "box_head/fc1", "mask_head/conv1"]
    assert [name for name, group in groups.items() if group.is_linear] == [
        "pyramid/lateral2",
        "pyramid/output2",
    ]
    assert [*removable_blocks(WIDE.layer_table())] == [
        "backbone/stage2/block1",
        "backbone/stage3/block1",
        "backbone/stage3/block2",
    ]


def test_channels_that_are_tied_to_their_neighbours_stay():
    assert not {"backbone/stage2/block0/conv1", "backbone/stage2/block0/conv2"} & set(
        groups_of(SAMPLED)
    )
    assert set(groups_of(VARYING)) == {
        "rpn/hidden",
        "rpn/hidden2",
        "box_head/fc1",
        "mask_head/upsample",
    }
    assert "backbone/stage3/block0/conv1" not in groups_of(CASCADE)
    assert "backbone/stage3/block0/conv1" in groups_of(CASCADE.replace(deformable_groups=1))


def test_a_transformers_tokens_keep_their_width():
    for spec in (DINOV2, SWIN):
        groups = groups_of(spec).values()
        dense = [g for g in groups if len(g.writers[0].shape) == 2 and "backbone" in g.name]
        assert {group.name.rpartition("/")[2] for group in dense} == {"qkv", "fc1"}


def cut_with(worths, most_loss=np.inf, least_time=0.0, spec=WIDE):
    """worths: what each group loses with all of its channels; 1,000 if it isn't named."""
    table, bases = spec.layer_table(), []
    for group in (groups := channel_groups(table)):
        widths = np.append(np.arange(0, group.width, group.head_width or 16), group.width)
        losses = worths.get(group.name, 1000) * (1 - widths / group.width) ** 2
        bases.append(Basis(widths, losses, np.arange(group.width)))
    costs = step_costs(spec, Rates(1.0, 10.0), 128 * 128, 2)
    return choose_cut(table, groups, bases, costs, most_loss, least_time)


def test_the_loss_goes_where_it_buys_the_most_time():
    worths = {"rpn/hidden": 1.0, "box_head/fc2": 1.0}
    assert cut_with(worths, most_loss=0.1).widths == {"rpn/hidden": 48}
    # With many proposals and few anchors, it is the box head that takes the time.
    spec = WIDE.replace(proposals=5000, rpn_levels=(5, 6))
    assert cut_with(worths, most_loss=0.1, spec=spec).widths == {"box_head/fc2": 48}


def test_a_block_that_does_nothing_is_removed():
    cut = cut_with({"backbone/stage3/block1/conv1": 0.01}, most_loss=0.1)
    assert cut.blocks == ["backbone/stage3/block1"] and cut.loss == pytest.approx(0.01)


def test_a_transformer_loses_blocks_only_from_the_end_of_a_run():
    spec = SWIN.replace(swin_blocks=(1, 1, 4, 1))

    def removed(*idle):
        names = (f"backbone/stage4/block{n}/{layer}" for n in idle for layer in ("qkv", "fc1"))
        cut = cut_with(dict.fromkeys(names, 0.01), most_loss=0.1, spec=spec)
        return [int(name[-1]) for name in cut.blocks]

    assert (removed(1, 2), removed(1, 3), removed(0, 1, 2, 3)) == ([], [3], [3, 2, 1])


@pytest.mark.parametrize("share", [0.9, 0.6])
def test_the_expected_time_is_that_of_the_narrowed_spec(share):
    cut = cut_with({}, least_time=share)
    groups, widths = groups_of(WIDE), dict(cut.widths)
    levels = widths.pop("pyramid/output2", 64)
    widths = {"pyramid/lateral2": 64} | widths
    widths = {layer.name: w for name, w in widths.items() for layer in groups[name].writers}
    narrow = WIDE.replace(layer_widths=widths, pyramid_width=levels)

    def seconds(spec):
        costs = step_costs(spec, Rates(1.0, 10.0), 128 * 128, 2).values()
        return sum(cost.arithmetic + cost.reading + cost.writing for cost in costs)

    assert not cut.blocks and share - 0.15 < cut.time_left <= share
    assert cut.time_left == pytest.approx(seconds(narrow) / seconds(WIDE))


@pytest.mark.parametrize("precision", ["fp32", "int8", "fp16"])
def test_rates_can_be_measured_in_each_precision(precision):
    rates = Rates.measure(Engine(), precision)
    assert 0 < rates.arithmetic < np.inf and 0 < rates.memory < np.inf
