"""Check `serve` against `Predictor.stream`, and at ten times its capacity.

    python -m benchmarks.speed.serve MODEL.onnx PHOTOS [--seconds 5] [--rounds 4] [--json FILE]

The service is a process of its own, and the clients share its cores. Each round times `stream`
alone, `stream` with `to_dict`, which gives the service's results, and the service, in turning
order. The exit status is 1 if a check fails.
"""

from __future__ import annotations

import argparse
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

import psutil

from rcnn_deploy import Predictor
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.folders import find_images

CLIENTS = 16
OVERLOAD, OVERLOAD_CLIENTS = 10, 320
LEAST_SHARE, MOST_GROWTH = 0.9, 1.05


@contextmanager
def service(model: Path, device: str, threads: int | None) -> Iterator[tuple[int, psutil.Process]]:
    program = [sys.executable, "-c", "from rcnn_deploy.cli.app import main; main()"]
    command = [*program, "serve", str(model), "--port", "0", "--device", device]
    command += ["--threads", str(threads)] if threads else []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            ready = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())
            if not ready:
                sys.exit("The service did not start.")
            yield int(ready[1]), psutil.Process(process.pid)
        finally:
            process.terminate()
            process.communicate()


def post(connection: HTTPConnection, photo: bytes) -> tuple[int, bytes]:
    connection.request("POST", "/predict", photo)
    response = connection.getresponse()
    return response.status, response.read()


def from_clients(port: int, photos: list[bytes]) -> list[bytes]:
    """Each client keeps its connection, and takes the next photo when it has its answer."""
    answers, numbers = [b""] * len(photos), iter(range(len(photos)))

    def client(_: int) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            for number in numbers:
                answers[number] = post(connection, photos[number])[1]

    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(client, range(CLIENTS)))
    return answers


def timed(run: Callable[[], list[Any]]) -> tuple[float, list[Any]]:
    start = time.perf_counter()
    results = run()
    return len(results) / (time.perf_counter() - start), results


def throughput(
    predictor: Predictor, port: int, photos: list[bytes], expected: list[Any], rounds: int
) -> dict[str, Any]:
    ways: dict[str, Callable[[], list[Any]]] = {
        "stream": lambda: [len(found) for found in predictor.stream(photos)],
        "stream with to_dict": lambda: [found.to_dict() for found in predictor.stream(photos)],
        "serve": lambda: from_clients(port, photos),
    }
    rates: dict[str, list[float]] = {name: [] for name in ways}
    same = True
    for number in range(rounds):
        for name in list(ways)[:: -1 if number % 2 else 1]:
            rate, results = timed(ways[name])
            rates[name].append(round(rate, 2))
            if name == "serve":
                same &= all(json.loads(a) == b for a, b in zip(results, itertools.cycle(expected)))
    shares = {
        name: statistics.median(a / b for a, b in zip(rates["serve"], rates[name], strict=True))
        for name in ("stream", "stream with to_dict")
    }
    return {
        "pictures_a_round": len(photos),
        "pictures_a_second": rates,
        "share_of": {name: round(share, 3) for name, share in shares.items()},
        "same_results": same,
        "passed": same and shares["stream with to_dict"] >= LEAST_SHARE,
    }


def overload(
    port: int,
    process: psutil.Process,
    cases: list[tuple[bytes, Any]],
    capacity: float,
    seconds: float,
) -> dict[str, Any]:
    """Requests go out by the clock, each on a new connection, whatever became of the others."""
    start, numbers = time.perf_counter(), itertools.count()

    def client(_: int) -> Counter[str]:
        outcomes: Counter[str] = Counter()
        for number in numbers:
            due, now = number / (OVERLOAD * capacity), time.perf_counter() - start
            if max(due, now) > seconds:
                break
            time.sleep(max(due - now, 0))
            photo, expected = cases[number % len(cases)]
            try:
                with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
                    status, answer = post(connection, photo)
                is_wrong = status == 200 and json.loads(answer) != expected
                outcomes["wrong result" if is_wrong else str(status)] += 1
            except (OSError, HTTPException) as error:
                outcomes[type(error).__name__] += 1
        return outcomes

    def watch_memory() -> list[int]:
        peaks = [0, 0, 0, 0]
        while (quarter := int(4 * (time.perf_counter() - start) / seconds)) < 4:
            peaks[quarter] = max(peaks[quarter], round(process.memory_info().rss / 1e6))
            time.sleep(0.05)
        return peaks

    with ThreadPoolExecutor(OVERLOAD_CLIENTS + 1) as threads:
        watched = threads.submit(watch_memory)
        outcomes = sum(threads.map(client, range(OVERLOAD_CLIENTS)), Counter())
    peaks = watched.result()
    return {
        "times_capacity": round(outcomes.total() / seconds / capacity, 1),
        "answers": dict(outcomes),
        "peak_megabytes_by_quarter": peaks,
        "passed": set(outcomes) == {"200", "503"} and peaks[3] <= MOST_GROWTH * max(peaks[:2]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a folder; its first 16 photos are used")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seconds", type=float, default=5, help="for each timing, about")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--json", type=Path)
    given = parser.parse_args()

    photos = [path.read_bytes() for path in find_images(given.photos)[:CLIENTS]]
    predictor = Predictor(given.model, given.device, given.threads)
    with service(given.model, given.device, given.threads) as (port, process):
        expected = [found.to_dict() for found in predictor.stream(photos)]
        rate, _ = timed(lambda: from_clients(port, photos))
        repeats = max(round(rate * given.seconds / len(photos)), 1)
        steady = throughput(predictor, port, photos * repeats, expected, given.rounds)
        capacity = statistics.median(steady["pictures_a_second"]["serve"])
        cases = list(zip(photos, expected, strict=True))
        flooded = overload(port, process, cases, capacity, 4 * given.seconds)
    report = {"model": given.model.name, "throughput": steady, "overload": flooded}
    print(json.dumps(report, indent=2))
    if given.json:
        write_json(given.json, report)
    sys.exit(not (steady["passed"] and flooded["passed"]))


if __name__ == "__main__":
    main()
