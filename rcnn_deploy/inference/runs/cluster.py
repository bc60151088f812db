"""`predict --ray`: joining a Ray cluster, and choosing what each of its workers gets."""

import logging
import os
import re
import signal
import socket
import threading
from collections.abc import Generator, Sequence
from itertools import groupby
from typing import Any

from rcnn_deploy.core.errors import InputError, SetupError, require_extra
from rcnn_deploy.core.files.atomic import partial_folder
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runs.inputs import Input
from rcnn_deploy.inference.runs.pipeline import run_inputs
from rcnn_deploy.inference.runs.saving import Outcome, Settings
from rcnn_deploy.inference.runtime.devices import CPU, parse_device
from rcnn_deploy.inference.runtime.library import brief

_CONNECT_SECONDS = 5


def run_on_ray(
    address: str,
    predictor: Predictor,
    options: dict[str, Any],
    inputs: Sequence[Input],
    settings: Settings,
    stop: threading.Event,
) -> Generator[Outcome, None, None]:
    """What `run_inputs` yields, computed on a running cluster. `settings.out` must be absolute.

    `address` is the head node's HOST:PORT, or "auto". `options` are `Predictor`'s keywords; each
    worker gets `threads` cores, or 1. `predictor` joins the tiles of a picture that they share.
    """
    require_extra("ray", "--ray", "ray")
    if any(isinstance(item.source, int) for item in inputs):
        raise InputError("A camera can't be read over Ray. Leave out --ray.")
    device, threads = options["device"], options["threads"] or 1
    wanted = parse_device(device)
    if wanted and wanted.index:
        raise InputError("Ray gives each worker its GPU. Leave the number out of --device.")
    ray = _connect(address)
    from rcnn_deploy.inference.runs.shared_tiles import SharedTiles
    from rcnn_deploy.inference.runs.workers import Pool, Worker

    try:
        resources = ray.cluster_resources()
        gpus, cores = int(resources.get("GPU", 0)), int(resources.get("CPU", 0))
        on_gpu = wanted.provider != CPU if wanted else gpus > 0
        if on_gpu and not gpus:
            raise SetupError(f"The Ray cluster has no GPU for --device {device}.")
        largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
        if threads > largest:
            raise InputError(
                f"A worker needs {threads} cores, but no Ray node has over {largest:.0f}. "
                "Lower --threads."
            )
        capacity = min(cores // threads, gpus if on_gpu else cores)
        options = options | {"device": device if on_gpu else "cpu", "threads": threads}
        needs = {"num_cpus": threads, "num_gpus": int(on_gpu)}
        actor = ray.remote(**needs)(Worker)
        content = ray.put(predictor.session.content())
        with partial_folder(settings.out) as marker:

            def start() -> tuple[Any, Any]:
                worker = actor.remote()
                return worker, worker.load.remote(content, options, settings, marker)

            def is_shared(item: Input) -> bool:
                """Whether it has tiles, and would keep one worker busy while the others idle."""
                has_tiles = item.tiff_size and predictor.tiler.side(*item.tiff_size)
                is_wanted = item.is_large or len(inputs) < capacity
                return bool(has_tiles) and item.is_still and is_wanted

            predictor.look_elsewhere = SharedTiles(content, options, needs, capacity, stop.is_set)
            for shared, group in groupby(inputs, is_shared):
                if shared:
                    yield from run_inputs(predictor, list(group), settings, stop.is_set)
                else:
                    yield from Pool(start, capacity, list(group)).run(stop.is_set)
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

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise SetupError(f"Can't join Ray at {address}: {brief(error)}. {advice}") from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # Ray puts its own in, which exits.
    return ray
