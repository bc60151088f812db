"""`speed.compare --device cuda`: check a GPU's results, then time it beside torchvision."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.environments import HERE, python_for
from benchmarks.harness.processes import Worker
from benchmarks.harness.systems import CLASSES, SIDES, Files
from benchmarks.speed.gpu import bundle, checks
from rcnn_deploy import Predictor, save_image
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.timing import interleave, speedup
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, err, print_blocks
from rcnn_deploy.inference.predictor import GPU_BATCH
from rcnn_deploy.inference.runtime.devices import CPU, choose_device

# On a GPU, then in a rehearsal.
ROUNDS, STREAMED_FILES, MEMORY_PHOTOS = (5, 1), (160, 2), (2000, 8)
BATCH = (GPU_BATCH, 2)  # Captures of 8 photos would take more memory than many hosts have.
BASELINE = "torchvision fp16"
MODES = {"singly": "a decoded photo to masks", "stream": "a stream of JPEG files"}

# Each gives the seconds that every photo took: one by one, or as its share of a stream.
Job = Callable[[], list[float]]


def compare_on_gpu(arguments: argparse.Namespace) -> None:
    sizes = [arguments.size] if arguments.size else list(SIDES)
    folder = (arguments.bundle or arguments.prepare or arguments.work / "gpu").resolve()
    if not arguments.prepare and not choose_device(arguments.device).replays:
        raise InputError("This comparison takes --device cuda, cuda:N or cpu-replay.")
    if not arguments.bundle:
        bundle.prepare(folder, sizes, Files(arguments.work.resolve(), {}, {}))
    if arguments.prepare:
        print_blocks(
            f"Wrote {folder}. On the GPU's machine, give --device cuda --bundle with that folder."
        )
        return

    started, machine = time.monotonic(), Machine.describe()
    rehearsal = choose_device(arguments.device).provider == CPU
    output = (
        arguments.json or (arguments.work if rehearsal else HERE / "results") / "speed-gpu.json"
    )
    results: dict[str, dict[str, Any]] = {}
    for size in sizes:
        # Each step is shown and saved as it ends, so a run that is cut short keeps its figures.
        for so_far in _Comparison(arguments, folder, size).steps():
            results[size] = so_far
            method = {"device": arguments.device, "seconds": time.monotonic() - started}
            write_json(output, {"machine": asdict(machine), **method, "sizes": results})
            print_blocks(f"Saved in {output} after {method['seconds']:.0f} s.")
    print_blocks(f"{machine}" + "\nThis was a rehearsal: no time in it is a GPU's." * rehearsal)
    if not all(check["holds"] for result in results.values() for check in result["checks"]):
        raise CheckFailedError("A check failed; see above.")


class _Comparison:
    def __init__(self, arguments: argparse.Namespace, folder: Path, size: str) -> None:
        self.arguments, self.folder, self.size = arguments, folder, size
        self.title = "{}/{}".format(*SIDES[size])
        self.rehearsal = choose_device(arguments.device).provider == CPU
        self.photos = [p.pixels for p in bundle.read_photos(folder, size)[: arguments.photos]]
        err.print(f"Capturing at {self.title}…")
        self.predictors = {
            precision: Predictor(bundle.read_model(folder, size, precision), arguments.device)
            for precision in bundle.PRECISIONS
        }
        self.checks: list[tuple[str, checks.Check]] = []
        self.times: dict[str, dict[str, Any]] = {}

    def steps(self) -> Iterator[dict[str, Any]]:
        """All the results so far, after each step. The figures that matter most come first."""
        fp32, fp16 = self.predictors.values()
        keras = bundle.read_keras_results(self.folder, self.size)[: self.arguments.photos]
        yield self._checked([("fp32", check) for check in checks.parity(fp32, keras)])
        yield from self._time()
        last = []
        if self.size == "own":
            lost = checks.mask_ap_lost(fp32, fp16, self.folder / "val", self.arguments.photos)
            count = MEMORY_PHOTOS[self.rehearsal]
            level = checks.memory(fp16, self.arguments.device, self.photos[0], count)
            last += [("fp16", check) for check in (lost, *level)]
        for name, predictor in self.predictors.items():
            last += [(name, check) for check in checks.placement(predictor)]
        yield self._checked(last)

    def _results(self) -> dict[str, Any]:
        replayers = {name: p.session.replayer for name, p in self.predictors.items()}
        return {
            "checks": [{"file": n, **c._asdict(), "holds": c.holds} for n, c in self.checks],
            "runs": {name: replayer and replayer.outcomes for name, replayer in replayers.items()},
            **self.times,
        }

    def _checked(self, new: list[tuple[str, checks.Check]]) -> dict[str, Any]:
        self.checks += new
        rows = (
            [name, c.name, f"{c.value:.3g}", f"{c.limit:g}", "ok" if c.holds else "FAILS"]
            for name, c in new
        )
        print_blocks(
            Table(f"Checks at {self.title}", ["file", "check", "value", "limit", ""], rows)
        )
        return self._results()

    def _time(self) -> Iterator[dict[str, Any]]:
        work = self.arguments.work.resolve()
        archive = work / f"photos-{self.size}.npz"
        np.savez(archive, *self.photos)
        files = [work / "stream" / f"{index}.jpg" for index in range(len(self.photos))]
        for file, pixels in zip(files, self.photos, strict=True):
            save_image(file, pixels)
        files = [files[index % len(files)] for index in range(STREAMED_FILES[self.rehearsal])]
        batch = BATCH[self.rehearsal]
        objects = np.mean([len(self.predictors["fp32"](pixels)) for pixels in self.photos])
        settings = dict(zip(("short_side", "long_side"), SIDES[self.size], strict=True)) | {
            "photos": str(archive),
            "files": [str(file) for file in files],
            "batch": batch,
            "classes": CLASSES,
            "detections": max(round(objects), 1),
            "device": "cpu" if self.rehearsal else self.arguments.device,
        }
        given = dict(self.arguments.env)
        here = "torch" not in given and find_spec("torchvision")
        python = Path(sys.executable) if here else python_for("torch", given)
        with Worker(python, "benchmarks.workers.torch_gpu", work / "torch_gpu.log") as peer:
            details = self.times["torchvision"] = peer.ask("load", settings)
            # The validation photos differ in size, so they would not be batched.
            for mode in list(MODES)[: 1 if self.size == "own" else 2]:
                err.print(f"Timing {MODES[mode]}…")
                jobs: dict[str, Job] = {}
                for name, predictor in self.predictors.items():
                    job = partial(_singly, predictor, self.photos)
                    if mode == "stream":
                        predictor.warm_up([self.photos[0].shape[:2]], batch_size=batch)
                        job = partial(_stream, predictor, files, batch)
                    jobs[f"rcnn-deploy {name}"] = job
                jobs |= {name: partial(peer.ask, mode, name) for name in details["variants"]}
                self.times[mode] = _measure(jobs, self.arguments.rounds or ROUNDS[self.rehearsal])
                self._show(mode)
                yield self._results()

    def _show(self, mode: str) -> None:
        rows = (
            [name, f"{r['ms']:,.1f}", f"{1000 / r['ms']:,.1f}", f"{r['speed']:.2f}×"]
            for name, r in self.times[mode].items()
        )
        columns = ["system", "median ms", "images/s", "speed"]
        print_blocks(Table(f"At {self.title}: {MODES[mode]}", columns, rows))


def _measure(jobs: dict[str, Job], rounds: int) -> dict[str, Any]:
    """Each system times itself, which leaves out the pipe to torchvision's process."""
    seconds: dict[str, list[list[float]]] = {name: [] for name in jobs}
    recording = {name: lambda _, n=name: seconds[n].append(jobs[n]()) for name in jobs}
    interleave(recording, rounds, warmup=1)
    timed = {name: np.ravel(each[1:]) for name, each in seconds.items()}
    baseline = timed.get(BASELINE, timed["torchvision fp32"])  # A CPU runs no float16.
    return {
        name: {"ms": 1000 * float(np.median(each)), "speed": speedup(baseline, each)}
        for name, each in timed.items()
    }


def _singly(predictor: Predictor, photos: list[np.ndarray]) -> list[float]:
    seconds = []
    for pixels in photos:
        start = time.perf_counter()
        _ = predictor(pixels).mask
        seconds.append(time.perf_counter() - start)
    return seconds


def _stream(predictor: Predictor, files: list[Path], batch: int) -> list[float]:
    start = time.perf_counter()
    for found in predictor.stream(files, batch_size=batch):
        _ = found.mask
    return [(time.perf_counter() - start) / len(files)]
