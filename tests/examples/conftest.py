import os
import shutil
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.browser import Browser, find_chromium
from tests.conftest import ROOT
from tests.examples.programs import copy_example, npm_install, open_page, run_program

_SOFTWARE_WEBGPU = (
    "--enable-unsafe-webgpu",
    "--use-webgpu-adapter=swiftshader",
    "--enable-unsafe-swiftshader",
)


def pytest_runtest_setup(item):
    if item.get_closest_marker("runtimes") and "RCNN_DEPLOY_RUNTIMES" not in os.environ:
        pytest.skip("`make test-runtimes` prepares and runs this")


@pytest.fixture(scope="session")
def javascript(tmp_path_factory):
    """A copy of both examples, since Node's imports the page's code."""
    folder = tmp_path_factory.mktemp("examples")
    for name in ("node", "web"):
        copy_example(name, folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def node(javascript):
    npm_install(javascript / "node")
    return partial(run_program, "node", javascript / "node/predict.js")


@pytest.fixture(scope="session")
def site(javascript):
    npm_install(javascript / "web")
    return javascript / "web"


@pytest.fixture(scope="module")
def wasm(browser, site):
    """The page, in a browser that has no WebGPU."""
    with open_page(browser, site) as page:
        yield page


@pytest.fixture(scope="session")
def prepared():
    """The folder of the C++ libraries and the trained models."""
    return Path(os.environ["RCNN_DEPLOY_RUNTIMES"]).resolve()


@pytest.fixture(scope="module")
def webgpu(site, tmp_path_factory):
    """The page, in a browser whose WebGPU runs on the CPU."""
    browser = Browser(find_chromium(), tmp_path_factory.mktemp("webgpu"), *_SOFTWARE_WEBGPU)
    with closing(browser), open_page(browser, site, has_webgpu=True) as page:
        yield page


@pytest.fixture(scope="session")
def cpp(prepared, tmp_path_factory):
    build = tmp_path_factory.mktemp("cpp")
    libraries = f"-DCMAKE_PREFIX_PATH={prepared / 'libraries'}"
    subprocess.run(["cmake", "-S", ROOT / "examples/cpp", "-B", build, libraries], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return partial(run_program, build / "predict")


@pytest.fixture
def example(request):
    """One of the above, by the name that the test gives."""
    return request.getfixturevalue(request.param)
