import numpy as np
import pytest

from rcnn_deploy.core.contract import STAGES, ModelInfo
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.graph.editing import Builder, stage_of
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.proof.parity import check_parity
from rcnn_deploy.exporting.proof.parity_report import CHECKS, ParityReport
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN
from tests.networks import IMPORTED, SMALL, scene


def parity(network, content, *batches):
    return check_parity(network, content, lambda: batches or [scene(70, 100)[None]], "cpu")


@pytest.fixture(scope="module", params=["small-cpu", "imported-cpu", "imported-cuda"])
def exported(request):
    kind, target = request.param.split("-")
    network, plain = (request.getfixturevalue(f"{kind}_{part}") for part in ("network", "graph"))
    return network, checked_bytes(rewritten(plain, ModelInfo(spec=network.spec, target=target)))


def test_every_size_agrees_with_keras_at_every_stage(exported):
    sizes = [(120, 70), (67, 131), (1, 1), (20, 4000)]
    report = parity(*exported, *(scene(*size)[None] for size in sizes))
    assert report.passed, report.errors
    # These networks rank anchors by score, are no cascades, and their masks change no box.
    absent = {"rpn/logits", "box_head/logits", "box_head/boxes"}
    absent |= {f"outlines/{name}" for name in ("boxes", "scores", "choices", "masks")}
    assert report.errors.keys() == CHECKS.keys() - absent
    assert not report.forced


@pytest.mark.parametrize("kind", ["dinov2", "swin"])
def test_a_transformer_agrees_with_keras_on_maps_smaller_than_a_window_too(request, kind):
    network, plain = (request.getfixturevalue(f"{kind}_{part}") for part in ("network", "graph"))
    content = checked_bytes(rewritten(plain, ModelInfo(spec=network.spec)))
    pair = np.stack([scene(120, 70, seed) for seed in range(2)])
    report = parity(network, content, pair, scene(20, 4000)[None])
    assert report.passed, report.errors


def test_a_batch_equals_its_single_runs_even_if_one_is_empty(exported):
    session = Session(exported[1], "cpu")
    images = np.stack([scene(80, 110, seed) for seed in range(3)])
    tops = np.sort(session.run(images)["scores"][:, 0])
    threshold = float(tops[:2].mean())
    singles = [session.run(image[None], threshold) for image in images]
    assert sorted(single["num_detections"][0] > 0 for single in singles) == [False, True, True]
    for count in (1, 2, 3):
        for name, values in session.run(images[:count], threshold).items():
            expected = np.concatenate([single[name] for single in singles[:count]])
            np.testing.assert_allclose(values, expected, atol=1e-4)


def test_nothing_found_gives_zeros_and_leaves_no_trace(exported):
    session, image = Session(exported[1], "cpu"), scene(80, 110)[None]
    first, nothing, again = session.run(image), session.run(image, 1.0), session.run(image)
    assert first["num_detections"][0] > 0
    assert not any(values.any() for values in nothing.values())
    np.testing.assert_equal(first, again)


def test_every_node_is_named_after_its_stage(imported_graph):
    model = rewritten(imported_graph, ModelInfo(spec=IMPORTED))
    assert {stage_of(node) for node in model.graph} == set(STAGES) - {"pasting"}


@pytest.mark.parametrize(
    ("weight", "stage"),
    [
        ("backbone/stage3/block0/conv1/kernel", "pyramid"),
        ("rpn/deltas/kernel", "RPN"),
        ("box_head/fc2/kernel", "box head"),
        ("mask_head/upsample/kernel", "mask head"),
    ],
)
def test_a_disturbed_weight_is_traced_to_its_stage(small_network, small_onnx, weight, stage):
    arrays = small_network.arrays()
    arrays[weight] = arrays[weight] * 1.05
    report = parity(MaskRCNN.from_arrays(SMALL, arrays), small_onnx.read_bytes())
    failing = {check.stage for check, error in report.rows() if error > check.tolerance}
    assert report.first_departure == stage
    assert failing <= {stage, "end to end"}
    with pytest.raises(CheckFailedError, match=stage):
        report.require_passed("")


@pytest.mark.parametrize(
    ("change", "stage"),
    [
        ({"anchor_sizes": (8.1, 16.2, 32.4, 64.8, 129.6)}, "proposals"),
        ({"anchor_position": "corner"}, "proposals"),
        ({"roi_grid": "corners"}, "ROIAlign"),
        ({"pixel_mean": (120, 116.28, 103.53)}, "preprocess"),
        ({"short_side": 64}, "preprocess"),
        ({"detection_nms": 0.01}, "selection"),
    ],
)
def test_disturbed_geometry_is_traced_to_its_stage(small_network, small_onnx, change, stage):
    report = parity(small_network.with_spec(SMALL.replace(**change)), small_onnx.read_bytes())
    assert report.first_departure == stage


@pytest.mark.parametrize("output", ["boxes", "scores", "masks"])
def test_a_fault_after_the_last_stage_shows_end_to_end(small_network, small_graph, output):
    model = rewritten(small_graph, ModelInfo(spec=SMALL))
    last = next(value for value in model.graph.outputs if value.name == output).producer()
    last.replace_input_with(0, Builder(last)("Mul", last.inputs[0], np.float32(0.99)))
    assert parity(small_network, checked_bytes(model)).first_departure == "end to end"


def test_a_run_that_finds_nothing_still_checks_the_masks(imported_network, imported_graph):
    arrays = imported_network.arrays()
    arrays["box_head/logits/bias"][0] = 8
    model = rewritten(imported_graph, ModelInfo(spec=IMPORTED))
    (add,) = (node for node in model.graph if node.name.startswith("box_head/logits/BiasAdd"))
    add.replace_input_with(1, Builder(add).constant(arrays["box_head/logits/bias"]))
    content = checked_bytes(model)

    report = parity(MaskRCNN.from_arrays(IMPORTED, arrays), content)
    assert report.passed and report.forced and report.objects > 0

    arrays["mask_head/logits/bias"] += 0.1
    assert parity(MaskRCNN.from_arrays(IMPORTED, arrays), content).first_departure == "mask head"


def test_two_empty_lists_and_nan_never_pass():
    with pytest.raises(CheckFailedError, match="any object"):
        ParityReport(errors=dict.fromkeys(CHECKS, 0.0)).require_passed("")
    report = ParityReport(objects=1)
    report.compare("masks", np.zeros(2), np.array([0, np.nan]))
    assert not report.passed


@pytest.mark.parametrize(("domain", "op_type"), [("", "Loop"), ("ai.onnx.contrib", "Relu")])
def test_an_unknown_operator_is_refused(small_graph, domain, op_type):
    model = small_graph.clone()
    node = next(node for node in model.graph if node.op_type == "Relu")
    node.domain, node.op_type = domain, op_type
    with pytest.raises(CheckFailedError, match=op_type):
        checked_bytes(model)
