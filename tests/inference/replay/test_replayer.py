"""Replay gives the file's own detections, or gives way. onnxruntime computes on the CPU."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import parse, serialise
from rcnn_deploy.core.replay_map import REPLAY_KEY
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.replay import capturing, demand, replayer
from rcnn_deploy.inference.replay.parts import Capacity
from rcnn_deploy.inference.runtime.engine import GPU_WORK, Engine
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN
from tests.inference import fake_gpu
from tests.inference.replay.comparing import PICTURES, assert_as_the_file, pair
from tests.networks import SMALL, random_network, scene


@pytest.mark.parametrize("kind", ["small", "imported", "varying", "cascade", "outlines"])
def test_mixed_sizes_share_a_capture_and_give_the_files_results(machine, cuda_file, kind, caplog):
    session, plain = pair(cuda_file(kind))
    counts = [
        assert_as_the_file(session, plain, picture[None], threshold)[0]
        for picture in PICTURES
        for threshold in (None, 1.0, 0.0)
    ]
    assert min(counts) == 0 and max(counts) >= SMALL.max_detections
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
    monkeypatch.setattr(replayer, "FIRST_CAPACITY", Capacity(passes=24, masks=3))
    session, plain = pair(cuda_file("small"))
    image = PICTURES[0][None]
    scores = plain.run(image)["scores"][0].tolist()
    assert assert_as_the_file(session, plain, image, (scores[2] + scores[3]) / 2) == [3]
    for _ in range(replayer.MISSES_TO_GROW + 1):
        assert assert_as_the_file(session, plain, image) == [10]
    assert session.replayer.outcomes == {"replayed": 2, "crowded": replayer.MISSES_TO_GROW}


def test_objects_that_their_masks_would_drop_still_need_slots(machine, cuda_file, monkeypatch):
    session, plain = pair(cuda_file("outlines"))
    image = PICTURES[0][None]
    threshold = float(plain.run(image)["scores"][0, 1:3].mean())
    monkeypatch.setattr(session.replayer, "_capacity", Capacity(passes=24, masks=3))
    assert assert_as_the_file(session, plain, image, threshold) == [2]
    assert session.replayer.outcomes == {"crowded": 1}


def test_boxes_that_do_not_settle_in_a_trial_get_more_passes(machine):
    # With equal scores and no deltas, each anchor of a row suppresses the next alone.
    spec = SMALL.replace(
        short_side=0, long_side=0, rpn_levels=(2,), anchor_ratios=(1,), anchor_sizes=(8,) * 5
    ).replace(proposal_nms=0.3, pre_nms_proposals=40, masks=False)
    arrays = random_network(spec).arrays()
    arrays |= {name: 0 * values for name, values in arrays.items() if name.startswith("rpn/")}
    graph = convert(MaskRCNN.from_arrays(spec, arrays), fixed_shape=(1, 32, 224))
    session, plain = pair(checked_bytes(rewritten(graph, ModelInfo(spec=spec, target="cuda"))))
    assert assert_as_the_file(session, plain, scene(32, 224)[None]) > [0]
    assert session.replayer.outcomes == {"replayed": 1}


def test_runs_that_do_not_settle_are_exact_and_then_get_more_passes(machine, cuda_file):
    session, plain = pair(cuda_file("small"))
    image = PICTURES[0][None]
    session.run(image)

    def unsettle(outputs):
        outputs["unsettled"][0, 0], outputs["boxes"][:] = 1, 0

    machine.capture_fault = unsettle
    for _ in range(replayer.MISSES_TO_GROW):
        assert_as_the_file(session, plain, image)
    assert not machine.captures
    machine.capture_fault = None
    assert_as_the_file(session, plain, image)
    assert session.replayer.outcomes == {"unsettled": replayer.MISSES_TO_GROW, "replayed": 2}
    assert session.replayer._capacity.passes == 2 * replayer.FIRST_CAPACITY.passes


@pytest.mark.parametrize("kind", ["candidates", "taps", "long_taps"])
def test_a_count_past_its_capacity_goes_to_the_plain_graph(machine, cuda_file, monkeypatch, kind):
    counts = Capacity.counts
    monkeypatch.setattr(Capacity, "counts", lambda *given: counts(*given) | {kind: 3})
    monkeypatch.setattr(capturing, "is_proven", lambda *_: True)  # Its trials would not settle.
    session, plain = pair(cuda_file("varying"))
    assert assert_as_the_file(session, plain, PICTURES[0][None]) > [3]
    assert session.replayer.outcomes == {"unsettled": 1}


def test_a_canvas_that_recurs_displaces_a_rare_one(machine, cuda_file, monkeypatch):
    monkeypatch.setattr(demand, "MOST_CAPTURES", 1)
    session, plain = pair(cuda_file("small"))
    for images in [scene(90, 120)[None]] + [scene(120, 90)[None]] * 6:
        assert_as_the_file(session, plain, images)
    assert session.replayer.outcomes == {"replayed": 3, "uncaptured": 4}
    assert (session.replayer.share, len(machine.captures)) == (3 / 7, 1)


def test_photos_of_many_sizes_share_a_few_canvases(machine, small_network):
    spec = SMALL.replace(short_side=128, long_side=256, shared_canvases=True)
    graph = convert(small_network.with_spec(spec))
    session, plain = pair(checked_bytes(rewritten(graph, ModelInfo(spec=spec, target="cuda"))))
    for width in (70, 80, 90, 100, 110, 130, 200):
        assert_as_the_file(session, plain, scene(60, width)[None])
    assert session.replayer.share == 1 and len(machine.captures) == 2


def test_replay_needs_no_name_but_those_in_the_files_map(machine, cuda_file):
    model = parse(cuda_file("varying"))
    text = model.metadata_props[REPLAY_KEY]
    for number, node in enumerate(model.graph):
        node.name = f"n{number}"
        for index, value in enumerate(node.outputs):
            if not value.is_graph_output():
                text = text.replace(f'"{value.name}"', f'"t{number}_{index}"')
                value.name = f"t{number}_{index}"
    model.metadata_props[REPLAY_KEY] = text
    session, plain = pair(serialise(model))
    assert assert_as_the_file(session, plain, PICTURES[0][None]) > [3]
    assert session.replayer.outcomes == {"replayed": 1}


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
@pytest.mark.parametrize("text", [None, '{"version": 2}'])
def test_a_file_without_a_map_runs_plain_and_says_so(machine, cuda_file, caplog, device, text):
    model = parse(cuda_file("small"))
    del model.metadata_props[REPLAY_KEY]
    model.metadata_props.update({REPLAY_KEY: text} if text else {})
    session = Session(serialise(model), device)
    assert_as_the_file(session, Session(cuda_file("small"), "cpu"), PICTURES[0][None])
    assert session.where == "CUDA" and not machine.captures and not machine.engines
    (line,) = caplog.messages
    assert line.startswith("Running the plain graph") and line.endswith("Export it again.")


def test_pixels_are_uploaded_by_the_thread_that_brings_them(machine, cuda_file, monkeypatch):
    session, threads, bind = Session(cuda_file("small")), [], Engine.bind_inputs
    session.run(PICTURES[0][None])
    monkeypatch.setattr(
        Engine, "bind_inputs", lambda *given: (threads.append(threading.get_ident()), bind(*given))
    )
    session.run(PICTURES[1][None])
    assert threads == [threading.get_ident()] and session.replayer.outcomes == {"replayed": 2}


def test_threads_share_a_capture_and_keep_their_results(machine, cuda_file):
    predictor = Predictor(cuda_file("small"))
    predictor.warm_up([(90, 120)])
    images = [scene(90 + seed % 3, 120, seed) for seed in range(16)]
    first = [predictor(image) for image in images]
    kept = [found.to_dict() for found in first]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(predictor, images)) == first
    assert [found.to_dict() for found in first] == kept and kept[0] != kept[1]
    assert predictor.session.replayer.outcomes == {"replayed": 32}


def test_a_stream_replays_whole_batches_and_single_images(machine, cuda_file, batches):
    predictor = Predictor(cuda_file("small"))
    predictor.warm_up([(90, 120)], batch_size=4)
    sizes = batches(predictor)
    found = list(predictor.stream([scene(90, 120, seed) for seed in range(7)], batch_size=4))
    assert sorted(sizes) == [1, 1, 1, 4] and len(machine.captures) == 2
    assert predictor.session.replayer.outcomes == {"replayed": 4}
    np.testing.assert_allclose(found[2].xyxy, predictor(scene(90, 120, 2)).xyxy, atol=1e-3)


@pytest.mark.parametrize("warmed", [False, True])
def test_a_batch_that_cannot_be_captured_is_replayed_singly(machine, cuda_file, caplog, warmed):
    machine.largest_capture = 3 * 128 * 128
    predictor = Predictor(cuda_file("imported", "fp16"), capture_any_time=not warmed)
    if warmed:
        predictor.warm_up([(90, 120)], batch_size=8)
    assert len(list(predictor.stream([scene(90, 120)] * 24))) == 24
    assert predictor.session.replayer.outcomes == {"replayed": 24}
    (capture,) = machine.captures
    assert "prefer_nhwc" in capture.asked[fake_gpu.CUDA]
    (line,) = caplog.messages
    assert line.startswith("Batches of 8 on a") and "Failed to allocate memory" in line


def test_a_canvas_that_cannot_be_captured_leaves_the_others(machine, cuda_file, monkeypatch):
    session, plain = pair(cuda_file("small"))
    session.run(scene(90, 90)[None])
    machine.largest_capture, tries, proven = 0, [], capturing.Capturer.proven
    monkeypatch.setattr(
        capturing.Capturer, "proven", lambda *given: tries.append(1) or proven(*given)
    )
    for picture in [scene(90, 120)] * 5 + [scene(90, 90)]:
        assert_as_the_file(session, plain, picture[None])
    assert session.replayer.outcomes == {"replayed": 2, "uncaptured": 5} and len(tries) == 1


def test_a_thread_may_predict_after_the_main_thread_has_ended(cuda_file, tmp_path):
    (tmp_path / "m.onnx").write_bytes(cuda_file("small"))
    program = """
import threading, numpy, rcnn_deploy
predictor = rcnn_deploy.Predictor("m.onnx", "cpu-replay", capture_any_time=True)
def work():
    threading.main_thread().join()
    predictor(numpy.zeros((90, 120, 3), "u1"))
    print(predictor.session.replayer.share)
threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"1.0"), done.stderr


def test_a_dropped_model_frees_its_captures_and_its_thread(machine, cuda_file):
    before = set(threading.enumerate())
    session = Session(cuda_file("small"))
    session.run(PICTURES[0][None])
    (thread,) = set(threading.enumerate()) - before
    del session
    thread.join(60)
    assert not thread.is_alive() and not machine.captures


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
