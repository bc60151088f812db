"""`predict --ray`: the same pipeline over Ray Data, with one model in each worker."""

import base64
import logging
import math
import os
import pickle
import re
import signal
import socket
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError, RcnnDeployError, SetupError, require_extra
from rcnn_deploy.core.files.atomic import partial_folder
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runs.attempts import MOST_DEATHS, Attempts
from rcnn_deploy.inference.runs.inputs import Input
from rcnn_deploy.inference.runs.pipeline import Outcome, Settings, run_inputs
from rcnn_deploy.inference.runtime.devices import CPU, parse_device
from rcnn_deploy.inference.runtime.library import brief

_MOST_STILLS_A_TASK = 32
# Even a cluster of one worker gets this many tasks, since more may join it.
_LEAST_TASKS = 64
# Enough to find every fatal input of a task and of the one before it, and to lose some machines.
_MOST_RETRIES = 4 * MOST_DEATHS * _MOST_STILLS_A_TASK
# A task of stills fits in one block, at a picture, a mask and the objects for each.
_OUTCOMES_A_BLOCK = 3 * _MOST_STILLS_A_TASK
_CONNECT_SECONDS = _DISCONNECT_SECONDS = 5


class _Worker:
    """Ray runs a task again when its worker dies. It then goes one input at a time."""

    def __init__(
        self, model: Any, options: dict[str, Any], settings: Settings, attempts: Attempts
    ) -> None:
        self._model, self._options, self._settings = model, options, settings
        self._attempts = attempts
        self._predictor: Predictor | None = None

    def __call__(self, tasks: dict[str, Any]) -> Iterator[dict[str, Any]]:
        # An error travels as a value: raised, it would reach the user wrapped in a traceback.
        for task in tasks["task"]:
            number, inputs = _unpack(task)
            block: list[Outcome] = []
            try:
                for outcome in self._run(number, inputs):
                    if len(block) == _OUTCOMES_A_BLOCK:
                        yield {"outcomes": [_pack((block, None))]}
                        block = []
                    block.append(outcome)
                yield {"outcomes": [_pack((block, number))]}  # A task ends with its number.
            except RcnnDeployError as error:
                yield {"outcomes": [_pack((block, error))]}

    def _run(self, task: int, inputs: Sequence[Input]) -> Iterator[Outcome]:
        attempts = self._attempts
        if not attempts.folder.exists():
            raise SetupError(
                f"The Ray worker on {socket.gethostname()} can't see {self._settings.out}. Put the "
                "inputs and --out on a file system that every node mounts at the same path."
            )
        retry = attempts.begin(task)
        if attempts.is_stopped():
            return
        if retry > _MOST_RETRIES:  # Ray itself would go on for ever.
            raise SetupError("Ray's workers keep dying. Their logs on the cluster say why.")
        predictor = self._load(task)
        if not retry:
            yield from run_inputs(predictor, inputs, self._settings, attempts.is_stopped)
            return
        for index, item in enumerate(inputs):
            with attempts.attempt(f"{task}-{index}") as is_allowed:
                if is_allowed:
                    yield from run_inputs(predictor, [item], self._settings, attempts.is_stopped)
                else:
                    yield InputError(
                        f"{item.label} is left out: each Ray worker that took it died. "
                        "It may need more memory than a node has."
                    )

    def _load(self, task: int) -> Predictor:
        import ray

        if self._predictor is None:
            with self._attempts.attempt(f"{task}-model") as is_allowed:
                if not is_allowed:
                    raise SetupError(
                        "Ray's workers die while they load the model. Give them more memory, "
                        "or raise --threads so that fewer share a node."
                    )
                self._predictor = Predictor(ray.get(self._model), **self._options)
        return self._predictor


def run_on_ray(
    address: str,
    model: Path,
    options: dict[str, Any],
    inputs: Sequence[Input],
    settings: Settings,
    stop: threading.Event,
) -> Generator[Outcome, None, None]:
    """What `run_inputs` yields, computed on a running cluster. `settings.out` must be absolute.

    `address` is the head node's HOST:PORT, or "auto". `options` are `Predictor`'s keywords; each
    worker gets `threads` cores, or 1.
    """
    require_extra("ray", "--ray", "ray", "pyarrow", "pandas")
    if any(isinstance(item.source, int) for item in inputs):
        raise InputError("A camera can't be read over Ray. Leave out --ray.")
    device, threads = options["device"], options["threads"] or 1
    wanted = parse_device(device)
    if wanted and wanted.index:
        raise InputError("Ray gives each worker its GPU. Leave the number out of --device.")
    ray, cleanup = _connect(address), ExitStack()
    earlier_threads = set(threading.enumerate())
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
        workers = min(cores // threads, gpus if on_gpu else cores)
        unfinished = dict(enumerate(_split(inputs, workers)))
        tasks = [{"task": _pack(task)} for task in unfinished.items()]
        options = options | {"device": device if on_gpu else "cpu", "threads": threads}
        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks))
        dataset.context.execution_options.preserve_order = True
        dataset.context.enable_progress_bars = False
        # Or Ray holds a task's blocks until it ends, and a kill loses all of a long video's.
        dataset.context.target_max_block_size = 1
        attempts = cleanup.enter_context(_open_attempts(settings.out, stop))
        results = dataset.map_batches(
            _Worker,
            fn_constructor_args=(ray.put(model.read_bytes()), options, settings, attempts),
            batch_size=1,
            # From one worker, so that a busy cluster makes progress, to as many as it ever holds.
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=len(tasks)),
            num_cpus=threads,
            num_gpus=int(on_gpu),
        )
        last = None
        for row in results.iter_rows():
            block, ending = _unpack(row["outcomes"])
            yield from block
            if isinstance(ending, RcnnDeployError):
                raise ending
            if ending is None:
                continue
            del unfinished[ending]
            if attempts.is_stopped():
                last = attempts.last_begun() if last is None else last
                if ending >= last:  # Tasks that begin after the stop do nothing.
                    return
        # Ray drops the start of a retry's output if the first try had passed some on.
        for item in chain.from_iterable(unfinished.values()):
            yield InputError(f"{item.label} is not finished: its Ray worker died part of the way.")
    except ray.exceptions.RayError as error:
        raise SetupError(
            f"Ray failed: {brief(error)}. Every node needs this rcnn-deploy, with a runtime."
        ) from error
    finally:
        _await_daemons(set(threading.enumerate()) - earlier_threads)
        ray.shutdown()
        cleanup.close()


@contextmanager
def _open_attempts(out: Path, stop: threading.Event) -> Iterator[Attempts]:
    """A thread passes `stop` on to the workers, since the caller's is waiting for their results."""
    over = threading.Event()

    def relay() -> None:
        while not over.wait(0.1):
            if stop.is_set():
                return attempts.stop()

    with partial_folder(out) as folder:
        attempts = Attempts(folder)
        thread = threading.Thread(target=relay)
        thread.start()
        try:
            yield attempts
        finally:
            over.set()
            thread.join()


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

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise SetupError(f"Can't join Ray at {address}: {brief(error)}. {advice}") from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # Ray puts its own in, which exits.
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    return ray


def _await_daemons(threads: set[threading.Thread]) -> None:
    """Ray Data leaves its threads running, and Ray ends the process if one calls it too late."""
    deadline = time.monotonic() + _DISCONNECT_SECONDS
    for thread in threads:
        if thread.daemon and not isinstance(thread, threading._DummyThread) and thread.is_alive():
            thread.join(max(deadline - time.monotonic(), 0))


def _split(inputs: Sequence[Input], workers: int) -> Iterator[list[Input]]:
    """Runs of stills, short enough to keep every worker busy; a video is a task of its own."""
    length = min(math.ceil(len(inputs) / max(4 * workers, _LEAST_TASKS)), _MOST_STILLS_A_TASK)
    task: list[Input] = []
    for item in inputs:
        if task and (len(task) == length or not (item.is_still and task[-1].is_still)):
            yield task
            task = []
        task.append(item)
    yield task


def _pack(value: Any) -> str:
    """As text, which passes unchanged between Ray Data's Arrow and NumPy forms."""
    return base64.b64encode(pickle.dumps(value)).decode()


def _unpack(text: str) -> Any:
    return pickle.loads(base64.b64decode(text))
