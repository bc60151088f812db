"""What the public functions share: their manual, arguments, progress and results."""

import inspect
import logging
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rcnn_deploy
from rcnn_deploy.cli.options import COMMANDS
from rcnn_deploy.core import reports
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.jobs.networks import load_network
from tests import signatures_page
from tests.conftest import ROOT
from tests.inference import toy_model
from tests.released.results import MODELS

MANUAL = signatures_page.PAGE.read_text("utf-8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(Path("data"), 3, seed=0)
    toy_model.write("m.onnx", class_names=CLASS_NAMES)


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_the_manual_has_each_signature_as_the_code_has_it():
    assert signatures_page.refreshed(MANUAL) == MANUAL, "Run: python -m tests.signatures_page"
    written = signatures_page.NAME.findall("\n".join(signatures_page.BLOCK.findall(MANUAL)))
    functions = {name for name in rcnn_deploy.__all__ if name.islower()}
    assert functions | {"Predictor"} <= set(written)


def test_a_stale_signature_is_written_again():
    stale = MANUAL.replace("doctor(*, json=None)", "doctor(json=True)")
    assert stale != MANUAL and signatures_page.refreshed(stale) == MANUAL


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_names_only_fields_that_the_result_has(name):
    result = inspect.signature(getattr(rcnn_deploy, name)).return_annotation
    if name == "tune":
        from rcnn_deploy.tuning.result import TuneResult as result
    table = MANUAL.partition(f"| `{result.__name__}` |")[2].partition("\n\n")[0]
    fields = re.findall(r"\w+", " ".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE)))
    assert fields and set(fields) <= {*result.__dataclass_fields__, *dir(result)}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_options_are_its_functions_keywords(cli, name):
    options = re.findall(r"^  (?:-o, )?--([\w-]+)", cli(name, "--help").out, re.MULTILINE)
    parameters = inspect.signature(getattr(rcnn_deploy, name)).parameters.values()
    keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY or p.name == "output"}
    spelt = {keyword.strip("_").replace("_", "-") for keyword in keywords}
    assert set(options) - {"help"} == spelt - {"progress"}


def test_importing_is_light_and_no_name_needs_an_extra():
    python(
        "import sys, rcnn_deploy\n"
        "assert not {'numpy', 'pydantic', 'rich'} & sys.modules.keys()\n"
        "from rcnn_deploy import *\n"
        "extras = {'tensorflow', 'keras', 'onnx', 'onnxruntime', 'matplotlib', 'h5py', 'typer'}\n"
        "assert not extras & sys.modules.keys(), extras & sys.modules.keys()"
    )


def test_tensorflow_starts_quietly_whatever_backend_is_asked_of_keras():
    python(
        "import os, rcnn_deploy\n"
        "del os.environ['TF_CPP_MIN_LOG_LEVEL']\n"
        f"assert rcnn_deploy.inspect({str(MODELS['ours.keras'])!r}).facts['parameters']\n"
        "assert os.environ['KERAS_BACKEND'] == 'jax'",
        KERAS_BACKEND="jax",
    )


def test_a_tensorflow_in_use_is_left_alone_and_another_backend_is_named(monkeypatch, caplog):
    import keras

    caplog.set_level(logging.DEBUG, "tensorflow")
    load_network(MODELS["ours.keras"])
    assert logging.getLogger("tensorflow").level == logging.DEBUG
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(rcnn_deploy.SetupError, match="already running on jax"):
        load_network(MODELS["ours.keras"])


def test_an_h5_is_inspected_without_tensorflow(shared):
    python(
        "import sys, rcnn_deploy; sys.modules['tensorflow'] = None\n"
        f"facts = rcnn_deploy.inspect({str(shared / 'reference/person_balloon.h5')!r}, "
        f"config={str(shared / 'reference/person_balloon_config.py')!r}, "
        "classes=['a', 'b'], progress=id).facts\n"
        "assert facts['spec']['class_names'] == ['a', 'b']"
    )


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "cause"),
    [
        ("export", ["k.keras", "n.onnx"], {"precision": "fp8"}, "'fp32', 'fp16' or 'int8'"),
        ("export", ["k.keras", "n.onnx"], {"fixed_shape": (0, 4, 4)}, "BATCHxHEIGHTxWIDTH"),
        ("export", ["k.keras", None], {}, "output can't be None"),
        ("verify", ["k.keras", "m.onnx"], {"count": 0}, "count can't be 0"),
        ("evaluate", ["m.onnx", "data"], {"split": "val"}, "'unseen' or 'all'"),
        ("evaluate", ["m.onnx", "data"], {"class_map": {"circel": "circle"}}, "mean circle"),
        ("train", ["data"], {"out": "run", "epochs": 1.5}, "epochs can't be 1.5"),
        ("tune", ["k.keras", "data", "n.onnx"], {"time_limit": "soon"}, "time_limit can't"),
        ("tune", ["k.keras", "data", "n.onnx"], {"max_ap_loss": float("nan")}, "can't be nan"),
        ("bench", ["m.onnx"], {"batch": [1, -2]}, "whole numbers"),
        ("predict", ["m.onnx", "data"], {"max_frames": 0}, "max_frames can't"),
        ("load_dataset", ["data"], {"data_format": "COCO"}, "'coco', 'via'"),
        ("load_dataset", ["data"], {"progress": "yes please"}, "progress can't"),
    ],
)
def test_a_wrong_value_is_an_input_error(name, arguments, keywords, cause):
    with pytest.raises(rcnn_deploy.InputError, match=cause):
        getattr(rcnn_deploy, name)(*arguments, **keywords)
    assert sorted(path.name for path in Path().iterdir()) == ["data", "m.onnx"]


def test_a_mistyped_keyword_is_not_swallowed():
    with pytest.raises(TypeError, match="skip_mising"):
        rcnn_deploy.load_dataset("data", skip_mising=True)


def test_settings_can_be_python_values():
    changes = {"masks": False, "rpn_levels": [3, 4], "score_threshold": 0.25}
    spec = load_network(MODELS["ours.keras"], overrides=changes).spec.model_dump(mode="json")
    assert {key: spec[key] for key in changes} == changes


def test_a_name_that_is_not_text_reaches_the_job():
    name = os.fsdecode(b"d\xff")
    Path("data").rename(name)
    assert rcnn_deploy.predict("m.onnx", name, save=["jsonl"]).pictures == 3
    assert rcnn_deploy.inspect(name).facts["images"] == 3


def test_by_default_nothing_is_printed_and_problems_are_logged(capfd, caplog):
    Path("data/shapes_00002.png").unlink()
    assert rcnn_deploy.evaluate("m.onnx", Path("data"), skip_missing=True).images == 2
    assert capfd.readouterr() == ("", "")
    assert [(r.levelname, "shapes_00002" in r.message) for r in caplog.records] == [
        ("WARNING", True)
    ]


def test_each_thread_hears_its_own_job():
    def counts(images):
        write_shapes(Path(f"set{images}"), images, seed=0)
        events = []
        rcnn_deploy.evaluate("m.onnx", f"set{images}", progress=events.append)
        return [(event.done, event.total) for event in events if event.kind == "count"]

    stdout = sys.stdout
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(counts, [2, 3])) == [[(1, 2), (2, 2)], [(1, 3), (2, 3), (3, 3)]]
    assert sys.stdout is stdout


def test_a_terminal_gets_a_bar_that_ends_with_the_job(cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("rcnn_deploy.core.reports.err.is_interactive", True)
    done = cli("evaluate", "m.onnx", "data")
    show_cursor = "\x1b[?25h"
    assert "Predicting" in done.err and "1/3" in done.err and show_cursor in done.err
    assert "Overall" in done.out


def test_a_result_prints_as_its_command_does_and_names_stay_text(cli, monkeypatch):
    monkeypatch.setattr(reports.out, "width", 100)  # So that long cells wrap as they do in a repr.
    name = "<img src=x onerror=1>[red]"
    labels = Path("data/annotations.json")
    labels.write_text(labels.read_text().replace("circle", name))
    result = rcnn_deploy.inspect("data")
    assert repr(result).split() == cli("inspect", "data").out.split() and name in repr(result)
    page = result._repr_html_()
    assert "<td>&lt;img src=x onerror=1&gt;[red]</td>" in page and "<img" not in page


def test_a_bad_image_leaves_a_result_with_an_error():
    Path("data/bad.jpg").write_text("no picture")
    result = rcnn_deploy.predict("m.onnx", Path("data"), out="out")
    assert (result.pictures, result.unread) == (3, 1)
    assert isinstance(result.error, rcnn_deploy.InputError)
