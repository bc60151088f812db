"""`predict --ray`: the same pipeline over Ray Data, with one model in each worker."""

from __future__ import annotations

import base64
import logging
import math
import os
import pickle
import re
import socket
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError, RcnnDeployError, SetupError, require_extra
from rcnn_deploy.inference.devices import CPU, parse_device
from rcnn_deploy.inference.jobs import MARKER, Job
from rcnn_deploy.inference.pipeline import Outcome, Settings, run_jobs
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runtime import brief
from rcnn_deploy.inference.session import Session

_MOST_STILLS_A_TASK = 32
_OUTCOMES_A_BLOCK = 64
_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Fleet:
    """Where and how the workers run."""

    address: str  # HOST:PORT of the head node, or "auto"
    device: str = "auto"
    threads: int | None = None  # cores for each worker; 1 by default


class _Worker:
    def __init__(self, model: Any, options: dict[str, Any], settings: Settings) -> None:
        self._model, self._options, self._settings = model, options, settings
        self._predictor: Predictor | None = None

    def __call__(self, tasks: dict[str, Any]) -> Iterator[dict[str, Any]]:
        # An error travels as a value: raised, it would reach the user wrapped in a traceback.
        try:
            for task in tasks["jobs"]:
                outcomes = run_jobs(self._load(), _unpack(task), self._settings)
                while block := list(islice(outcomes, _OUTCOMES_A_BLOCK)):
                    yield {"outcomes": [_pack(block)]}
        except RcnnDeployError as error:
            yield {"outcomes": [_pack(error)]}

    def _load(self) -> Predictor:
        import ray

        if self._predictor is None:
            out = self._settings.out
            if not all((out / name / MARKER).exists() for name in self._settings.folders):
                raise SetupError(
                    f"The Ray worker on {socket.gethostname()} can't see {out}. Put the inputs "
                    "and --out on a file system that every node mounts at the same path."
                )
            self._predictor = Predictor(ray.get(self._model), **self._options)
        return self._predictor


def run_on_ray(
    fleet: Fleet,
    model: Path,
    score_threshold: float | None,
    jobs: Sequence[Job],
    settings: Settings,
) -> Generator[Outcome, None, None]:
    """What `run_jobs` yields, computed on a running cluster. `settings.out` must be absolute."""
    require_extra("ray", "--ray", "ray", "pyarrow", "pandas")
    if any(isinstance(job.source, int) for job in jobs):
        raise InputError("A camera can't be read over Ray. Leave out --ray.")
    wanted = parse_device(fleet.device)
    if wanted and wanted.index:
        raise InputError("Ray gives each worker its GPU. Leave the number out of --device.")
    Session(model, "cpu", fleet.threads)  # Refuses a bad file before any worker starts.
    ray = _connect(fleet.address)
    try:
        resources = ray.cluster_resources()
        gpus, cores = int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
        on_gpu = wanted.provider != CPU if wanted else gpus > 0
        if on_gpu and not gpus:
            raise SetupError(f"The Ray cluster has no GPU for --device {fleet.device}.")
        threads = fleet.threads or 1
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if threads > largest:
            raise InputError(
                f"A worker needs {threads} cores, but no Ray node has over {largest:.0f}. "
                "Lower --threads."
            )
        workers = min(cores // threads, gpus if on_gpu else cores)
        tasks = [{"jobs": _pack(task)} for task in _split(jobs, workers)]
        options = {
            "device": fleet.device if on_gpu else "cpu",
            "threads": threads,
            "score_threshold": score_threshold,
        }
        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        results = dataset.map_batches(
            _Worker,
            fn_constructor_args=(ray.put(model.read_bytes()), options, settings),
            batch_size=1,
            # From one worker up, so that a busy cluster still makes progress.
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=min(workers, len(tasks))),
            num_cpus=threads,
            num_gpus=int(on_gpu),
        )
        for row in results.iter_rows():
            block = _unpack(row["outcomes"])
            if isinstance(block, RcnnDeployError):
                raise block
            yield from block
    except ray.exceptions.RayError as error:
        raise SetupError(
            f"Ray failed: {brief(error)}. Every node needs this rcnn-deploy, with a runtime."
        ) from error
    finally:
        ray.shutdown()


def _connect(address: str) -> Any:
    advice = "Start one with `ray start --head`, and give its HOST:PORT or auto."
    if address != "auto":
        match = re.fullmatch(r"\[?([^/\[\]]+?)\]?:([0-9]{1,5})", address)
        if match is None or int(match[2]) > 0xFFFF:
            raise InputError(f"--ray takes a running cluster's address, not {address!r}. {advice}")
        try:  # Ray itself would keep trying for many minutes.
            socket.create_connection((match[1], int(match[2])), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            raise SetupError(f"No Ray cluster answers at {address} ({error}). {advice}") from None
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray
    import ray.data

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise SetupError(f"Can't join Ray at {address}: {brief(error)}. {advice}") from error
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    return ray


def _split(jobs: Sequence[Job], workers: int) -> Iterator[list[Job]]:
    """Runs of stills, short enough to keep every worker busy; a video is a task of its own."""
    length = min(math.ceil(len(jobs) / (4 * workers)), _MOST_STILLS_A_TASK)
    task: list[Job] = []
    for job in jobs:
        if task and (len(task) == length or not (job.is_still and task[-1].is_still)):
            yield task
            task = []
        task.append(job)
    yield task


def _pack(value: Any) -> str:
    """As text, which passes unchanged between Ray Data's Arrow and NumPy forms."""
    return base64.b64encode(pickle.dumps(value)).decode()


def _unpack(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))
