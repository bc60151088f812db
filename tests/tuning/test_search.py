"""The search's decisions, on stand-in models whose speed and mistakes are known."""

import json
from dataclasses import replace

import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.evaluation.selection import Selection
from rcnn_deploy.tuning import result
from rcnn_deploy.tuning.judging import Judge
from rcnn_deploy.tuning.moves import ladders, sacrifices
from rcnn_deploy.tuning.search import CONFIRMING_SHARE, Search
from tests.networks import IMPORTED

ORIGINAL = ModelInfo(
    spec=IMPORTED.replace(class_names=(*CLASS_NAMES, "star"), proposals=1000, masks=False)
)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    write_shapes(folder, 30, seed=0)
    return load_dataset(folder)


def perfect(sample):
    boxes, ids = zip(*((i.box, i.class_id) for i in sample.instances), strict=True)
    return Detections.from_labels(boxes, ids, ORIGINAL.spec.class_names, (128, 128))


def stand_in_search(data, misses):
    """`misses(info, path)` says whether a model finds nothing in that image."""
    samples = {sample.path: sample for sample in data.samples}

    def cost(info):
        spec = info.spec
        levels = len(spec.rpn_levels) + 5 - spec.roi_first_level
        return spec.proposals * levels * spec.long_side * (2 if info.precision == "fp32" else 1)

    class StandIn(Search):
        def build(self, info):
            return info

        def _load(self, info):
            def predict(path, **_):
                return perfect(samples[path])[: 0 if misses(info, path) else None]

            predict.spec, predict.cost = info.spec, cost(info)
            return predict

        def _timed(self, predictor):
            return lambda _: None

        def _speedup(self, slower, faster):
            return slower.cost / faster.cost

    search = StandIn(None, ORIGINAL, Selection(data, data), 1.0, 600, "cpu")
    search.run()
    return search


def test_each_ladder_stops_at_its_first_loss(data):
    def misses(info, _):
        return (
            info.spec.proposals < 100 or 3 not in info.spec.rpn_levels or info.spec.long_side < 96
        )

    search = stand_in_search(data, misses)
    chosen, _, uncertainty = search.confirm()
    outcomes = {trial.name: trial.outcome.split()[0] for trial in search.trials}
    assert outcomes == {
        "original": "kept",
        "int8": "kept",
        "300 proposals": "kept",
        "100 proposals": "kept",
        "50 proposals": "loses",
        "no proposals from P2": "kept",
        "no P2": "kept",
        "no proposals from P3": "loses",
        "fitted canvas": "no",
        "long side 96": "chosen",
        "long side 64": "loses",
    }
    assert chosen.speedup == pytest.approx(2 * 10 * 8 / 6 * 128 / 96)
    notes = " ".join(sacrifices(ORIGINAL, chosen.info, data))
    assert "int8" in notes and "100 proposals" in notes and "under about 15 pixels" in notes
    assert result.caveats(search, uncertainty) == [
        "The data has no star. The tuned model may be much worse at those."
    ]
    assert "too small to tell" in result.caveats(search, 1.5)[-1]
    tuned = result.TuneResult(
        "m", "p", "d", 18, 12, search.trials, chosen, 1.0, uncertainty, [], []
    )
    assert json.loads(json.dumps(tuned.to_json()))["chosen"]["name"] == "long side 96"
    assert "On 12 images that the search didn't see" in repr(tuned)


def test_a_model_that_fails_on_unseen_images_gives_way_to_a_slower_one(data):
    unseen = {sample.path for sample in data.split(CONFIRMING_SHARE, seed=0)[1].samples}
    search = stand_in_search(data, lambda info, path: info.spec.proposals < 300 and path in unseen)
    chosen, _, _ = search.confirm()
    assert chosen.name == "300 proposals"
    assert search.trials[3].outcome.startswith("unconfirmed: loses")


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
        move for ladder in ladders(ORIGINAL, replace(data, samples=(crowded,))) for move in ladder
    ]
    assert [move.name for move in moves if "proposals" in move.changes] == ["300 proposals"]


def test_scores_that_slip_under_the_threshold_are_refused_though_ap_is_the_same(data):
    def scoring(score):
        return [replace(d, confidence=d.confidence * score) for d in map(perfect, data.samples)]

    verdict = Judge(data, scoring(0.6), 0.5, 1.0).verdict(scoring(0.45))
    assert verdict.ap_loss == 0 and verdict.objection.startswith("it reports 0 objects")
