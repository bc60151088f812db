"""Plans for made-up datasets. None of it needs TensorFlow, or a photo."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import rcnn_deploy
from rcnn_deploy.checkpoints.pretrained import DETR, DINOV2, RESNET18
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.labels.geometry import extent, polygon
from rcnn_deploy.data.loading import ReadOptions, load_splits
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.held_out import validated_part
from rcnn_deploy.training.planning.rules import make_plan
from rcnn_deploy.training.planning.scale import object_sides, seen_size
from rcnn_deploy.training.settings import requested_settings, resolve_settings, spec_for
from tests.data.samples import sample_of
from tests.networks import VARYING
from tests.settings_page import PLANNED

LAPTOP, FAST, GPU = Hardware(2, False, False), Hardware(16, True, False), Hardware(8, False, True)


def photos(size, sides, objects, count=20, seed=0):
    """Objects are within a factor of two of `sides`, (width, height)."""
    random, samples = np.random.default_rng(seed), []
    for _ in range(count):
        shapes = np.minimum(sides * 2 ** random.uniform(-1, 1, (objects, 1)), size[::-1])
        corners = random.uniform(0, size[::-1] - shapes)
        boxes = np.hstack([corners, corners + shapes]).tolist()
        samples.append(
            sample_of(
                Path(f"{len(samples)}.png"), *size, tuple(Instance(0, tuple(box)) for box in boxes)
            )
        )
    return Dataset(tuple(samples), ("thing",), has_masks=False)


def plan(data, requested=None, hardware=LAPTOP, source=None, val=None, distilling=False):
    requested = requested or {}
    settings = resolve_settings(requested, fine_tuning=bool(source))
    spec = spec_for(settings, source, data.class_names, data.has_masks)
    parts = data, val or data
    return make_plan(settings, spec, requested, parts, hardware, bool(source), distilling)


PEOPLE = photos((480, 640), (110, 300), 3)
WINDOWS = photos((1024, 1024), (60, 60), 90)
AERIAL = photos((6000, 8000), (30, 30), 2000, count=3)


def squares(classes, labelled):
    """Objects with masks, of the first `labelled` of that many classes."""
    outline = (polygon([(20, 20), (120, 20), (120, 120), (20, 120)]),)
    objects = tuple(Instance(n, extent(outline), False, outline) for n in range(labelled))
    samples = tuple(sample_of(Path(f"{n}.png"), 240, 320, objects) for n in range(20))
    return Dataset(samples, tuple("abcd"[:classes]), has_masks=True)


def test_large_upright_objects_keep_the_usual_size_and_get_upright_anchors():
    made = plan(PEOPLE)
    assert (made.spec.long_side, made.spec.tile, made.settings.crop) == (448, 0, 0)
    assert max(made.spec.anchor_ratios) < 0.6 and made.spec.rpn_levels[0] == 3


def test_small_dense_objects_get_more_pixels_and_higher_caps():
    made = plan(WINDOWS)
    assert 600 < made.spec.short_side <= 1024 and not made.spec.tile
    assert made.spec.max_detections >= 180 and made.spec.proposals >= 540
    assert made.settings.roi_samples > 128 and made.settings.mask_samples > 16
    assert made.settings.rpn_samples > plan(PEOPLE).settings.rpn_samples == 256


def test_crops_are_for_photos_that_hold_many():
    assert not plan(WINDOWS).settings.crop
    assert plan(photos((1024, 1024), (30, 30), 90)).settings.crop and plan(AERIAL).settings.crop


def test_huge_pictures_get_tiles_at_their_own_scale_and_caps_for_one_tile():
    made = plan(AERIAL)
    assert made.spec.tile == made.spec.long_side and 100 <= made.spec.max_detections <= 150
    assert np.median(object_sides(made.spec, AERIAL)) == pytest.approx(30, rel=0.05)


@pytest.mark.parametrize("model", [{}, {"tile": 1024}])
def test_the_photos_with_most_objects_set_the_scale(model):
    mixed = replace(AERIAL, samples=AERIAL.samples + PEOPLE.samples)
    made = plan(mixed, {"model": model})
    assert np.median(object_sides(made.spec, AERIAL)) == pytest.approx(30, rel=0.05)


@pytest.mark.parametrize(
    ("model", "longest"),
    [({"tile": 0}, 1344), ({"short_side": 1200}, 1600), ({"long_side": 1000}, 1000)],
)
def test_one_size_setting_is_not_overruled_by_the_others(model, longest):
    made = plan(AERIAL, {"model": model})
    assert max(seen_size(made.spec, AERIAL.samples[0])) == pytest.approx(longest, abs=32)


def test_a_short_run_validates_on_part_of_a_large_set():
    val = photos((480, 640), (110, 300), 1, count=2000)
    made = plan(PEOPLE, {"time_limit": 10}, val=val)
    assert 30 <= len(validated_part(val, made.settings)) < 300


def test_the_machine_sets_the_schedule():
    many = photos((1024, 1024), (60, 60), 10, count=100)
    slow, fast, gpu = (plan(many, hardware=each, val=PEOPLE) for each in (LAPTOP, FAST, GPU))
    assert slow.settings.epochs < fast.settings.epochs < gpu.settings.epochs
    assert fast.minutes < slow.minutes < 30 and gpu.minutes is None
    assert gpu.settings.batch_size > 1 and not gpu.settings.crop
    timed = plan(many, {"time_limit": 90}, val=PEOPLE)
    assert timed.settings.epochs > 3 * slow.settings.epochs and timed.minutes == 90


def test_what_the_user_sets_wins_and_the_rest_follows_it():
    asked = requested_settings(None, {"image_size": 256, "epochs": 3})
    asked["model"] |= {"proposals": 77}
    made = plan(WINDOWS, asked)
    assert (made.spec.long_side, made.settings.epochs, made.spec.proposals) == (256, 3, 77)
    assert made.spec.anchor_sizes[0] < plan(WINDOWS).spec.anchor_sizes[0]
    preset = plan(AERIAL, {"preset": "resnet18"}, GPU)
    assert preset.settings == resolve_settings({"preset": "resnet18"}) and not preset.reasons


def test_a_new_network_starts_from_a_coco_backbone_unless_it_is_told_or_a_student():
    made = plan(PEOPLE)
    assert (made.settings.backbone_weights, made.spec.block) == (DETR, "bottleneck")
    assert made.settings.keeps_features and plan(PEOPLE, hardware=GPU).settings.repeats == 1
    asked = [{"frozen_stages": 2}, {"backbone_weights": ""}, {"model": {"stem_width": 8}}]
    for other in [plan(PEOPLE, distilling=True), *(plan(PEOPLE, each) for each in asked)]:
        assert other.spec.block == "basic" and other.settings.frozen_stages <= 2
        assert other.settings.muon and other.settings.repeats == 1
    assert not plan(PEOPLE, source=VARYING).settings.muon


def test_several_labelled_classes_get_a_frozen_transformer_and_say_why():
    for hardware in (LAPTOP, GPU):
        made = plan(squares(4, labelled=3), hardware=hardware)
        assert (made.spec.backbone_family, made.settings.vit_weights) == ("dinov2", DINOV2)
        assert made.settings.frozen_stages == 5 and "there are 3" in made.reasons["backbone_family"]
    assert plan(squares(4, labelled=1)).spec.backbone_family == "resnet"
    for asked in ({"backbone_weights": DETR}, {"model": {"backbone_family": "resnet"}}):
        assert plan(squares(3, 3), asked).spec.backbone_family == "resnet"
    assert plan(squares(3, 3), distilling=True).spec.backbone_family == "resnet"


@pytest.mark.parametrize(
    ("name", "family", "weights", "frozen"),
    [
        ("resnet18", "resnet", RESNET18, 2),
        ("resnet50", "resnet", DETR, 4),
        ("dinov2", "dinov2", DETR, 5),
    ],
)
@pytest.mark.parametrize("classes", [1, 3])
def test_a_named_backbone_overrules_the_plan(name, family, weights, frozen, classes):
    made = plan(squares(classes, classes), requested_settings(None, {"backbone": name}))
    assert (made.spec.backbone_family, made.settings.backbone_weights) == (family, weights)
    assert made.settings.frozen_stages == frozen and made.settings.muon


def test_naming_the_family_alone_or_a_local_copy_gets_the_same_plan():
    named = plan(PEOPLE, requested_settings(None, {"backbone": "dinov2"}))
    assert plan(PEOPLE, {"model": {"backbone_family": "dinov2"}}).settings == named.settings
    local = plan(squares(3, 3), {"vit_weights": "copy"}).settings
    assert local.model_copy(update={"vit_weights": DINOV2}) == plan(squares(3, 3)).settings


def test_a_transformer_is_frozen_or_trained_gently_unless_it_is_random():
    def backbone(**asked):
        settings = plan(PEOPLE, {"model": {"backbone_family": "dinov2"}, **asked}).settings
        return settings.frozen_stages, settings.backbone_rate

    assert backbone() == backbone(backbone_weights=RESNET18) == (5, 1)
    assert backbone(frozen_stages=4) == (4, 0.1)
    assert backbone(vit_weights="") == (0, 1)


def test_masks_follow_the_plan_unless_their_head_is_described_or_inherited():
    made = plan(squares(1, 1))
    assert made.spec.follows_masks and made.spec.mask_detail_convs and made.spec.mask_size == 56
    described = plan(squares(1, 1), {"model": {"mask_pool": 7}}).spec
    assert described.follows_masks and not described.mask_context_convs
    assert not plan(squares(1, 1), source=VARYING).spec.follows_masks
    assert not plan(PEOPLE).spec.follows_masks


def test_the_last_stage_trains_where_the_whole_schedule_fits():
    def backbone(*arguments):
        settings = plan(*arguments).settings
        return settings.frozen_stages, settings.backbone_rate

    many = photos((1024, 1024), (50, 50), 40, count=300)
    assert backbone(PEOPLE) == backbone(many, {}, GPU) == (4, 0.1)
    assert backbone(many, {"time_limit": 1000}) == (4, 0.1)
    assert backbone(many) == backbone(PEOPLE, {"time_limit": 2}) == (5, 1)
    assert backbone(PEOPLE, {"backbone_weights": DETR, "frozen_stages": 5}) == (5, 1)


def test_an_offline_copy_of_that_backbone_gets_the_same_plan(tmp_path):
    tensors = {"model.backbone.conv_encoder.model.conv1.weight": np.zeros(1)}
    save_file(tensors, tmp_path / "model.safetensors")
    offline = plan(PEOPLE, {"backbone_weights": str(tmp_path)})
    assert offline.settings.model_copy(update={"backbone_weights": DETR}) == plan(PEOPLE).settings
    both = plan(squares(3, 3), {"backbone_weights": str(tmp_path), "vit_weights": "copy"}).settings
    online = {"backbone_weights": DETR, "vit_weights": DINOV2}
    assert both.model_copy(update=online) == plan(squares(3, 3)).settings


def test_fine_tuning_leaves_dinov2_frozen_unless_it_is_told():
    source = plan(squares(3, 3)).spec
    assert plan(PEOPLE, source=source).settings.frozen_stages == 5
    assert plan(PEOPLE, {"frozen_stages": 3}, source=source).settings.frozen_stages == 3
    assert plan(PEOPLE, source=VARYING).settings.frozen_stages == 2


@pytest.mark.parametrize("asked", [{"epochs": 1}, {"epochs": 3}, {"time_limit": 0.2}])
def test_a_short_run_spends_no_steps_on_repeats(asked):
    assert plan(PEOPLE, asked).settings.repeats == 1


def test_a_checkpoint_keeps_its_anchors_but_not_too_small_a_scale():
    made = plan(AERIAL, source=VARYING)
    assert made.spec.tile and not made.spec.structural_differences(
        VARYING.replace(hidden_classes=0)
    )
    for key in ("rpn_levels", "anchor_sizes", "anchor_ratios"):
        assert getattr(made.spec, key) == getattr(VARYING, key)


@given(
    st.tuples(st.integers(8, 20_000), st.integers(8, 12_000)),
    st.tuples(st.floats(0.5, 5000), st.floats(0.5, 5000)),
    st.integers(1, 700),
    st.sampled_from([LAPTOP, FAST, GPU]),
)
def test_any_data_gets_a_plan_that_its_file_repeats(tmp_path_factory, size, sides, count, hardware):
    data = photos(size, sides, count, count=2)
    made = plan(data, {"seed": 3}, hardware)
    written = made.write(tmp_path_factory.mktemp("plan"))
    again = plan(PEOPLE, requested_settings(written, {}), LAPTOP)
    assert again.spec == made.spec
    for key, value in made.values().items():
        assert (dict(again.spec) | dict(again.settings))[key] == value


def test_an_edited_file_is_never_replaced(tmp_path):
    first = plan(PEOPLE).write(tmp_path)
    assert plan(PEOPLE).write(tmp_path) == first
    first.write_text("epochs = 2")
    assert plan(PEOPLE).write(tmp_path) != first and first.read_text() == "epochs = 2"


def test_inspect_shows_the_plan_of_the_photos_that_train_would_use(tmp_path):
    write_shapes(tmp_path, 12, seed=0, size=96)
    train, val = load_splits(tmp_path, None, ReadOptions(), seed=0)
    shown = rcnn_deploy.inspect(tmp_path)
    assert shown.facts["plan"] == plan(train, hardware=Hardware.detect(), val=val).to_json()
    assert "anchor_ratios = [" in repr(shown) and "times as wide" in repr(shown)


def test_the_settings_page_gives_no_default_for_a_key_that_a_plan_chooses():
    plans = [plan(data, hardware=on) for data in (PEOPLE, WINDOWS, AERIAL) for on in (LAPTOP, GPU)]
    plans.append(plan(squares(3, 3)))
    assert {key for made in plans for key in made.reasons} <= PLANNED


@pytest.mark.parametrize(
    ("layer", "block"), [("rpn/hidden", "bottleneck"), ("backbone/stage3/block0/conv1", "basic")]
)
def test_only_a_width_in_the_backbone_keeps_the_plan_from_choosing_another(layer, block):
    assert plan(PEOPLE, {"model": {"layer_widths": {layer: 24}}}).spec.block == block
