import json
import subprocess
import sys

import pytest

from rcnn_deploy.benchmark import runs
from rcnn_deploy.benchmark.footprint import Footprint
from rcnn_deploy.benchmark.profiling import peak
from rcnn_deploy.core.images import save_image
from tests.inference import toy_model

QUICK = ("--rounds", 2, "--warmup", 0, "--device", "cpu")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runs, "measure_footprint", lambda *_: Footprint(1, 2, 3))
    toy_model.write("m.onnx")
    toy_model.write("fixed.onnx", (2, 24, 32))
    save_image("photos/one.png", toy_model.scene())
    save_image("photos/two.png", toy_model.scene(60, 50, blue=(30, 30, 44, 50)))
    (tmp_path / "empty").mkdir()
    return tmp_path


def read(path):
    return json.loads(path.read_bytes())


def test_it_runs_whole_with_no_package_of_the_train_extra(folder):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'tensorflow', 'matplotlib']))\n"
        "from rcnn_deploy.cli.app import main; main()"
    )
    arguments = ["bench", "m.onnx", "--images", "photos", "--json", "r.json", *map(str, QUICK)]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    report = read(folder / "r.json")
    [result] = report["results"]
    assert (result["provider"], result["cpu_nodes"]) == ("CPUExecutionProvider", [])
    assert result["detections_per_image"] == 1.5
    assert result["peak_memory_mb"] > 20
    assert report["machine"]["versions"]["numpy"].encode() in done.stdout


def test_a_sweep_has_a_row_for_each_setting_and_a_chart_that_keeps_names_as_text(cli, folder):
    name = r"[red]$\oops$.onnx"
    toy_model.write(name)
    sweep = ("--batch", "1, 3", "--threads", 1, "--threads", 2, "--chart", "c.svg")
    outcome = cli("bench", name, "--images", "photos", *sweep, "--json", "r.json", *QUICK)
    assert outcome.status == 0 and name in outcome.out
    settings = [(r["threads"], r["batch"]) for r in read(folder / "r.json")["results"]]
    assert settings == [(1, 1), (1, 3), (2, 1), (2, 3)]
    assert f"{name}, batch 3, 2 threads" in (folder / "c.svg").read_text()


def test_generated_images_come_with_a_warning_and_a_fixed_shape_gets_its_size(cli, folder):
    outcome = cli("bench", "m.onnx", "fixed.onnx", "--json", "r.json", *QUICK)
    assert outcome.status == 0
    assert "may find nothing" in outcome.err and "32×24 copies" in outcome.err
    assert [result["batch"] for result in read(folder / "r.json")["results"]] == [1, 2]


def test_the_profile_is_printed_and_stored(cli, folder, monkeypatch):
    monkeypatch.setattr(peak, "SHAPES", ((8, 8, 8),))
    outcome = cli(
        "bench", "fixed.onnx", "--images", "photos", "--profile", "--json", "r.json", *QUICK
    )
    assert outcome.status == 0 and "of peak" in outcome.out
    assert "TopK" in read(folder / "r.json")["results"][0]["profile"]["by_operator"]


def test_a_replayed_file_is_timed_and_profiled_as_on_a_gpu(cli, folder, cuda_file):
    (folder / "gpu.onnx").write_bytes(cuda_file("small"))
    options = ("--images", "photos/one.png", "--profile", "--json", "r.json")
    outcome = cli("bench", "gpu.onnx", *options, *QUICK, "--device", "cpu-replay")
    assert (outcome.status, outcome.err) == (0, "") and "by replay" in outcome.out
    [result] = read(folder / "r.json")["results"]
    assert result["replayed_share"] == 1
    assert {"preprocess", "backbone", "proposals", "mask_head"} <= set(
        result["profile"]["by_stage"]
    )
    assert "NonMaxSuppression" not in result["profile"]["by_operator"]


def test_a_bad_image_is_named_and_the_rest_are_timed(cli, folder):
    (folder / "photos" / "bad.jpg").write_text("not a picture")
    outcome = cli("bench", "m.onnx", "--images", "photos", "--rounds", 3, "--json", "r.json")
    assert outcome.status == 2 and "bad.jpg" in outcome.err
    assert read(folder / "r.json")["images"] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.onnx"], "Can't read the model gone.onnx"),
        (["--images", "gone"], "nothing at gone"),
        (["--images", "empty"], "holds no images"),
        (["--images", "fixed.onnx"], "None of the images can be used"),
        (["--batch", "1,x"], "--batch takes whole numbers"),
        (["--batch", "0"], "--batch is from 1"),
        (["--threads", "0"], "threads is a whole number"),
        (["--rounds", "0"], "rounds can't be 0"),
        (["--batch", ",".join(map(str, range(1, 70)))], "69 combinations"),
        (["fixed.onnx", "--batch", "3"], "batches of 2, not 3"),
        (["--chart", "c.txt"], ".png, .svg, .pdf"),
        (["--chart", "c.png", "--json", "c.png"], "its own file"),
        (["--json", "m.onnx"], "also an input"),
        (["--images", "photos", "--chart", "photos/one.png"], "also an input"),
    ],
)
def test_bad_input_is_refused_before_any_timing(cli, arguments, message):
    outcome = cli("bench", "m.onnx", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize("chart", ["c.png", "c.svg", "c.pdf"])
def test_a_second_run_replaces_its_own_report_and_chart(cli, folder, chart):
    for rounds in (1, 2):
        outcome = cli(
            "bench", "m.onnx", *QUICK, "--rounds", rounds, "--json", "r", "--chart", chart
        )
        assert outcome.status == 0, outcome.err
        assert read(folder / "r")["rounds"] == rounds
    assert "not an earlier chart" in cli("bench", "m.onnx", "--chart", "photos/one.png").err
