"""Headless Chromium, driven by its DevTools protocol over a pipe, which needs no package."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess
from pathlib import Path

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # It can't start as root with one.
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
_GIVE_UP_SECONDS = 90
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, " ": 32, "End": 35, "Home": 36}
_KEY_CODES |= {"ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}


def find_chromium():
    return next(filter(None, map(shutil.which, _NAMES)), None)


class Browser:
    """`requested` holds the URLs that the open page asked for, and `errors` what it got wrong."""

    def __init__(self, program, profile, *flags):
        # Chromium reads commands from descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >&2', "sh"]
        self._process = subprocess.Popen(
            [*shell, program, *_FLAGS, *flags, f"--user-data-dir={profile}", "--no-startup-window"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self._numbers, self._unread, self._session = itertools.count(1), b"", {}
        self.requested, self.errors, self._loaded = [], [], False
        self._download = {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.resize(1280, 800)

    def close(self):
        self._process.stdin.close()  # It leaves when its pipe does.
        try:
            self._process.wait(_GIVE_UP_SECONDS)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def call(self, method, **params):
        number = next(self._numbers)
        command = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read()).get("id") != number:
            pass
        assert "error" not in message, message
        return message["result"]

    def _read(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], _GIVE_UP_SECONDS)[0], self.errors
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has stopped"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        event, details = message.get("method"), message.get("params")
        if event == "Page.loadEventFired":
            self._loaded = True
        elif event == "Network.requestWillBeSent":
            self.requested.append(details["request"]["url"])
        elif event in ("Browser.downloadWillBegin", "Browser.downloadProgress"):
            self._download |= details
        elif event == "Runtime.exceptionThrown" or (
            event == "Log.entryAdded" and details["entry"]["level"] == "error"
        ):
            self.errors.append(details)
        return message

    def open(self, url):
        self.requested, self.errors, self._loaded = [], [], False
        assert "errorText" not in self.call("Page.navigate", url=url)
        while not self._loaded:
            self._read()

    def resize(self, width, height, phone=False):
        size = {"width": width, "height": height, "deviceScaleFactor": 2 if phone else 1}
        self.call("Emulation.setDeviceMetricsOverride", **size, mobile=phone)
        self.call("Emulation.setTouchEmulationEnabled", enabled=phone)

    def run(self, script):
        """The value of a JavaScript expression, awaited if it is a promise."""
        done = self.call(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    def wait(self, condition):
        pause = "await new Promise(go => setTimeout(go, 10))"
        self.run(f"(async () => {{ while (!({condition})) {pause} }})()")

    def choose_file(self, selector, path):
        field = self.call("Runtime.evaluate", expression=f"document.querySelector({selector!r})")
        self.call("DOM.setFileInputFiles", objectId=field["result"]["objectId"], files=[str(path)])

    def drop_file(self, path, x, y):
        self.drop(x, y, files=[str(path)])

    def drop(self, x, y, files=(), items=()):
        dragged = {"items": items, "files": files, "dragOperationsMask": 1}
        for step in ("dragEnter", "dragOver", "drop"):
            self.call("Input.dispatchDragEvent", type=step, x=x, y=y, data=dragged)

    def box(self, selector):
        """Where an element is in the window: its left, top, right, bottom, width and height."""
        return self.run(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")

    def middle(self, selector):
        box = self.box(selector)
        return box["left"] + box["width"] / 2, box["top"] + box["height"] / 2

    def move(self, x, y):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)

    def click(self, x, y):
        self.move(x, y)
        for step in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=step, x=x, y=y, button="left", clickCount=1)

    def tap(self, x, y):
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def press(self, *keys):
        for key in keys:
            named = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
            text = {"Enter": "\r", " ": " "}.get(key, "")
            self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **named)
            self.call("Input.dispatchKeyEvent", type="keyUp", **named)

    def names(self, role):
        """What a screen reader calls the elements of this role."""
        nodes = self.call("Accessibility.getFullAXTree")["nodes"]
        return [n["name"]["value"] for n in nodes if n.get("role", {}).get("value") == role]

    def download(self, selector, folder):
        """Click an element, and give the name and the bytes of the file that it saves."""
        saving = {"behavior": "allowAndName", "downloadPath": str(folder), "eventsEnabled": True}
        self.call("Browser.setDownloadBehavior", **saving)
        self._download = {}
        self.click(*self.middle(selector))
        while self._download.get("state") != "completed":
            self._read()
        file = Path(folder, self._download["guid"])
        return self._download["suggestedFilename"], file.read_bytes()

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
