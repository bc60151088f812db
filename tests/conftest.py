import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from rcnn_deploy.cli.app import main
from tests.browser import Browser, find_chromium

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime themselves.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def lacking(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keep the tests' datasets out of the user's cache folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real photos and reference results, which is not part of the project."""
    folder = Path(os.environ.get("RCNN_DEPLOY_TEST_DATA", ROOT.parent / "shared")).resolve()
    if not (folder / "reference").is_dir():
        lacking(f"no test data at {folder}; set RCNN_DEPLOY_TEST_DATA")
    return folder


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """One tab of a headless Chromium."""
    if not (program := find_chromium()):
        lacking("no Chromium or Chrome on the PATH; on Debian: apt-get install chromium")
    with closing(Browser(program, tmp_path_factory.mktemp("browser"))) as tab:
        yield tab


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run `rcnn-deploy` in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def small_network():
    from tests.networks import SMALL, random_network

    return random_network(SMALL)


@pytest.fixture(scope="session")
def small_graph(small_network):
    """Converted but not rewritten. Rewrites work on a copy."""
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(small_network)


@pytest.fixture(scope="session")
def imported_network():
    from tests.networks import IMPORTED, random_network

    return random_network(IMPORTED)


@pytest.fixture(scope="session")
def imported_graph(imported_network):
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(imported_network)


@pytest.fixture(scope="session")
def varying_network():
    from tests.networks import VARYING, random_network

    return random_network(VARYING)


@pytest.fixture(scope="session")
def varying_graph(varying_network):
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(varying_network)


@pytest.fixture(scope="session")
def cascade_network():
    from tests.networks import CASCADE, random_network

    return random_network(CASCADE)


@pytest.fixture(scope="session")
def cascade_graph(cascade_network):
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(cascade_network)


@pytest.fixture(scope="session")
def outlines_network():
    from tests.networks import OUTLINES, random_network

    return random_network(OUTLINES)


@pytest.fixture(scope="session")
def outlines_graph(outlines_network):
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(outlines_network)


@pytest.fixture(scope="session")
def dinov2_network():
    from tests.networks import DINOV2, random_network

    return random_network(DINOV2)


@pytest.fixture(scope="session")
def dinov2_graph(dinov2_network):
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(dinov2_network)


@pytest.fixture(scope="session")
def swin_network():
    from tests.networks import SWIN, random_network

    return random_network(SWIN)


@pytest.fixture(scope="session")
def swin_graph(swin_network):
    from rcnn_deploy.exporting.tracing.convert import convert

    return convert(swin_network)


@pytest.fixture(scope="session")
def cuda_file(request, tmp_path_factory):
    """Gives one of the networks above, such as "small", for `--target cuda`."""
    # A conversion takes many seconds, so the workers of one run share the files.
    own = tmp_path_factory.getbasetemp()
    folder = own.parent if hasattr(request.config, "workerinput") else own

    def export(kind, precision="fp32"):
        from tests.networks import for_cuda

        path = folder / f"{kind}-{precision}.onnx"
        with FileLock(f"{path}.lock"):
            if not path.exists():
                network = request.getfixturevalue(f"{kind}_network")
                plain = request.getfixturevalue(f"{kind}_graph")
                path.write_bytes(for_cuda(plain, network.spec, precision))
        return path.read_bytes()

    return export


@pytest.fixture(scope="session")
def small_onnx(small_network, small_graph, tmp_path_factory):
    """The path of a real export, with small random weights that detect something in any image."""
    from rcnn_deploy.core.contract import ModelInfo
    from rcnn_deploy.exporting.graphs import checked_bytes, rewritten

    path = tmp_path_factory.mktemp("small") / "small.onnx"
    path.write_bytes(checked_bytes(rewritten(small_graph, ModelInfo(spec=small_network.spec))))
    return path
