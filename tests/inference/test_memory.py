"""`benchmarks/memory.py`, on a small model."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

from rcnn_deploy import save_image
from tests.inference.photos import photo

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "memory.py"


def test_the_check_tells_a_leak_from_a_warm_up():
    summarise = runpy.run_path(SCRIPT)["summarise"]
    assert summarise([min(300 + 5 * i, 500) for i in range(500)])["passed"]
    assert not summarise([300 + 0.1 * i for i in range(500)])["passed"]


def test_memory_levels_off_over_500_photos_of_mixed_sizes(small_onnx, tmp_path):
    save_image(tmp_path / "photo.png", photo(0))
    options = ["--only", "photos", "--longest-side", "400", "--json", tmp_path / "report.json"]
    subprocess.run([sys.executable, SCRIPT, small_onnx, tmp_path, *options], check=True)
    report = json.loads((tmp_path / "report.json").read_text())["photos"]
    assert report["pictures"] == 500
    assert report["objects"] > 0
