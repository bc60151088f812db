"""What must hold on a GPU before its times mean anything, and whether its memory stays level."""

from __future__ import annotations

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.memory.predicting import MOST_GROWTH, resident_mb
from rcnn_deploy import Predictor
from rcnn_deploy.core import contract
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from rcnn_deploy.exporting.proof.parity_report import CHECKS
from rcnn_deploy.inference.runtime.devices import parse_device

MOST_AP_LOST = 0.5


class Check(NamedTuple):
    name: str
    value: float
    limit: float

    @property
    def holds(self) -> bool:
        return self.value <= self.limit


def parity(predictor: Predictor, keras: Sequence[Mapping[str, np.ndarray]]) -> list[Check]:
    """`verify`'s end-to-end limits, against results that Keras computed elsewhere."""
    errors = dict.fromkeys(("unmatched", contract.BOXES, contract.SCORES, contract.MASKS), 0.0)
    for expected in keras:
        got = predictor.session.run(expected[contract.IMAGES])
        wanted, found = (int(each[contract.NUM_DETECTIONS][0]) for each in (expected, got))
        if wanted != found or not wanted:
            errors["unmatched"] += max(abs(wanted - found), 1)
            continue
        boxes = expected[contract.BOXES][0, :wanted, None] - got[contract.BOXES][0, :found]
        order = np.abs(boxes).max(-1).argmin(1)  # Near-equal scores may swap places.
        classes = expected[contract.CLASS_IDS][0, :wanted] != got[contract.CLASS_IDS][0, order]
        errors["unmatched"] += int(classes.sum())
        for name in (contract.BOXES, contract.SCORES, contract.MASKS):
            difference = np.abs(expected[name][0, :wanted] - got[name][0, order]).max()
            errors[name] = float(np.maximum(errors[name], difference))
    return [
        Check(f"against Keras: {CHECKS[name].quantity}", error, CHECKS[name].tolerance)
        for name, error in errors.items()
    ]


def placement(predictor: Predictor) -> list[Check]:
    """Call it after the runs. onnxruntime refuses to capture a graph with work on the CPU."""
    session = predictor.session
    outcomes = session.replayer.outcomes if session.replayer else {"uncaptured": 1}
    return [
        Check("nodes of the plain graph on the CPU", len(session.cpu_nodes()), 0),
        Check("runs that had no capture", outcomes["uncaptured"], 0),
    ]


def mask_ap_lost(fp32: Predictor, fp16: Predictor, val: Path, most: int | None) -> Check:
    data = load_dataset(val)
    data = data if most is None else data.split(min(most / len(data), 0.99), seed=0)[1]
    exact, rough = (
        average_precision(
            data,
            (each(sample.path, score_threshold=LOW_SCORE_THRESHOLD) for sample in data.samples),
        ).mask_ap
        for each in (fp32, fp16)
    )
    return Check(f"mask AP lost, from {100 * exact:.1f}", 100 * (exact - rough), MOST_AP_LOST)


def memory(predictor: Predictor, device: str, pixels: np.ndarray, count: int) -> list[Check]:
    """Growth from the first half to the last quarter of `count` photos of mixed sizes."""
    large = np.tile(pixels, (2000 // pixels.shape[0] + 1, 2000 // pixels.shape[1] + 1, 1))
    sizes = np.random.default_rng(0).integers(200, 2000, (count, 2))
    quarters = []
    for part in np.array_split(sizes, 4):
        host = [resident_mb() for _ in predictor.stream(large[:h, :w] for h, w in part)]
        quarters.append((max(host), _card_mb(device) if predictor.session.on_gpu else 0))
    return [
        Check(
            f"{place} memory's growth over {count:,} photos, to {peaks[3]:,.0f} MB",
            peaks[3] / max(peaks[:2]),
            MOST_GROWTH,
        )
        for place, peaks in zip(("host", "card"), zip(*quarters, strict=True), strict=True)
        if peaks[0]
    ]


def _card_mb(device: str) -> float:
    """Every process's, so the card should be otherwise idle."""
    query = ["--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    command = ["nvidia-smi", f"--id={parse_device(device).index}", *query]
    return float(subprocess.run(command, capture_output=True, check=True).stdout) * 2**20 / 1e6
