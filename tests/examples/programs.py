"""The JavaScript and C++ examples, each as a function from a model and a photo to its JSON."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np

from rcnn_deploy import Detections
from rcnn_deploy.core.masks import RleMask
from tests.conftest import ROOT, lacking
from tests.examples.local_server import serving

# The worker is served with this before its code, so that a test can tell what the GPU did.
_COUNT_SHADER_RUNS = """
let shaderRuns = 0;
const encoder = globalThis.GPUComputePassEncoder?.prototype ?? {};
const dispatch = encoder.dispatchWorkgroups;
encoder.dispatchWorkgroups = function (...counts) {
  shaderRuns++;
  return dispatch.apply(this, counts);
};
const testChannel = new BroadcastChannel("shader runs");
testChannel.onmessage = () => testChannel.postMessage(shaderRuns);
"""
_ASK_FOR_SHADER_RUNS = """new Promise(resolve => {
  const channel = new BroadcastChannel("shader runs");
  channel.onmessage = ({ data }) => { channel.close(); resolve(data); };
  channel.postMessage(null);
})"""

# It gives up in time for `Browser`, since a large model takes minutes on software WebGPU.
_WAIT_FOR_STATUS = """new Promise(resolve => {
  const status = document.getElementById("status");
  if (!status.textContent.endsWith("…")) resolve();
  new MutationObserver(() => resolve()).observe(status, { childList: true });
  setTimeout(resolve, 30000);
})"""


class RefusedError(Exception):
    """What the example told its user, in place of a result."""


def npm_install(folder):
    if not shutil.which("npm"):
        lacking("needs Node.js and npm")
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
    install = ["npm", "install", "--ignore-scripts", "--prefer-offline", *quiet]
    subprocess.run(install, cwd=folder, check=True, timeout=600)


def copy_example(name, folder):
    """Without what somebody installed or built in it."""
    made = shutil.ignore_patterns("node_modules", "*.onnx", "build", "libraries")
    return shutil.copytree(ROOT / "examples" / name, folder / name, ignore=made)


def run_program(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode == 1:
        raise RefusedError(done.stderr)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


class _Site(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/worker.js":
            return super().do_GET()
        self.send_response(200)
        self.send_header("Content-Type", "text/javascript")
        self.end_headers()
        self.wfile.write(_COUNT_SHADER_RUNS.encode())
        self.wfile.write(Path(self.directory, "worker.js").read_bytes())


@contextmanager
def open_page(browser, folder, has_webgpu=False):
    with serving(partial(_Site, directory=folder)) as address:
        yield Page(browser, address, has_webgpu)


class Page:
    """The web example, used as a visitor uses it."""

    def __init__(self, browser, address, has_webgpu):
        self.browser, self.address, self.has_webgpu = browser, address, has_webgpu
        self._model = None

    def __call__(self, model, photo):
        if model != self._model:
            self.open()
            self.drop(model)
            self._model = model
        self.drop(photo)
        return self.saved_json()

    def open(self):
        self._model = None
        self.browser.open(self.address)
        self.settle()

    def drop(self, path):
        self.browser.run("document.getElementById('status').textContent = '…'")
        self.browser.drop_file(path, 100, 100)
        self.settle()

    def settle(self):
        """Wait for the page's work to end, which its status says by ending without an ellipsis."""
        while self.status.endswith("…"):
            self.browser.run(_WAIT_FOR_STATUS)
        if self.browser.run("document.querySelector('.failed') !== null"):
            raise RefusedError(self.status)

    @property
    def status(self):
        return self.browser.run("document.getElementById('status').textContent")

    def saved_json(self):
        return self.browser.run("fetch(document.getElementById('json').href).then(r => r.json())")

    def shader_runs(self):
        """How many times the open model has made WebGPU compute something."""
        return self.browser.run(_ASK_FOR_SHADER_RUNS)


def as_detections(report, class_names):
    rows = report["detections"]
    boxes, ids, rle = ([row[key] for row in rows] for key in ("xyxy", "class_id", "rle"))
    size = (report["height"], report["width"])
    found = Detections.from_labels(boxes, ids, class_names, size, rle)
    found.confidence = np.float32([row["confidence"] for row in rows])
    assert [row["class_name"] for row in rows] == found.class_name.tolist()
    return found


def visible_parts(found):
    """The objects as an instance map shows them: the higher score takes an overlap."""
    numbers = found.instance_map()
    masks = tuple(RleMask.from_mask(numbers == i + 1) for i in range(len(found)))
    return replace(found, instance_masks=masks)
