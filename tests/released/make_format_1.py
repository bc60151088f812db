"""How `format_1/` was made. It must only ever be run on the code of commit 8a35227:

git worktree add ../released 8a35227
PYTHONPATH=../released python tests/released/make_format_1.py
"""

import signal
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
from rcnn_deploy.cli.training import ProgressWatcher
from results import FORMAT_1, MODELS, PINS, detections, resumed, run_command

from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.network.checkpoint import save_checkpoint
from tests.networks import IMPORTED, SMALL, random_network

NARROW = {
    "class_names": CLASS_NAMES,
    "stem_width": 2,
    "pyramid_width": 8,
    "rpn_width": 8,
    "box_width": 8,
    "mask_width": 8,
    "max_detections": 5,
    "score_threshold": 0.2,
}
# Two epochs of three steps.
SETTINGS = """
epochs = 2
batch_size = 2
frozen_stages = 1
learning_rate = 1e-3
warmup = 0.4
mixed_precision = false
rpn_samples = 32
roi_samples = 12
mask_samples = 3
"""
STOP_AT_STEP = 2


def stop(_watcher, done, *_):
    if done == STOP_AT_STEP:
        signal.raise_signal(signal.SIGINT)


write_shapes(FORMAT_1 / "data", 7, seed=0, size=48)
for name, spec in {"ours": SMALL, "imported": IMPORTED}.items():
    checkpoint, exported = FORMAT_1 / f"{name}.keras", FORMAT_1 / f"{name}.onnx"
    network = random_network(spec.replace(**NARROW))
    save_checkpoint(network, checkpoint)
    # Random masks are all of one value until their logits are centred.
    middle = np.median(detections(checkpoint)["small/probabilities"])
    network.named_weights()["mask_head/logits/bias"].assign_sub([np.log(middle / (1 - middle))] * 3)
    save_checkpoint(network, checkpoint)
    assert run_command("export", checkpoint, "-o", exported, "--target", "cpu") == 0
for name, pin in PINS.items():
    if pin.parent == FORMAT_1:
        np.savez_compressed(pin, **detections(MODELS[name]))

with tempfile.TemporaryDirectory() as temporary:
    run, settings = Path(temporary, "run"), Path(temporary, "settings.toml")
    settings.write_text(SETTINGS)
    options = ["--out", run, "--settings", settings, "--from", FORMAT_1 / "ours.keras"]
    with patch.object(ProgressWatcher, "on_step", stop):
        assert run_command("train", FORMAT_1 / "data", *options) == 130
    (FORMAT_1 / "state.npz").write_bytes((run / "state.npz").read_bytes())
    np.savez_compressed(FORMAT_1 / "resumed.npz", **resumed(FORMAT_1, run))
