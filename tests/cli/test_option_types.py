"""What the shell's words are when they reach a job."""

import inspect
import json
from typing import get_args

import pytest

import rcnn_deploy
from rcnn_deploy.cli.options import COMMANDS, for_typer
from tests.checkpoints.variants import save_variant

# Each may be a path, but may also be a name or a list of names.
WORDS = {"checkpoint", "classes", "config", "against", "from_", "teacher"}


@pytest.mark.parametrize("command", COMMANDS)
def test_what_may_be_a_name_stays_text(command):
    for keyword in inspect.signature(getattr(rcnn_deploy, command)).parameters.values():
        if keyword.name in WORDS:
            assert get_args(for_typer(command, keyword).annotation)[0] is str, keyword.name


def test_class_names_arrive_as_they_were_typed(cli, tmp_path):
    checkpoint, config = save_variant("torchvision/resnet18", tmp_path)
    options = ["--config", config, "--classes", "cat,dog,owl", "--json", tmp_path / "facts.json"]
    assert cli("inspect", checkpoint, *options).status == 0
    facts = json.loads((tmp_path / "facts.json").read_text())
    assert facts["spec"]["class_names"] == ["cat", "dog", "owl"]
