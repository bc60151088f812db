"""Someone who uses the service's page, in a real browser."""

import base64
import json

import numpy as np

from tests.inference import toy_model
from tests.serving.clients import encoded

NAMES = ("<b>x</b>", "green", "=1+1 <img src=x>")
# Red scores 1 and blue 0.8. Their boxes overlap, and their masks are the ellipses inside them.
SCENE = toy_model.scene(96, 160, red=(8, 0, 88, 96), blue=(70, 20, 150, 60))
_ALPHA = """(() => {
  const canvas = document.getElementById("masks");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return [canvas.height, btoa(data.filter((_, i) => i % 4 == 3)
    .reduce((text, value) => text + String.fromCharCode(value), ""))];
})()"""
# Keeps the boxes and the labels that were last drawn over the picture.
_WATCH_MARKS = """
const pen = document.getElementById("marks").getContext("2d");
const drawn = (window.drawn = { strokeRect: [], fillText: [] });
for (const name in drawn) {
  const draw = pen[name].bind(pen);
  pen[name] = (...given) => (drawn[name].push(given), draw(...given));
}
const width = Object.getOwnPropertyDescriptor(HTMLCanvasElement.prototype, "width");
Object.defineProperty(pen.canvas, "width", { ...width, set(value) {
  Object.assign(drawn, { strokeRect: [], fillText: [] });
  width.set.call(this, value);
}}) && null"""


class Visitor:
    def __init__(self, browser, client, predictor, folder):
        self.browser, self.client, self.predictor, self.folder = browser, client, predictor, folder
        browser.resize(1280, 800)
        browser.open(client.url)
        browser.wait("document.title.endsWith('.onnx')")
        browser.run(f"{{{_WATCH_MARKS}}}")

    def choose(self, content=SCENE, name="photo.png"):
        """Choose a file of these pixels or bytes, wait for the outcome, and give the bytes."""
        content = content if isinstance(content, bytes) else encoded(content)
        (self.folder / name).write_bytes(content)
        self.browser.choose_file("#file", self.folder / name)
        self.wait_for("body:not(.busy) aside", name)
        return content

    def wait_for(self, selector, words):
        self.browser.wait(f"document.querySelector({selector!r})?.innerText.includes({words!r})")

    def texts(self, selector):
        """Of the elements that can be seen."""
        found = f"[...document.querySelectorAll({selector!r})].filter(e => e.checkVisibility())"
        return self.browser.run(f"{found}.map(e => e.textContent)")

    def slide(self, value):
        slider = f"Object.assign(document.getElementById('threshold'), {{value: {value}}})"
        self.browser.run(
            f"['input', 'change'].map(name => {slider}.dispatchEvent(new Event(name)))"
        )

    def click(self, selector):
        self.browser.click(*self.browser.middle(selector))

    def saved_json(self):
        return json.loads(self.browser.download("#save-json", self.folder)[1])

    def uploads(self):
        return sum("/predict" in url for url in self.browser.requested)

    def at(self, x, y):
        """Where a point of SCENE is in the window."""
        box = self.browser.box("#picture")
        scale = box["width"] / SCENE.shape[1]
        return box["left"] + x * scale, box["top"] + y * scale

    def painted(self):
        """The masks' opacity, uint8 [height, width]."""
        height, text = self.browser.run(_ALPHA)
        return np.frombuffer(base64.b64decode(text), np.uint8).reshape(height, -1)

    def labels(self):
        return self.browser.run("drawn.fillText.map(([text]) => text)")

    def selected(self):
        return self.texts("#objects label:has(:checked) bdi")
