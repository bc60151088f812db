import numpy as np
import pytest

from rcnn_deploy.checkpoints.pretrained import DETR, RESNET18
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.training.settings import TrainSettings, requested_settings, resolve_settings
from rcnn_deploy.training.starting_point import fine_tuning_start, unfitted_threshold
from tests.networks import OUTLINES, SMALL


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


@pytest.mark.parametrize(
    ("in_file", "expected"), [("copies/detr", "copies/detr"), (RESNET18, DETR), (None, DETR)]
)
def test_a_named_backbone_keeps_a_files_own_weights(tmp_path, in_file, expected):
    (file := tmp_path / "s.toml").write_text(f"backbone_weights = {in_file!r}" if in_file else "")
    settings = resolve_settings(requested_settings(file, {"backbone": "dinov2"}))
    assert (settings.backbone_weights, settings.model["backbone_family"]) == (expected, "dinov2")


def test_a_named_backbone_and_a_preset_are_refused_together(tmp_path):
    (file := tmp_path / "s.toml").write_text("preset = 'resnet50'")
    for asked in ((file, {}), (None, {"preset": "resnet50"})):
        with pytest.raises(InputError, match="--backbone or a preset"):
            requested_settings(asked[0], asked[1] | {"backbone": "dinov2"})


@pytest.mark.parametrize(
    ("spec", "source", "expected"),
    [
        (SMALL, None, 0.5),
        (OUTLINES, None, 0.25),
        (OUTLINES, OUTLINES.replace(score_threshold=0.5), 0.5),
        (OUTLINES, SMALL.replace(score_threshold=0.9), 0.25),
        (OUTLINES.replace(masks=False), OUTLINES, 0.5),
        (SMALL, SMALL.replace(score_threshold=0.7), 0.7),
        (SMALL, SMALL.replace(score_threshold=0.05), 0.5),
    ],
)
def test_a_threshold_is_inherited_only_if_the_scores_mean_the_same(spec, source, expected):
    assert unfitted_threshold(spec, source) == expected
