"""A capture is used only if it differs from the file's graph by rounding or by a near tie."""

import numpy as np
import onnx_ir as ir
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import constant_of, input_of, parse, serialise
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.replay import parts, proof
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN
from tests.inference.replay.comparing import PICTURES, assert_as_the_file, pair
from tests.networks import IMPORTED, SMALL, random_network, scene

MASKS, PROBABILITIES = "mask_head/masks", "box_head/probabilities"


def spoil(name, where, change):
    def fault(outputs):
        outputs[name][where] = change(outputs[name][where])

    return fault


FAULTS = {
    "refused": ("refused", "cannot use the graph capture"),
    "stale outputs": ("stale", "differs from the plain graph"),
    "outputs one run late": ("late", "the RPN's scores"),
    "an overflow": (spoil("rpn/deltas", (0, -1, 0), lambda _: np.inf), "the RPN's deltas"),
    "one moved proposal": (spoil("proposals/boxes", (0, -1), lambda x: x + 1), "the proposals"),
    "one other anchor": (spoil("proposals/choices", (0, 5), lambda x: x + 1), "choice of prop"),
    "shifted probabilities": (spoil(PROBABILITIES, ..., lambda x: 0.75 * x), "the probabilities"),
    "a lost class": (spoil(PROBABILITIES, (..., 2), lambda x: 0 * x), "the probabilities"),
    "shifted scores": (spoil("scores", ..., lambda x: 0.99 * x), "the objects' scores"),
    "one other class": (spoil("class_ids", (0, 0), lambda x: 1 - x), "the objects' classes"),
    "one lost object": (spoil("num_detections", 0, lambda x: x - 1), "the number of objects"),
    "one moved box": (spoil("boxes", (0, 0), lambda x: x + 0.5), "the objects' boxes"),
    "half moved": (spoil("boxes", np.s_[0, ::2], lambda x: x + 500), "the objects' boxes"),
    "swapped masks": (spoil(MASKS, np.s_[:2], lambda x: x[::-1].copy()), "the masks"),
    "one NaN in a mask": (spoil(MASKS, (0, 3, 3), lambda _: np.nan), "the masks"),
    "never settled": (spoil("unsettled", (0, 0), lambda _: 1), "no trial of it both settled"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_plain_graph_takes_over_from_a_bad_capture(machine, cuda_file, caplog, name):
    machine.capture_fault, reason = FAULTS[name]
    session, plain = pair(cuda_file("small"))
    for picture in PICTURES[:2]:
        assert_as_the_file(session, plain, picture[None])
    assert session.replayer.outcomes == {"uncaptured": 2} and not session.replaying
    (line,) = caplog.messages
    assert line.startswith("Running the plain graph") and reason in line


@pytest.mark.parametrize("name", ["one moved box", "swapped masks", "a lost class"])
def test_the_wider_tolerance_of_fp16_hides_none_of_them(machine, cuda_file, caplog, name):
    machine.capture_fault, reason = FAULTS[name]
    session = Session(cuda_file("small", "fp16"))
    session.run(PICTURES[0][None])
    assert not session.replaying and reason in caplog.text


@pytest.mark.parametrize("kind", ["small", "imported", "varying"])
def test_layers_that_round_otherwise_pass_though_they_choose_other_boxes(machine, cuda_file, kind):
    def disturbed(content):
        model, random = parse(content), np.random.default_rng(0)
        for kernel in {input_of(node, 1): 0 for node in model.graph if node.op_type == "Conv"}:
            values = constant_of(kernel)
            factors = random.uniform(0.997, 1.003, values.shape)
            kernel.const_value = ir.tensor((values * factors).astype(values.dtype))
        return serialise(model)

    machine.capture_edit = disturbed
    session, plain = pair(cuda_file(kind, "fp16"))
    ours, theirs = (each.run(PICTURES[0][None])["scores"] for each in (session, plain))
    assert session.replayer.outcomes == {"replayed": 1}
    assert np.abs(ours - theirs).max() > 1e-5


def test_an_overlap_on_the_threshold_may_go_either_way_but_no_other(machine, monkeypatch):
    # With no deltas, neighbouring anchors of 12 pixels, 4 apart, overlap by exactly a half.
    spec = SMALL.replace(rpn_levels=(2,), anchor_ratios=(1,), anchor_sizes=(12,) * 5)
    spec = spec.replace(proposal_nms=0.5, masks=False)
    arrays = random_network(spec).arrays()
    arrays |= {name: 0 * values for name, values in arrays.items() if "rpn/deltas" in name}
    graph = convert(MaskRCNN.from_arrays(spec, arrays))
    content = checked_bytes(rewritten(graph, ModelInfo(spec=spec, target="cuda")))
    suppress = parts.suppress

    def is_replayed(error):
        monkeypatch.setattr(
            parts, "suppress", lambda b, x, iou, *more: suppress(b, x, iou - error, *more)
        )
        session = Session(content)
        session.run(PICTURES[0][None])
        return session.replaying

    assert is_replayed(1e-7) and not is_replayed(0.2)
    monkeypatch.setattr(proof, "IOU_NUDGES", (0.0,))
    assert not is_replayed(1e-7)


def test_a_model_that_finds_nothing_in_a_trial_still_has_its_masks_checked(machine, caplog):
    spec = IMPORTED.replace(pyramid_width=16, rpn_width=16, mask_width=16)
    graph = convert(random_network(spec, background=12.0))
    machine.capture_fault = FAULTS["swapped masks"][0]
    session = Session(checked_bytes(rewritten(graph, ModelInfo(spec=spec, target="cuda"))))
    assert not session.run(scene(90, 120)[None], 0.0)["num_detections"].any()
    assert not session.replaying and "the masks" in caplog.text


def test_a_trial_sends_few_candidates_to_nms(machine, cuda_file, monkeypatch):
    """CUDA's NMS takes memory by the square of their number."""
    monkeypatch.setattr(proof, "CANDIDATES_PER_SLOT", (2, 1))
    passing, is_proven = [], proof.is_proven

    def watched(capture, reference, *more):
        def counting(feeds):
            scores = feeds[parts.GIVEN + PROBABILITIES][..., 1:]
            passing.append(int((scores >= feeds["score_threshold"]).sum()))
            return reference(feeds)

        return is_proven(capture, counting, *more)

    monkeypatch.setattr("rcnn_deploy.inference.replay.capturing.is_proven", watched)
    Session(cuda_file("varying")).run(PICTURES[0][None])
    assert passing == [20, 10]
