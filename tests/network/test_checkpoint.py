import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

from rcnn_deploy import inspect
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.network.checkpoint import load_checkpoint, save_checkpoint
from rcnn_deploy.network.detector import KerasDetector
from rcnn_deploy.network.model import MaskRCNN
from tests.networks import CASCADE, SMALL, random_network, scene

# Written by format version 1 from `random_network`. Every later version must open it.
VERSION_1 = Path(__file__).with_name("version_1.keras")


@pytest.fixture(scope="module")
def saved(small_network, tmp_path_factory):
    path = tmp_path_factory.mktemp("checkpoint") / "naïve [1].keras"
    save_checkpoint(small_network, path)
    return path


def with_config(source, target, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        config = json.loads(old.read("config.json"))
        change(config)
        new.writestr("config.json", json.dumps(config))
        new.writestr("model.weights.h5", old.read("model.weights.h5"))
    return target


@pytest.mark.parametrize("load", [load_checkpoint, keras.saving.load_model])
def test_spec_and_weights_come_back(small_network, saved, load):
    loaded = load(saved)
    assert loaded.spec == small_network.spec
    np.testing.assert_equal(loaded.arrays(), small_network.arrays())


def test_a_version_1_checkpoint_opens_whole():
    loaded = load_checkpoint(VERSION_1)
    assert inspect(VERSION_1).facts["parameters"] == loaded.count_params()
    np.testing.assert_equal(loaded.arrays(), random_network(loaded.spec).arrays())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(class_name="Lambda"), "not a checkpoint"),
        (lambda c: c["config"].update(format_version=99), "Upgrade"),
        (lambda c: c["config"]["spec"].update(groups=32), "groups = 32.*Upgrade"),
        (lambda c: c["config"]["spec"].update(box_width=33), "don't fit"),
        (lambda c: c["config"]["spec"].update(stage_blocks=[1, 1, 1, 2]), "don't fit"),
        (lambda c: c["config"]["spec"].update(stem_width=256, stage_blocks=[64] * 4), "weights"),
    ],
)
@pytest.mark.parametrize("load", [load_checkpoint, inspect])
def test_foreign_newer_and_oversized_checkpoints_are_refused(
    saved, tmp_path, change, message, load
):
    with pytest.raises(InputError, match=message):
        load(with_config(saved, tmp_path / "x.keras", change))


def test_a_truncated_checkpoint_is_refused(saved, tmp_path):
    (tmp_path / "x.keras").write_bytes(saved.read_bytes()[:50_000])
    with pytest.raises(InputError, match="cut short"):
        load_checkpoint(tmp_path / "x.keras")


@pytest.mark.parametrize("load", [load_checkpoint, inspect])
def test_a_checkpoint_that_holds_nan_is_refused(small_network, tmp_path, load):
    arrays = small_network.arrays()
    arrays["rpn/deltas/bias"][1] = np.nan
    save_checkpoint(MaskRCNN.from_arrays(SMALL, arrays), tmp_path / "x.keras")
    with pytest.raises(InputError, match="NaN or infinity"):
        load(tmp_path / "x.keras")


def test_inspect_finds_the_weights_of_every_kind_of_layer(tmp_path):
    network = MaskRCNN(CASCADE)
    save_checkpoint(network, tmp_path / "x.keras")
    assert inspect(tmp_path / "x.keras").facts["parameters"] == network.count_params()


def test_every_array_must_find_its_weight(small_network):
    with pytest.raises(InputError, match="rpn/stray"):
        MaskRCNN.from_arrays(SMALL, small_network.arrays() | {"rpn/stray": np.zeros(1)})


def test_the_digests_of_300_000_photos_are_kept_beside_a_short_config(small_network, tmp_path):
    digests = frozenset(f"{index:016x}" for index in range(300_000))
    network = MaskRCNN.from_arrays(SMALL, small_network.arrays(), digests)
    save_checkpoint(network, tmp_path / "x.keras")
    loaded = load_checkpoint(tmp_path / "x.keras").with_spec(SMALL.replace(proposals=9))
    assert loaded.training_photos == digests


def test_a_network_that_overflows_says_so(small_network):
    arrays = {name: 1e9 * values for name, values in small_network.arrays().items()}
    with pytest.raises(CheckFailedError, match="computes NaN"):
        KerasDetector(MaskRCNN.from_arrays(SMALL, arrays))(scene(64, 64))


@pytest.mark.parametrize("stage", ["backbone/stage3", "rpn", "box_head", "mask_head"])
def test_an_overflow_in_any_stage_is_found(small_network, stage):
    arrays = {
        name: values * np.float32(1e25 if name.startswith(stage) and values.ndim > 1 else 1)
        for name, values in small_network.arrays().items()
    }
    with pytest.raises(CheckFailedError, match="computes NaN"):
        KerasDetector(MaskRCNN.from_arrays(SMALL, arrays))(scene(64, 64))
