import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest

from rcnn_deploy import save_image
from rcnn_deploy.jobs.predict import KINDS
from tests.cli import predictions
from tests.cli.predictions import lines
from tests.core.pictures.files import by_gdal
from tests.inference import toy_model
from tests.inference.footage import moving_square, write_clip
from tests.inference.toy_model import scene

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

HEAD_NODE = """
import sys, ray
context = ray.init(address="local", num_cpus=2, num_gpus=0, resources={"TPU": 0},
    include_dashboard=False, object_store_memory=200 * 1024**2, _node_ip_address="127.0.0.1")
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
"""


@pytest.fixture(scope="module")
def cluster():
    """A Ray on 127.0.0.1 that contacts nothing else: its address, and an environment to join it."""
    # Ray's sockets need a shorter path than pytest's folders have.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        # Without this file Ray asks cloud metadata addresses where it is, usage statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        environment = os.environ | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Stay on loopback, instead of finding this host's address by way of a DNS server's.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", HEAD_NODE], env=environment, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            started = psutil.Process(head.pid).children(recursive=True)
            yield address, environment
        for process in started:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def test_ray_writes_what_a_local_run_writes(cluster, cli, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(12):
        save_image(f"in/{index % 2}/{index // 2}.png", moving_square(index))
    Path("in/1/bad.jpg").write_bytes(b"junk")
    save_image("in/1/wide.png", scene(48, 200, (50, 6, 80, 30), (150, 6, 170, 30)))
    write_clip(Path("in/0/clip.mp4"), 140)
    options = ["--save", ",".join(KINDS), "--keep", "red", "--every", "2", "--tile", "64"]
    arguments = ["predict", str(toy), "in", *options]
    assert cli(*arguments, "--out", "local").status == 2
    address, environment = cluster
    command = [sys.executable, "-m", "rcnn_deploy", *arguments, "--out", "ray", "--ray", address]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 2, done.stderr
    assert "bad.jpg is damaged" in done.stderr and "1 of 15 inputs" in done.stderr

    def files(folder):
        paths = [path for path in Path(folder).rglob("*") if path.is_file()]
        return {path.relative_to(folder): path.read_bytes() for path in paths}

    assert len(files("local")) > 12 + 12 + 70
    assert files("ray") == files("local")


def test_a_cluster_that_is_not_there_is_reported_at_once(cli, toy, tmp_path):
    save_image(tmp_path / "a.png", moving_square(0))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        for address, cause in ((nowhere, "No Ray cluster answers"), ("head", "running cluster")):
            outcome = cli("predict", toy, tmp_path, "--out", tmp_path / "out", "--ray", address)
            assert outcome.status == 2
            assert cause in outcome.err
    assert not (tmp_path / "out").exists()


# Workers get this class by value, so they run it without importing the script.
FRAGILE_WORKERS = """
import os, signal, sys, time
from rcnn_deploy.cli.app import main
from rcnn_deploy.inference.runs import workers

class Fragile(workers.Worker):
    def load(self, *arguments):
        if os.path.exists(no_memory):
            os._exit(1)
        from rcnn_deploy.inference.runs import pipeline, workers

        workers.run_inputs = lambda *given: map(mishap, pipeline.run_inputs(*given))
        return super().load(*arguments)

def mishap(outcome):
    source = getattr(outcome, "source", "")
    if source.endswith("fatal.png"):
        with open(died, "a") as deaths:
            deaths.write("x")
        os._exit(1)
    if source.endswith("stop.png"):
        os.kill(driver, signal.SIGTERM)
        time.sleep(1)  # The worker then answers, and is told of the stop.
    if getattr(outcome, "frame", None) == 400:
        if source.endswith("dies-once.mp4") and not os.path.exists(died):
            open(died, "w").close()
            wait_for_lines()
            os._exit(1)
        if source.endswith("kills-driver.mp4"):
            wait_for_lines()
            os.kill(driver, signal.SIGKILL)
    return outcome

def wait_for_lines():
    for _ in range(1200):
        if os.path.exists(lines) and len(open(lines).readlines()) >= 100:
            return
        time.sleep(0.05)

died, no_memory, lines = map(os.path.abspath, ["died", "no-memory", "predictions/detections.jsonl"])
driver, workers.Worker, workers._LEAST_TASKS = os.getpid(), Fragile, 8
main(sys.argv[1:])
"""


def start_fragile(cluster, toy):
    address, environment = cluster
    arguments = ["predict", toy, "in", "--ray", address, "--threads", "2"]
    return subprocess.run(
        [sys.executable, "-c", FRAGILE_WORKERS, *arguments],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


def run_fragile(cluster, toy, names):
    """The finished process, and the names that have a result."""
    for name in names:
        save_image(f"in/{name}.png", moving_square(0))
    done = start_fragile(cluster, toy)
    assert "Deprecat" not in done.stderr
    assert not list(Path().rglob(".partial-*")), done.stderr
    return done, [Path(line["source"]).stem for line in lines()]


def test_a_fatal_input_is_left_out(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    others = [f"c{index:02}" for index in range(14)]
    done, found = run_fragile(cluster, toy, ["a", "b-fatal", *others])
    assert done.returncode == 2 and "b-fatal.png is left out" in done.stderr, done.stderr
    assert found == ["a", *others]
    assert Path("died").read_text() == "xxx"


def test_workers_that_cannot_load_the_model_end_the_run(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image("in/a.png", moving_square(0))
    Path("no-memory").touch()
    done = start_fragile(cluster, toy)
    assert done.returncode == 2 and "die while they load the model" in done.stderr, done.stderr


def test_a_signal_keeps_what_is_done(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first = ["a", "b", "c", "d", "e-stop"]
    done, found = run_fragile(cluster, toy, [*first, *(f"f{index:02}" for index in range(11))])
    assert done.returncode == 128 + signal.SIGTERM, done.stderr
    assert found == first


def test_a_video_goes_on_where_its_worker_died(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(Path("in/dies-once.mp4"), 450)
    done = start_fragile(cluster, toy)
    assert done.returncode == 0 and Path("died").exists(), done.stderr
    assert [line["frame"] for line in lines()] == list(range(450))


def test_a_kill_keeps_the_start_of_a_long_video(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(Path("in/kills-driver.mp4"), 450)
    assert start_fragile(cluster, toy).returncode == -signal.SIGKILL
    frames = [line["frame"] for line in lines()]
    assert len(frames) >= 100 and frames == list(range(len(frames)))


# Another program holds one of the two cores until the first video has begun. That video then waits
# for the second, which only a worker that starts later can take.
GROWING_POOL = """
import os, sys, time
import ray
from rcnn_deploy.cli.app import main
from rcnn_deploy.inference.runs import workers

class Waiting(workers.Worker):
    def begin(self, inputs):
        open(os.path.join(here, inputs[0].name), "w").close()
        wait_for("second")
        return super().begin(inputs)

def wait_for(name):
    for _ in range(2400):
        if os.path.exists(os.path.join(here, name)):
            return
        time.sleep(0.05)
    raise TimeoutError(name)

def hold_a_core():
    open(os.path.join(here, "held"), "w").close()
    wait_for("first")

def run(pool, stopped):
    pool._capacity, holding = 1, ray.remote(hold_a_core).remote()
    wait_for("held")
    yield from plain_run(pool, stopped)

here, plain_run = os.getcwd(), workers.Pool.run
workers.Worker, workers.Pool.run = Waiting, run
main(sys.argv[1:])
"""


def test_the_pool_grows_into_room_that_comes_later(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(Path("in/first.mp4"), 120)
    write_clip(Path("in/second.mp4"), 3)
    address, environment = cluster
    command = [sys.executable, "-c", GROWING_POOL, "predict", toy, "in", "--ray", address]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert [line["frame"] for line in lines()] == [*range(120), *range(3)]


# The workers' class comes from a module that only the driver can import.
UNINSTALLED_WORKERS = """
import sys
from rcnn_deploy.cli.app import main
from rcnn_deploy.inference.runs import workers

sys.modules["only_here"] = sys.modules[workers.__name__]
workers.Worker.__module__ = "only_here"
sys.modules["pandas"] = sys.modules["pyarrow"] = None  # The extra has neither.
main(sys.argv[1:])
"""


def test_a_node_without_the_package_is_named_as_the_cause(cluster, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_image("in/a.png", moving_square(0))
    address, environment = cluster
    command = [sys.executable, "-c", UNINSTALLED_WORKERS, "predict", toy, "in", "--ray", address]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 2 and "Every node needs this rcnn-deploy" in done.stderr, done.stderr


IDLE_DRIVER = """
import sys
from rcnn_deploy.cli.app import main
from rcnn_deploy.inference.predictor import Predictor

def refuse(*arguments):
    raise AssertionError("The driver ran a tile itself.")

Predictor._run_together = refuse
main(sys.argv[1:])
"""


def test_workers_share_one_pictures_tiles(cluster, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = toy_model.write("toy.onnx", brightness="percentiles")
    bands = np.full((150, 200, 5), 700, np.uint16)
    bands[20:50, 30:60, 4] = bands[100:120, 75:195, 4] = 1500
    bands[:, :10] = 0
    by_gdal("map.tif", bands, nodata=0, tiled=True)
    arguments = ["predict", model, "map.tif", "--tile", "64", "--channels", "5"]
    assert cli(*arguments, "--out", "local").status == 0
    address, environment = cluster
    command = [sys.executable, "-c", IDLE_DRIVER, *arguments, "--out", "ray", "--ray", address]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert len(lines("ray")[0]["detections"]) >= 2 and predictions.files(
        "ray"
    ) == predictions.files("local")
