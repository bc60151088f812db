"""The search's decisions, on stand-in models whose speed and mistakes are known."""

import json
import re
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.evaluation.selection import Selection
from rcnn_deploy.tuning import result
from rcnn_deploy.tuning import search as searching
from rcnn_deploy.tuning.judging import Judge
from rcnn_deploy.tuning.moves import ladders, sacrifices
from rcnn_deploy.tuning.photos import divide_photos
from rcnn_deploy.tuning.proxy import measure_unsteadiness, self_labelled
from rcnn_deploy.tuning.trials import Trials
from tests.networks import IMPORTED

ORIGINAL = ModelInfo(
    spec=IMPORTED.replace(class_names=(*CLASS_NAMES, "star"), proposals=1000, masks=False)
)
NO_STAR = ModelInfo(spec=ORIGINAL.spec.replace(class_names=CLASS_NAMES))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, 60, seed=0)
    return load_dataset(folder)


def perfect(sample, spec=ORIGINAL.spec):
    objects = sample.objects
    return Detections.from_labels(
        objects.xyxy, objects.class_id, spec.class_names, objects.image_size
    )


class Network:
    """Its width is its RPN's. `recoveries` counts how often it was trained at that width."""

    def __init__(self, spec, recoveries=0):
        self.spec, self.recoveries, self.table = spec, recoveries, spec.layer_table()

    def with_spec(self, spec):
        return Network(spec, self.recoveries)


def width_of(spec):
    return spec.layer_widths.get("rpn/hidden", 1000)


@pytest.fixture
def stand_in_search(data, monkeypatch):
    """`misses(info, network, path)` says whether a model finds nothing in that image."""
    samples, taught = {sample.path: sample for sample in data.samples}, []

    def cost(info):
        spec = info.spec
        levels = len(spec.rpn_levels) + 5 - spec.roi_first_level
        size = spec.proposals * levels * spec.long_side * width_of(spec)
        return size * (2 if info.precision == "fp32" else 1)

    def narrower(_original, photos):
        def narrowed(network, _rates, share, *_):
            width = round(share * width_of(network.spec))
            return Network(network.spec.replace(layer_widths={"rpn/hidden": width}))

        taught.extend(sample.path for sample in photos.samples)
        return SimpleNamespace(narrowed=narrowed, views=None)

    def recovery(network, _views):
        return SimpleNamespace(run=lambda _: setattr(network, "recoveries", network.recoveries + 1))

    def open_sample(sample, rendering):
        view = samples[sample.path].cut(*sample.window) if sample.window else samples[sample.path]
        return SimpleNamespace(sample=view, loaded=lambda: None)

    monkeypatch.setattr(searching, "Narrower", narrower)
    monkeypatch.setattr(searching.Rates, "measure", lambda *_: None)
    monkeypatch.setattr(searching, "Recovery", recovery)
    monkeypatch.setattr("rcnn_deploy.tuning.trials.open_sample", open_sample)

    def run(misses, original=ORIGINAL, narrowing=False, labelled=True, held=(), photos=data):
        class StandIn(Trials):
            def build(self, network, info):
                return info, network

            def _load(self, model):
                def batch(views, _threshold):
                    found = perfect(views[0].sample, original.spec)
                    return [found[: 0 if misses(*model, views[0].sample.path) else None]]

                return SimpleNamespace(batch=batch, cost=cost(model[0]))

            def _timed(self, predictor):
                return lambda _: None

            def _speedup(self, slower, faster):
                return slower.cost / faster.cost

        parts = divide_photos(Selection(photos, photos), labelled, narrowing)
        trials = StandIn(Network(original.spec), original, parts, 1.0, 1e6, "cpu")
        search = searching.Search(trials, time.monotonic() + 1e6, "int8")
        search.run(frozenset(held), narrowing)
        search.taught = taught
        return search

    return run


def test_each_ladder_stops_at_its_first_loss(data, stand_in_search):
    def misses(info, *_):
        return (
            info.spec.proposals < 100 or 3 not in info.spec.rpn_levels or info.spec.long_side < 96
        )

    search = stand_in_search(misses)
    candidate, uncertainty = search.confirm()
    chosen, outcomes = candidate.trial, {t.name: t.outcome.split()[0] for t in search.tried}
    assert outcomes == {
        "original": "kept",
        "int8": "kept",
        "300 proposals": "kept",
        "100 proposals": "kept",
        "50 proposals": "loses",
        "no proposals from P2": "kept",
        "no P2": "kept",
        "no proposals from P3": "loses",
        "canvas fitted to 64 pixels": "no",
        "fitted canvas": "no",
        "long side 96": "chosen",
        "long side 64": "loses",
    }
    assert chosen.speedup == pytest.approx(2 * 10 * 8 / 6 * 128 / 96)
    notes = " ".join(sacrifices(ORIGINAL, chosen.info, data))
    assert "int8" in notes and "100 proposals" in notes and "under about 15 pixels" in notes
    assert result.caveats(search, uncertainty) == [
        "The photos that judged it have no star. The tuned model may be much worse at those."
    ]
    assert "too small to tell" in result.caveats(search, 1.5)[-1]
    tuned = result.TuneResult(
        "m", "p", "d", 18, 12, search.tried, chosen, 1.0, uncertainty, [], [], "c"
    )
    assert json.loads(json.dumps(tuned.to_json()))["chosen"]["name"] == "long side 96"
    assert "On 12 images that the search didn't see" in repr(tuned)


def test_a_model_that_fails_on_unseen_images_gives_way_to_a_slower_one(data, stand_in_search):
    unseen = {s.path for s in divide_photos(Selection(data, data), True, False).confirming.samples}
    search = stand_in_search(lambda info, _, path: info.spec.proposals < 300 and path in unseen)
    assert search.confirm()[0].trial.name == "300 proposals"
    assert search.tried[3].outcome.startswith("unconfirmed: loses")


def test_a_key_that_was_set_is_held(stand_in_search):
    held = ("short_side", "canvas", "pre_nms_proposals", "roi_first_level")
    spec = stand_in_search(lambda *_: False, held=held).confirm()[0].trial.info.spec
    assert [getattr(spec, key) for key in held] == [getattr(ORIGINAL.spec, key) for key in held]
    assert (spec.long_side, spec.proposals, spec.rpn_levels) == (128, 50, (4, 5, 6))


@pytest.mark.parametrize("labelled", [True, False])
def test_narrowing_goes_on_while_recovery_keeps_up(data, stand_in_search, labelled):
    def misses(info, network, _):
        width = width_of(info.spec)
        return width < 90 or (width < 150 and network.recoveries < 2)

    search = stand_in_search(misses, NO_STAR, narrowing=True, labelled=labelled)
    narrowed = [trial for trial in search.tried if "weights" in trial.name]
    steps = [(width_of(trial.info.spec), trial.outcome == "kept") for trial in narrowed]
    # After a cut has failed twice, the next ones are half as deep, until another fails twice.
    assert steps == [
        *((350, True), (210, True), (126, False), (126, True), (76, False), (76, False)),
        *((98, False), (98, True), (76, False), (76, False)),
    ]
    candidate, uncertainty = search.confirm()
    assert width_of(candidate.network.spec) == 98
    assert "suits photos like those" in sacrifices(NO_STAR, candidate.trial.info, data)[0]
    assert ("only an estimate" in " ".join(result.caveats(search, uncertainty))) != labelled
    judges = search.trials.searching, search.trials.confirming
    judged = {sample.path for judge in judges for sample in judge.data.samples}
    assert len(search.taught) == 36 and len(judged) == 24 and judged.isdisjoint(search.taught)


@pytest.mark.parametrize(
    ("count", "original", "reason"),
    [
        (60, ORIGINAL, f"it could lose star: .* --keep {CLASS_NAMES[0]}"),
        (15, NO_STAR, "that takes 16 different photos"),
    ],
)
def test_a_network_is_not_narrowed_where_a_class_could_be_lost(
    data, stand_in_search, caplog, count, original, reason
):
    photos = replace(data, samples=data.samples[:count])
    search = stand_in_search(lambda *_: False, original, True, False, photos=photos)
    candidate, uncertainty = search.confirm()
    assert not candidate.trial.info.spec.layer_widths and candidate.trial.speedup > 2
    said = result.caveats(search, uncertainty)[0]
    assert re.search(reason, said) and said in caplog.text


def test_too_few_photos_or_objects_are_refused(data, stand_in_search):
    with pytest.raises(InputError, match="at least 8 photos, and there are 7"):
        stand_in_search(lambda *_: False, photos=replace(data, samples=data.samples[:7]))
    with pytest.raises(InputError, match="finds 0 objects"):
        stand_in_search(lambda *_: True, labelled=False)


def test_photos_that_the_model_trained_on_teach_and_all_others_judge(data):
    photos = divide_photos(Selection(data, replace(data, samples=data.samples[:20])), True, True)
    assert photos.learning.samples == data.samples[20:]
    assert (len(photos.searching), len(photos.confirming)) == (12, 8)


def test_box_ap_counts_as_well_as_mask_ap(data):
    original = [replace(s.objects, scored=True) for s in data.samples]
    sides = [np.tile(each.xyxy[:, 2:] - each.xyxy[:, :2], 2) for each in original]
    loose = [
        replace(d, xyxy=d.xyxy + s * [-0.05, 0, 0.05, 0])
        for d, s in zip(original, sides, strict=True)
    ]
    verdict = Judge(data, original, 0.5, 1.0).verdict(loose)
    assert verdict.ap_loss == 0 and verdict.objection == "loses 10.0 box AP"


def test_one_class_may_not_pay_for_another(data):
    def spoilt(sample, class_id):
        found = perfect(sample)
        width = (found.xyxy[:, 2] - found.xyxy[:, 0]) * (found.class_id == class_id)
        return replace(found, xyxy=found.xyxy + np.outer(width, [0, 0, 0.3, 0]))

    before, after = ([spoilt(sample, index) for sample in data.samples] for index in (1, 0))
    verdict = Judge(data, before, 0.5, 1.0).verdict(after)
    assert verdict.ap_loss == pytest.approx(0)
    assert verdict.objection == f"loses 40.0 box AP for {CLASS_NAMES[0]}"


def test_without_labels_a_fall_counts_for_more_in_a_steadier_model(data):
    def loosened(sample, share):
        found = perfect(sample)
        width = found.xyxy[:, 2] - found.xyxy[:, 0]
        return replace(found, xyxy=found.xyxy + np.outer(width, [0, 0, share, 0]))

    original = [perfect(sample) for sample in data.samples]
    photos, losses = self_labelled(data, original, 0.5), []
    for wobble, expected in ((0.14, 20), (0.3, 40)):
        unsteadiness = measure_unsteadiness(photos, lambda s, w=wobble: loosened(s, w))
        assert unsteadiness["box"] == pytest.approx(expected, abs=5)
        judge = Judge(photos, original, 0.5, 1.0, unsteadiness)
        verdict = judge.verdict([loosened(sample, 0.14) for sample in data.samples])
        losses.append((verdict.ap, verdict.objection is None))
    assert losses == [(pytest.approx(80), False), (pytest.approx(80), True)]


def test_agreement_objects_where_ap_cannot(data):
    # The labels lack each image's last object, so losing it costs no AP.
    samples = tuple(s for s in data.samples if len(s.instances) > 1)
    labelled = replace(data, samples=tuple(replace(s, objects=s.objects[:-1]) for s in samples))
    original = [perfect(sample) for sample in samples]
    verdict = Judge(labelled, original, 0.5, 1.0).verdict([each[:-1] for each in original])
    assert verdict.ap_loss <= 0 and verdict.objection.startswith("misses")


def test_a_loss_in_few_images_is_uncertain(data):
    original = [perfect(sample) for sample in data.samples]
    judge = Judge(data, original, 0.5, 1.0)
    assert judge.uncertainty(original) == 0
    assert judge.uncertainty([original[0][:0], *original[1:]]) > 1


def test_crowded_data_keeps_its_proposals(data):
    crowded = replace(data.samples[0], objects=data.samples[0].objects[[0] * 30])
    moves = [
        move
        for ladder in ladders(ORIGINAL, replace(data, samples=(crowded,)), "int8")
        for move in ladder
    ]
    assert [move.name for move in moves if "proposals" in move.changes] == ["300 proposals"]


def test_scores_that_slip_under_the_threshold_are_refused_though_ap_is_the_same(data):
    def scoring(score):
        return [replace(d, confidence=d.confidence * score) for d in map(perfect, data.samples)]

    verdict = Judge(data, scoring(0.6), 0.5, 1.0).verdict(scoring(0.45))
    assert verdict.ap_loss == 0 and verdict.objection.startswith("it reports 0 objects")


@pytest.mark.parametrize(("slipping", "objects"), [(4, False), (9, True)])
def test_a_rare_class_may_wobble_at_the_threshold_but_not_slip_under_it(data, slipping, objects):
    """Of 11 objects of one class, among 400 of another."""
    corners = 6.0 * np.indices((21, 21)).reshape(2, -1).T[:411]
    ids = (np.arange(411) < 11).astype(int)
    labels = Detections.from_labels(np.hstack([corners, corners + 5]), ids, CLASS_NAMES, (128, 128))
    photo = replace(data, samples=(replace(data.samples[0], objects=labels),), has_masks=False)
    scores = np.full(411, 0.55, np.float32)
    judge = Judge(photo, [replace(labels, confidence=scores)], 0.5, 1.0)
    found = replace(labels, confidence=scores - 0.1 * (np.arange(411) < slipping))
    expected = f"it reports 2 of {CLASS_NAMES[1]} in place of 11" if objects else None
    assert judge.verdict([found]).objection == expected
