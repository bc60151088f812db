import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.training.settings import TrainSettings, requested_settings, resolve_settings
from rcnn_deploy.training.starting_point import fine_tuning_start


def test_fine_tuning_keeps_every_weight_but_a_new_class(small_network):
    settings, old = resolve_settings({}, fine_tuning=True), small_network.arrays()
    spec, new, note = fine_tuning_start(small_network, settings, ["bird", "fox", "cat"], True)
    assert spec.class_names == ("bird", "fox", "cat") and note.endswith("bird, fox.")
    for name, kept, source in [
        ("box_head/logits/kernel", [0, 3], [0, 1]),
        ("box_head/deltas/bias", range(8, 12), range(4)),
        ("mask_head/logits/kernel", [2], [0]),
        ("backbone/stem/kernel", ..., ...),
    ]:
        columns = (slice(None),) * (old[name].ndim - 1)
        np.testing.assert_array_equal(new[name][(*columns, kept)], old[name][(*columns, source)])


def test_no_key_is_both_a_models_and_a_runs():
    assert not ModelSpec.model_fields.keys() & TrainSettings.model_fields.keys()


def test_options_stand_over_the_file_and_the_file_over_the_preset(tmp_path):
    file = tmp_path / "settings.toml"
    text = 'preset = "tiny"\r\nepochs = 3\r\nseed = 4\r\n[model]\r\nproposals = 7\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    settings = resolve_settings(requested_settings(file, {"epochs": 5, "seed": None}))
    assert (settings.epochs, settings.seed, settings.batch_size) == (5, 4, 4)
    assert (settings.model["proposals"], settings.model["stem_width"]) == (7, 16)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", "Did you mean epochs"),
        ("short_side = 3", r"under a \[model\]"),
        ("preset = 'resnet19'", "Did you mean resnet18"),
        ("batch_size = 0", "batch_size is 0"),
        ("model = 3", "model is 3"),
        ("epochs = ", "not valid TOML"),
    ],
)
def test_bad_settings_are_named(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        resolve_settings(requested_settings(tmp_path / "s.toml", {}))
