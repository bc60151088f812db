"""Networks that no preset has, through the commands: other widths, and another backbone."""

import json
import random

import numpy as np
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.architecture import BACKBONES
from rcnn_deploy.core.spec.fields import setting
from rcnn_deploy.core.spec.stages import BackboneSpec
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.starting_point import random_arrays
from tests.networks import IMPORTED, SAMPLED, SMALL, VARYING, random_network, scene


class ToyBackbone(BackboneSpec):
    """Five strided convolutions in a row, and a residual branch at the end."""

    toy_width: int = setting(5, "structural")

    def add_layers(self, table, canvas):
        maps = [canvas]
        for part in range(5):
            width, options = self.toy_width + part, {"stride": 2, "relu": True, "part": part}
            maps.append(table.conv(f"backbone/down{part}", maps[-1], 3, width, **options))
        branch = table.conv("backbone/mix", maps[-1], 1, width, role="residual", part=4)
        return [*maps[2:-1], table.sum("backbone/last", branch, maps[-1])]


def with_odd_widths(spec, seed):
    """Each layer gets its own odd width, or that of the first layer that it is tied to."""
    draw, widths, tied = random.Random(seed).randrange, {}, {}
    for layer in spec.layer_table().layers():
        tie = layer.name
        if layer.role == "lateral":
            tie = "pyramid"
        elif layer.role == "residual" or layer.path.endswith("shortcut"):
            tie = layer.part
        elif layer.part == 0 and spec.block == "basic":
            tie = 1
        if layer.role not in ("level", "logits", "deltas"):
            multiple = spec.bottleneck_groups if layer.stage == "backbone" else 1
            widths[layer.name] = tied.setdefault(tie, multiple * draw(3, 14, 2))
    return spec.replace(layer_widths=widths, pyramid_width=draw(3, 14, 2))


def train_and_export(cli, folder, *options):
    """One step, then export, which fails unless the file passes its proof. Returns the network."""
    write_shapes(folder / "data", 1, seed=0, size=64)
    write_shapes(folder / "val", 1, seed=1, size=64)
    data = folder / "data", "--val", folder / "val"
    done = cli("train", *data, "--out", folder / "run", "--epochs", 1, *options)
    assert done.status == 0, done
    done = cli("export", folder / "run/last.keras", "-o", folder / "model.onnx")
    assert done.status == 0, done
    network = load_checkpoint(folder / "run/last.keras")
    assert Predictor(folder / "model.onnx", "cpu")(scene(50, 70)).class_id.ndim == 1
    return network


@pytest.mark.parametrize("spec", [SMALL, IMPORTED, VARYING], ids=["basic", "bottleneck", "groups"])
def test_the_network_has_exactly_the_tables_weights(spec):
    odd = with_odd_widths(spec.replace(stage_blocks=(2, 1, 2, 1), mask_upsamples=2), seed=1)
    network, table = random_network(odd), odd.layer_table()
    assert {name: table.steps[name].width for name in odd.layer_widths} == odd.layer_widths
    shapes = [(name, values.shape) for name, values in network.arrays().items()]
    assert shapes == list(table.weight_shapes().items())
    assert network.count_params() == table.parameters
    assert np.isfinite(network(scene(40, 60)[None])["masks"]).all()


def test_odd_widths_are_saved_fine_tuned_and_exported(cli, tmp_path):
    source = random_network(with_odd_widths(SAMPLED.replace(stage_blocks=(2, 1, 1, 1)), seed=0))
    save_checkpoint(source, tmp_path / "odd.keras")
    np.testing.assert_equal(load_checkpoint(tmp_path / "odd.keras").arrays(), source.arrays())
    tuned = train_and_export(cli, tmp_path, "--from", tmp_path / "odd.keras")
    assert tuned.spec.layer_widths == source.spec.layer_widths
    name = "backbone/stage5/block0/conv2/kernel"
    assert 0 < np.abs(tuned.arrays()[name] - source.arrays()[name]).max() < 0.01


def test_a_toy_backbone_trains_and_exports(cli, tmp_path, monkeypatch):
    monkeypatch.setitem(BACKBONES, "toy", ToyBackbone)
    model = 'backbone_family = "toy"\nlayer_widths = {"backbone/down2" = 3}'
    (tmp_path / "toy.toml").write_text(f'preset = "tiny"\n[model]\n{model}')
    network = train_and_export(cli, tmp_path, "--settings", tmp_path / "toy.toml")
    assert [output.width for output in network.table.backbone_outputs] == [6, 3, 8, 9]
    first = random_arrays(network.spec, seed=0)
    for layer in network.table.layers("backbone"):
        name = f"{layer.name}/kernel"
        assert 0 < np.abs(network.arrays()[name] - first[name]).max() < 0.01, name

    # The plan's file can be given again, with its table of widths.
    again = "--settings", tmp_path / "run/settings.toml", "--json", tmp_path / "plan.json"
    assert cli("inspect", tmp_path / "data", *again).status == 0
    planned = json.loads((tmp_path / "plan.json").read_text())["plan"]["settings"]
    assert planned["layer_widths"] == {"backbone/down2": 3}


def test_a_backbones_own_settings_are_flat_keys_of_the_spec(monkeypatch):
    class Spec(ModelSpec, ToyBackbone):
        pass

    monkeypatch.setitem(BACKBONES, "toy", ToyBackbone)
    spec = Spec(**dict(SMALL) | {"backbone_family": "toy", "toy_width": 2})
    maps = MaskRCNN(spec).backbone(np.zeros((1, 64, 64, 3), np.float32))
    assert [each.shape[2:] for each in maps] == [(16, 3), (8, 4), (4, 5), (2, 6)]
    with pytest.raises(InputError, match="can't change toy_width"):
        spec.with_overrides(["toy_width=3"])


def test_a_backbone_with_other_strides_is_refused(monkeypatch):
    class Reversed(ToyBackbone):
        def add_layers(self, table, canvas):
            return super().add_layers(table, canvas)[::-1]

    monkeypatch.setitem(BACKBONES, "reversed", Reversed)
    with pytest.raises(InputError, match="needs backbone/last at a stride of 4"):
        SMALL.replace(backbone_family="reversed")
