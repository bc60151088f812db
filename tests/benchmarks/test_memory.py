"""`benchmarks.memory.predicting`, on a small model."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.memory.predicting import summarise
from rcnn_deploy import save_image
from tests.inference.photos import photo

ROOT = Path(__file__).parents[2]


def test_the_check_tells_a_leak_from_a_warm_up():
    assert summarise([min(300 + 5 * i, 500) for i in range(500)])["passed"]
    assert not summarise([300 + 0.1 * i for i in range(500)])["passed"]


def test_memory_levels_off_over_500_photos_of_mixed_sizes(small_onnx, tmp_path):
    save_image(tmp_path / "photo.png", photo(0))
    options = ["--only", "photos", "--longest-side", "400", "--json", tmp_path / "report.json"]
    command = [sys.executable, "-m", "benchmarks.memory.predicting", small_onnx, tmp_path]
    subprocess.run([*command, *options], cwd=ROOT, check=True)
    report = json.loads((tmp_path / "report.json").read_text())["photos"]
    assert report["pictures"] == 500
    assert report["objects"] > 0
