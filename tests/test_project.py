"""The README, the manual's links, the ready model and the packages."""

import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("[bm]*/*.md")]


def test_the_readme_example_runs(tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    shutil.copytree(ROOT / "models", tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example, names)
    assert set(names["found"].class_name) == {"circle", "rectangle", "triangle"}
    assert (tmp_path / "found.png").is_file()


def test_the_ready_model_is_small_and_finds_new_shapes(tmp_path):
    model = ROOT / "models/shapes.onnx"
    assert model.stat().st_size < 5_000_000
    write_shapes(tmp_path, 40, seed=99)
    predictor = Predictor(model, "cpu", score_threshold=LOW_SCORE_THRESHOLD)
    assert average_precision(load_dataset(tmp_path), predictor.stream(tmp_path)).mask_ap50 >= 0.9


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page_and_the_code_names_no_other():
    pages = {page.name for page in ROOT.glob("docs/*.md")}

    def named(file):
        return set(re.findall(r"docs/([\w-]+\.md)", file.read_text()))

    assert named(ROOT / "README.md") == pages
    for file in [*ROOT.glob("rcnn_deploy/**/*.py"), ROOT / "Dockerfile"]:
        assert named(file) <= pages, file


def test_the_wheel_and_the_sdist_carry_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-d", tmp_path], cwd=ROOT, check=True
    )
    wanted = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "rcnn_deploy").rglob("*")
        if path.is_file() and path.suffix != ".pyc"
    }
    assert {"rcnn_deploy/py.typed", "rcnn_deploy/training/presets/tiny.toml"} <= wanted
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        assert wanted <= set(wheel.namelist())
    with tarfile.open(*tmp_path.glob("*.tar.gz")) as sdist:
        assert wanted <= {name.partition("/")[2] for name in sdist.getnames()}
