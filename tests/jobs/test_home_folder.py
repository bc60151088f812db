"""`~` stands for the home folder in every path, though no shell has expanded it."""

import inspect
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import rcnn_deploy
from rcnn_deploy.cli.options import COMMANDS
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.jobs.calling import Classes, job
from tests.inference import toy_model


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    write_shapes(home / "data", 2, seed=0)
    toy_model.write(home / "m.onnx", class_names=CLASS_NAMES)
    monkeypatch.setenv("HOME", str(home))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return home


def takes_a_path(kind):
    return kind is Path or any(map(takes_a_path, get_args(kind)))


@pytest.mark.parametrize("name", [*COMMANDS, "load_dataset"])
@pytest.mark.parametrize("form", [str, Path])
def test_every_path_of_every_job(home, name, form):
    parameters = inspect.signature(getattr(rcnn_deploy, name)).parameters.values()
    kinds = [each.annotation for each in parameters if takes_a_path(each.annotation)]
    assert kinds
    for kind in kinds:

        def given(value: kind):
            return value

        assert str(job(given)(form("~/a b"))) == str(home / "a b")


def test_class_names_and_other_names_with_a_tilde_stay_as_they_are():
    def given(value: Classes):
        return value

    for value in (["~", "~/2"], "~5mm,~10mm", "~lock.txt", "a/~/b"):
        assert job(given)(value) == value


def test_lists_globs_and_outputs(home):
    sources = ["~/data/*1.png", Path("~/data/shapes_00002.png")]
    done = rcnn_deploy.predict("~/m.onnx", sources, out="~/results", save="csv")
    assert (done.pictures, done.out) == (2, home / "results") and not any(Path().iterdir())


def test_an_option_that_the_shell_leaves_alone(cli, home):
    Path("~/out").mkdir(parents=True)  # Even where a slip has made such a folder before.
    assert cli("predict", "~/m.onnx", "~/data", "--out=~/out", "--save=csv").status == 0
    assert (home / "out/objects.csv").exists() and not any(Path("~/out").iterdir())


@pytest.mark.parametrize("form", [str, Path])
def test_images(home, form):
    photo = form("~/data/shapes_00001.png")
    found = rcnn_deploy.Predictor(home / "m.onnx")(photo)
    rcnn_deploy.save_image(form("~/drawn.png"), drawn := rcnn_deploy.draw(photo, found))
    assert np.array_equal(rcnn_deploy.load_image(home / "drawn.png"), drawn) and not any(
        Path().iterdir()
    )


def test_a_photo_found_in_a_folder_called_tilde_is_that_photo(home):
    Path("~").mkdir()
    (home / "data/shapes_00001.png").rename("~/a.png")
    assert rcnn_deploy.predict("~/m.onnx", ".", out="~/out", save="csv").pictures == 1
