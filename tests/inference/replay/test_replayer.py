"""Replay gives the file's own detections, or gives way. onnxruntime computes on the CPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.tags import CANDIDATES_SCOPE, LONG_TAPS_SCOPE, TAPS_SCOPE
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.replay import replayer
from rcnn_deploy.inference.replay.parts import Room
from rcnn_deploy.inference.runtime.engine import GPU_WORK
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN
from tests.inference import fake_gpu
from tests.networks import SMALL, random_network, scene

GRADED = np.broadcast_to(np.arange(120, dtype=np.uint8)[:, None] * 2, (90, 120, 3))
PICTURES = [scene(90, 120), scene(181, 243, 1), np.zeros((90, 120, 3), np.uint8), GRADED]


@pytest.fixture
def machine(monkeypatch):
    return fake_gpu.install(monkeypatch)


def assert_as_the_file(session, plain, images, threshold=None):
    """Every number, up to rounding: the same shapes may pick other CPU kernels."""
    got, expected = (each.run(images, threshold) for each in (session, plain))
    assert list(got) == list(expected)
    for name, values in expected.items():
        assert got[name].dtype == values.dtype
        np.testing.assert_allclose(
            got[name], values, rtol=0, atol=1e-3 if name == "boxes" else 1e-5
        )
    return expected["num_detections"].tolist()


def pair(content):
    return Session(content, "cuda"), Session(content, "cpu")


@pytest.mark.parametrize("kind", ["small", "imported", "varying"])
def test_mixed_sizes_share_a_capture_and_give_the_files_results(machine, cuda_file, kind, caplog):
    session, plain = pair(cuda_file(kind))
    counts = [
        assert_as_the_file(session, plain, picture[None], threshold)[0]
        for picture in PICTURES
        for threshold in (None, 1.0, 0.0)
    ]
    assert {0, SMALL.max_detections} <= set(counts)
    assert session.replayer.outcomes == {"replayed": len(counts)}
    (captured,) = machine.captures
    assert captured.asked[fake_gpu.CUDA]["use_tf32"] == "0"
    assert not caplog.messages


@pytest.mark.parametrize("fault", [None, "fuse_conv_bias"])
def test_fp16_gets_the_fast_convolutions_if_they_can_be_had(machine, cuda_file, fault):
    machine.capture_fault = fault
    session = Session(cuda_file("imported", "fp16"))
    session.run(PICTURES[0][None])
    assert session.replayer.outcomes == {"replayed": 1}
    (options,) = (capture.asked[fake_gpu.CUDA] for capture in machine.captures)
    assert options["use_tf32"] == "1"
    assert ("prefer_nhwc" in options) == ("fuse_conv_bias" in options) == (fault is None)


def test_a_batch_holds_each_images_own_masks(machine, cuda_file):
    session, plain = pair(cuda_file("small"))
    images = np.stack([scene(120, 70, seed) for seed in range(3)])
    threshold = float(np.median(plain.run(images)["scores"]))
    assert len(set(assert_as_the_file(session, plain, images, threshold))) > 1
    assert session.replayer.outcomes == {"replayed": 1}


def test_more_objects_than_slots_are_exact_and_then_get_more_slots(machine, cuda_file, monkeypatch):
    monkeypatch.setattr(replayer, "FIRST_ROOM", Room(passes=24, masks=3))
    session, plain = pair(cuda_file("small"))
    image = PICTURES[0][None]
    scores = plain.run(image)["scores"][0].tolist()
    assert assert_as_the_file(session, plain, image, (scores[2] + scores[3]) / 2) == [3]
    for _ in range(replayer.MISSES_TO_GROW + 1):
        assert assert_as_the_file(session, plain, image) == [10]
    assert session.replayer.outcomes == {"replayed": 2, "crowded": replayer.MISSES_TO_GROW}


def test_boxes_that_do_not_settle_are_exact_and_then_get_more_passes(machine):
    # With equal scores and no deltas, each anchor of a row suppresses the next alone.
    spec = SMALL.replace(
        short_side=0, long_side=0, rpn_levels=(2,), anchor_ratios=(1,), anchor_sizes=(8,) * 5
    ).replace(proposal_nms=0.3, pre_nms_proposals=40, masks=False)
    arrays = random_network(spec).arrays()
    arrays |= {name: 0 * values for name, values in arrays.items() if name.startswith("rpn/")}
    graph = convert(MaskRCNN.from_arrays(spec, arrays), fixed_shape=(1, 32, 224))
    session, plain = pair(checked_bytes(rewritten(graph, ModelInfo(spec=spec, target="cuda"))))
    for seed in range(replayer.MISSES_TO_GROW + 1):
        assert assert_as_the_file(session, plain, scene(32, 224, seed)[None]) > [0]
    assert session.replayer.outcomes == {"unsettled": replayer.MISSES_TO_GROW, "replayed": 1}


@pytest.mark.parametrize("scope", [CANDIDATES_SCOPE, TAPS_SCOPE, LONG_TAPS_SCOPE])
def test_a_count_past_its_room_goes_to_the_plain_graph(machine, cuda_file, monkeypatch, scope):
    counts = replayer.FIRST_ROOM.counts | {scope: 3}
    monkeypatch.setattr(Room, "counts", counts)
    session, plain = pair(cuda_file("varying"))
    assert assert_as_the_file(session, plain, PICTURES[0][None]) > [3]
    assert session.replayer.outcomes == {"unsettled": 1}


def test_captures_are_bounded_and_only_an_idle_one_makes_way(machine, cuda_file, monkeypatch):
    monkeypatch.setattr(replayer, "MOST_CAPTURES", 1)
    monkeypatch.setattr(replayer, "IDLE_RUNS", 3)
    session, plain = pair(cuda_file("small"))
    wide, tall = scene(90, 120)[None], scene(120, 90)[None]
    for images in (wide, tall, wide, tall, tall):
        assert_as_the_file(session, plain, images)
    assert session.replayer.outcomes == {"replayed": 2, "uncaptured": 3}
    assert_as_the_file(session, plain, tall)
    assert (session.replayer.outcomes["replayed"], len(machine.captures)) == (3, 1)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("refused", "cannot use the graph capture"),
        ("stale", "differs from the plain graph in the RPN"),
        ("proposals/boxes", "in the proposals"),
        ("box_head/probabilities", "in the class probabilities"),
        ("boxes", "in the objects"),
        ("scores", "in the objects' scores"),
        ("mask_head/masks", "in the masks"),
    ],
)
def test_the_plain_graph_takes_over_from_a_bad_capture(machine, cuda_file, caplog, fault, reason):
    machine.capture_fault = fault
    session, plain = pair(cuda_file("small"))
    for picture in PICTURES[:2]:
        assert_as_the_file(session, plain, picture[None])
    assert session.replayer.outcomes == {"uncaptured": 2} and not session.replaying
    (line,) = caplog.messages
    assert line.startswith("Running the plain graph") and reason in line


def test_threads_share_a_capture_and_keep_their_results(machine, cuda_file):
    predictor = Predictor(cuda_file("small"))
    images = [scene(90 + seed % 3, 120, seed) for seed in range(16)]
    first = [predictor(image) for image in images]
    kept = [found.to_dict() for found in first]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(predictor, images)) == first
    assert [found.to_dict() for found in first] == kept and kept[0] != kept[1]
    assert predictor.session.replayer.outcomes == {"replayed": 32}


def test_a_stream_replays_whole_batches_and_single_images(machine, cuda_file, batches):
    predictor = Predictor(cuda_file("small"))
    sizes = batches(predictor)
    found = list(predictor.stream([scene(90, 120, seed) for seed in range(7)], batch_size=4))
    assert sorted(sizes) == [1, 1, 1, 4] and len(machine.captures) == 2
    np.testing.assert_allclose(found[2].xyxy, predictor(scene(90, 120, 2)).xyxy, atol=1e-3)


def test_nothing_else_uses_the_gpu_during_a_capture():
    order, inside = [], threading.Event()

    def capture():
        with GPU_WORK.alone():
            inside.set()
            order.append("capture")

    with GPU_WORK.shared(), GPU_WORK.shared():
        thread = threading.Thread(target=capture)
        thread.start()
        assert not inside.wait(0.05)
        order.append("runs")
    thread.join()
    assert order == ["runs", "capture"]
