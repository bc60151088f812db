from dataclasses import replace

import numpy as np
import pytest

from rcnn_deploy.benchmark import runs
from rcnn_deploy.benchmark.footprint import Footprint, measure_footprint, peak_resident_mb
from rcnn_deploy.benchmark.pipeline import Pass
from rcnn_deploy.benchmark.runs import load_setups, measure
from rcnn_deploy.benchmark.workload import choose_images
from rcnn_deploy.core.errors import SetupError
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.reports import print_blocks
from tests.inference import toy_model


@pytest.fixture
def photo(tmp_path):
    save_image(tmp_path / "a.png", toy_model.scene())
    return tmp_path / "a.png"


@pytest.fixture
def report(tmp_path, photo, monkeypatch):
    """Batches of 1 and 4, where a pass has a known cost and the first of each is slow."""
    seen = set()

    def run_pass(session, path, batch):
        graph = 0.004 + 0.004 * batch if batch in seen else 100
        seen.add(batch)
        return Pass(0.001 * batch, graph, 0.001 * batch, 2)

    monkeypatch.setattr(runs, "run_pass", run_pass)
    monkeypatch.setattr(runs, "measure_footprint", lambda *_: Footprint(1, 2, 3))
    setups = load_setups([toy_model.write(tmp_path / "m.onnx")], "cpu", (1, 4), ())
    return measure(setups, [photo], "cpu", rounds=3, warmup=1, profile=False)


def test_figures_are_for_one_image_and_leave_out_the_warm_up(report):
    single, four = report.results
    assert (single.image_ms.p99, four.image_ms.p99, four.batch_ms.p99) == pytest.approx((10, 7, 28))
    assert (four.decode_ms, four.graph_ms, four.paste_ms) == pytest.approx((1, 5, 1))
    assert (single.speedup, four.speedup) == pytest.approx((1, 10 / 7))
    assert (single.images_per_second, four.detections_per_image) == pytest.approx((100, 2))


def test_work_on_the_cpu_and_runs_without_replay_are_named(report, capsys):
    result = replace(report.results[0], cpu_nodes=("rpn/shared (Conv)",), replayed_share=0.75)
    print_blocks(*replace(report, results=(result,)).blocks())
    warnings = capsys.readouterr().err
    assert "fell back to the CPU for rpn/shared (Conv)" in warnings and "in 25% of" in warnings


def test_peak_memory_is_the_models_own_and_not_this_processs(tmp_path, photo):
    ballast = np.ones(400_000_000, np.uint8)
    assert peak_resident_mb() > ballast.nbytes / 1e6
    footprint = measure_footprint(toy_model.write(tmp_path / "m.onnx"), "cpu", 1, 1, [photo])
    assert 20 < footprint.peak_memory_mb < ballast.nbytes / 1e6


def test_a_failure_in_the_fresh_process_is_passed_on(tmp_path, photo):
    with pytest.raises(SetupError, match="Can't read the model"):
        measure_footprint(tmp_path / "gone.onnx", "cpu", 1, 1, [photo])


def test_images_are_spread_over_the_folder_and_a_bad_one_gives_way(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(6)]
    for index, path in enumerate(paths):
        save_image(path, toy_model.scene(height=90 if index == 3 else 48))
    paths[2].write_text("not a picture")
    workload = choose_images(paths, 3, [])
    assert (workload.paths, workload.largest) == ((paths[0], paths[3], paths[4]), 1)
    assert len(workload.skipped) == 1 and "2.png" in workload.skipped[0]
