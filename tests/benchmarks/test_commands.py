"""`benchmarks.speed.commands`, without its models."""

import pytest

from benchmarks.harness.environments import ROOT
from benchmarks.speed.command_cases import CASES, call, command
from benchmarks.speed.command_inputs import Inputs
from benchmarks.speed.commands import Cost, run_once, summarise
from rcnn_deploy.cli.options import COMMANDS
from rcnn_deploy.core.errors import SetupError


def test_every_command_that_ends_soon_has_a_case():
    timed = {case.texts[0] for case in CASES.values() if case.kind == "command"}
    assert COMMANDS.keys() - timed == {"demo", "serve", "tune"}


def test_every_input_can_be_made(tmp_path):
    needed = set().union(*(case.inputs for case in CASES.values()))
    assert needed == Inputs(tmp_path, ROOT).names


def test_a_case_runs_the_tree_that_it_is_given(tmp_path):
    (tmp_path / "rcnn_deploy").mkdir()
    (tmp_path / "rcnn_deploy/__init__.py").write_text("ballast = b'x' * (200 << 20)")
    (tmp_path / "rcnn_deploy/__main__.py").write_text("import sys; assert sys.argv[1:] == ['a b']")
    paths = {"spaced": "a b"}
    for case in (command("{spaced}"), call("assert {spaced} == 'a b'")):
        assert 200 < run_once(case, tmp_path, paths).peak_memory_mb < 260
    with pytest.raises(SetupError, match="status 1"):
        run_once(command("other"), tmp_path, paths)


def test_a_gain_is_the_median_of_the_ratios_within_rounds():
    costs = {"this": [1, 10, 2], "against": [3, 20, 8]}
    row = summarise({name: [Cost(s, 1, 1) for s in each] for name, each in costs.items()})
    assert (row["this"]["seconds"], row["gain"]["seconds"]) == (2, 3)
