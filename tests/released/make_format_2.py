"""How `format_2/` was made. It must only ever be run on the code of commit 32047cf:

git worktree add ../released 32047cf
PYTHONPATH=../released python tests/released/make_format_2.py

That release's run states have format 2. Its checkpoints and ONNX files have format 1, with more
settings than the first release knew.
"""

import contextlib
import shutil
import signal
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from results import FORMAT_2, MODELS, PHOTOS, PINS, detections, resumed, run_command
from safetensors.numpy import save_file

from benchmarks.frameworks.seeds import seeded_tensor
from rcnn_deploy.training import loop
from tests.checkpoints.test_timm_resnet import state_dict
from tests.checkpoints.variants import save_variant

# No preset, so the plan chooses the recipe: near boxes, graded scores, the anchors, and Muon, which
# takes only layers that are at least 32 wide.
SETTINGS = """
backbone_weights = "backbone.safetensors"
frozen_stages = 4
backbone_rate = 0.1
repeats = 2
epochs = 2
batch_size = 2
mixed_precision = false
rpn_samples = 32
roi_samples = 12
mask_samples = 3

[model]
block = "bottleneck"
stem_width = 4
short_side = 96
long_side = 128
pyramid_width = 8
rpn_width = 8
box_width = 32
mask_width = 8
mask_convs = 1
proposals = 30
pre_nms_proposals = 200
max_detections = 5
score_threshold = 0.05
"""
STOP_AT_STEP = 3
IMPORTS = {"torchvision": "torchvision/mask_v1", "detectron2": "detectron2/mask_r50"}
SMALLER = ["short_side=96", "long_side=160", "max_detections=5", "score_threshold=0.05"]


def stop(_title, done, *_, **__):
    if done == STOP_AT_STEP:
        signal.raise_signal(signal.SIGINT)


def export(name, checkpoint, target, *options):
    output = FORMAT_2 / f"{name}.onnx"
    assert run_command("export", checkpoint, "-o", output, "--target", target, *options) == 0


FORMAT_2.mkdir(exist_ok=True)
with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary):
    shapes = {key: values.shape for key, values in state_dict(bottleneck=True).items()}
    save_file({key: seeded_tensor(key, shapes[key]) for key in shapes}, "backbone.safetensors")
    Path("settings.toml").write_text(SETTINGS)
    with patch.object(loop, "count", stop):
        assert run_command("train", PHOTOS, "--out", "run", "--settings", "settings.toml") == 130
    shutil.copy("run/state.npz", FORMAT_2)
    np.savez_compressed(FORMAT_2 / "resumed.npz", **resumed(FORMAT_2, Path("run")))
    shutil.copy("run/last.keras", FORMAT_2 / "planned.keras")
    export("planned", FORMAT_2 / "planned.keras", "cpu")
    for name, variant in IMPORTS.items():
        checkpoint, config = save_variant(variant, Path())
        for target in ("cpu", "cuda"):
            options = ["--config", config, *(f"--set={setting}" for setting in SMALLER)]
            export(f"{name}-{target}", checkpoint, target, *options)
for name, pin in PINS.items():
    if pin.parent == FORMAT_2:
        np.savez_compressed(pin, **detections(MODELS[name]))
