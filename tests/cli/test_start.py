"""What is quick because of what it doesn't import."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import rcnn_deploy
from rcnn_deploy.cli.options import COMMANDS

RELEASED = Path(__file__).parents[1] / "released"


def run_without(modules, *words):
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
        "from rcnn_deploy.cli.app import main; main()"
    )
    command = [sys.executable, "-c", code, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("option", ["--help", "--version"])
def test_help_and_the_version_import_no_job(option):
    assert "rcnn-deploy" in run_without(["numpy", "pydantic", "rich"], option)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_command_with_the_start_of_its_docstring(cli, name):
    listed = " ".join(cli("--help").out.split())
    assert " ".join([name, *getattr(rcnn_deploy, name).__doc__.split()[:3]]) in listed


def test_a_checkpoint_is_inspected_without_tensorflow(tmp_path):
    checkpoint = RELEASED / "format_2/planned.keras"
    run_without(["tensorflow", "keras"], "inspect", checkpoint, "--json", tmp_path / "facts.json")

    from rcnn_deploy.network.checkpoint import load_checkpoint

    network = load_checkpoint(checkpoint)
    assert json.loads((tmp_path / "facts.json").read_text()) == {
        "parameters": network.count_params(),
        "training_photos": len(network.training_photos),
        "spec": network.spec.model_dump(mode="json"),
    }
