"""Runs the tutorial's own commands and Python, in the page's order, on less data."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, chdir
from pathlib import Path

import rcnn_deploy
from rcnn_deploy.data import shapes
from tests.conftest import ROOT
from tests.serving.clients import GIVE_UP_SECONDS

PAGE = (ROOT / "docs/tutorial.md").read_text()
PHOTOS = 5
# The last of two equal options counts.
SHORTER = {"train": ["--epochs", 1, "--settings", "../least.toml"], "inspect": ["--count", 1]}
LEAST = "batch_size = 1\n[model]\nrpn_levels = [4]\nroi_first_level = 4\nmask_convs = 1\n"


def steps():
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", PAGE, re.DOTALL):
        if language == "python":
            yield ["python", block]
        else:
            yield from (shlex.split(line, comments=True) for line in block.splitlines())


def start_service(stack, arguments):
    """Gives its address. It takes a free port, since the page's may be in use."""
    command = [sys.executable, "-c", "from rcnn_deploy.cli.app import main; main()", *arguments]
    service = subprocess.Popen(
        [*command, "--port", "0"],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        text=True,
    )
    stack.enter_context(service)
    stack.callback(service.kill)
    return re.search(r"127.0.0.1:\d+", service.stdout.readline())[0]


def follow(cli, stack):
    """Gives what each command last printed."""
    printed = {}
    for step in steps():
        match step:
            case ["pip", "install", wanted]:
                project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
                assert set(wanted.strip(".[]").split(",")) <= set(project["optional-dependencies"])
            case ["mkdir", folder]:
                Path(folder).mkdir()
            case ["cd", folder]:
                stack.enter_context(chdir(folder))
            case ["python", code]:
                exec(code, {})
            case ["labelme", folder, "--labels", names]:  # A window, for a person.
                assert Path(folder).is_dir() and "circle" in Path(names).read_text()
            case ["rcnn-deploy", "serve", *_]:
                address = start_service(stack, step[1:])
            case ["curl", *arguments]:
                arguments = [word.replace("127.0.0.1:8000", address) for word in arguments]
                command = ["curl", "--fail", "--noproxy", "*", *arguments]
                printed["curl"] = subprocess.check_output(command, timeout=GIVE_UP_SECONDS)
            case ["rcnn-deploy", name, *arguments]:
                done = cli(name, *arguments, *SHORTER.get(name, ()))
                assert done.status == 0, (step, done.err)
                printed[name] = done.out
                if name == "export":  # A few steps learn nothing, and the rest needs objects.
                    shutil.move("model.onnx", "exported.onnx")
                    shutil.copy(ROOT / "models/shapes.onnx", "model.onnx")
            case _:
                raise AssertionError(f"This test can't run {step}")
    return printed


def test_it_leads_from_photos_to_an_answer_from_the_service(cli, tmp_path, monkeypatch):
    write = shapes.write_shapes
    monkeypatch.setattr(
        shapes, "write_shapes", lambda folder, count, **rest: write(folder, PHOTOS, **rest)
    )
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "models", "models")
    Path("least.toml").write_text(LEAST)
    # Off the main thread, since no job may need that one.
    with ExitStack() as stack, ThreadPoolExecutor(1) as thread:
        printed = thread.submit(follow, cli, stack).result()
    monkeypatch.chdir("tutorial")

    assert "Epoch 1/1" in printed["train"] and "against Keras" in printed["export"]
    assert rcnn_deploy.Predictor("exported.onnx", "cpu").spec.class_names == shapes.CLASS_NAMES
    assert "Both models" in printed["evaluate"]
    for name in re.findall(r"`((?:preview|run|batch|results)/[^`]*|report.html)`", PAGE):
        assert list(Path().glob(name)), name

    found = list(rcnn_deploy.Predictor("model.onnx", "cpu").stream("new"))
    objects = sum(map(len, found))
    assert f"{PHOTOS} images, {objects} objects" in printed["inspect"] and objects >= PHOTOS
    header, *rows = Path("results/objects.csv").read_text("utf-8-sig").splitlines()
    assert len(rows) == objects and "perimeter" in header
    answer = json.loads(printed["curl"])["detections"]
    assert [one["class_name"] for one in answer] == list(found[0].class_name) != []
