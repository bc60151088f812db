// Calls that a visitor can paste, with the address by which they reached the service.
import { make, part } from "./dom.js";

const curl = (url) => `curl --data-binary @photo.jpg '${url}'`;

const python = (url) => `import json
from pathlib import Path
from urllib.request import urlopen

url = "${url}"
with urlopen(url, Path("photo.jpg").read_bytes()) as reply:
    found = json.load(reply)
for one in found["detections"]:
    print(one["class_name"], one["confidence"], one["xyxy"])`;

function example(title, text) {
  const code = make("pre", {}, text);
  const copy = make("button", { className: "link", ariaLabel: `Copy the ${title} call` }, "Copy");
  copy.onclick = () => {
    getSelection().selectAllChildren(code);
    // navigator.clipboard is absent on plain HTTP, which is how a colleague reaches the service.
    if (document.execCommand("copy")) copy.textContent = "Copied";
  };
  copy.onblur = () => (copy.textContent = "Copy");
  return make("figure", {}, make("figcaption", {}, title, copy), code);
}

export function showCalls(query = "") {
  const { origin, pathname } = new URL("predict", location);
  // A URL escapes double quotes by itself, but not the single ones that would end the shell's.
  const url = `${origin}${pathname}${query}`.replaceAll("'", "%27");
  part("calls").replaceChildren(example("curl", curl(url)), example("Python", python(url)));
}
