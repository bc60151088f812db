// Names reach the page through textContent alone, so they stay text.
// URLs are relative, so the page also works below a proxy's prefix.
const part = (id) => document.getElementById(id);
const GOLDEN_ANGLE = 137.5; // keeps the colours of neighbouring objects far apart

let file = null;
let pending = new AbortController();
let threshold = null; // the service's own, until the slider moves

function make(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function say(text, failed = false) {
  part("status").textContent = text;
  part("status").classList.toggle("failed", failed);
}

// COCO's text: 5 bits a character, low bits first, with a sign. From the fourth on, a number is
// the difference from the last but one. The runs go down the columns, background first.
function runLengths(text) {
  const runs = [];
  let [value, weight] = [0, 1];
  for (const character of text) {
    const bits = character.charCodeAt(0) - 48;
    value += (bits & 31) * weight;
    weight *= 32;
    if (bits & 32) continue;
    runs.push(value - (bits & 16 ? weight : 0) + (runs.length > 2 ? runs.at(-2) : 0));
    [value, weight] = [0, 1];
  }
  return runs;
}

function fillMask(pen, { size: [height, width], counts }) {
  const toColumn = (x) => Math.round((x * pen.canvas.width) / width);
  const down = pen.canvas.height / height;
  let end = 0;
  runLengths(counts).forEach((length, index) => {
    const start = end;
    end += length;
    if (index % 2 === 0) return;
    for (let x = Math.floor(start / height); x * height < end; x++) {
      const [top, bottom] = [Math.max(start - x * height, 0), Math.min(end - x * height, height)];
      pen.fillRect(toColumn(x), top * down, toColumn(x + 1) - toColumn(x), (bottom - top) * down);
    }
  });
}

function mark(objects, { width, height }) {
  const pen = part("masks").getContext("2d");
  pen.clearRect(0, 0, pen.canvas.width, pen.canvas.height);
  part("boxes").replaceChildren();
  for (const object of [...objects].reverse()) { // The best goes on top.
    pen.fillStyle = object.colour;
    if (object.rle) fillMask(pen, object.rle);
    const [x1, y1, x2, y2] = object.xyxy.map((value, i) => (100 * value) / (i % 2 ? height : width));
    const box = make("div");
    box.style.inset = `${y1}% ${100 - x2}% ${100 - y2}% ${x1}%`;
    box.style.setProperty("--colour", object.colour);
    box.classList.toggle("right", x1 > 80);
    box.append(make("span", `${object.class_name} ${object.confidence.toFixed(2)}`));
    part("boxes").append(box);
  }
}

function show(found) {
  const photo = part("photo");
  Object.assign(part("masks"), { width: photo.naturalWidth, height: photo.naturalHeight });
  part("picture").style.setProperty("--aspect", found.width / found.height);
  const objects = found.detections.map((object, index) => ({
    ...object,
    colour: `oklch(0.78 0.19 ${200 + index * GOLDEN_ANGLE})`,
  }));
  mark(objects, found);
  const rows = objects.map((object) => {
    const row = Object.assign(make("li"), { tabIndex: 0 });
    row.style.setProperty("--colour", object.colour);
    row.append(make("bdi", object.class_name), make("span", object.confidence.toFixed(2)));
    row.onmouseenter = row.onfocus = () => mark([object], found);
    row.onmouseleave = row.onblur = () => mark(objects, found);
    return row;
  });
  part("objects").replaceChildren(...rows);
  const count = `${objects.length} ${objects.length === 1 ? "object" : "objects"}`;
  const cap = found.truncated ? "\nThe model reached its limit, so there may be more." : "";
  say(`${file.name}\n${count} in ${found.width}×${found.height} pixels${cap}`);
}

async function predict(chosen) {
  if (!chosen) return;
  file = chosen;
  pending.abort();
  const { signal } = (pending = new AbortController());
  document.body.classList.add("busy");
  say(`${file.name}\nLooking…`);
  let failure = null;
  try {
    // The picture comes back from the service, since browsers can't show TIFF or HEIC, and don't
    // turn every format upright.
    const query = threshold === null ? "" : `&score_threshold=${threshold}`;
    const answer = await fetch(`predict?preview=true${query}`, { method: "POST", body: file, signal });
    const found = await answer.json().catch(() => ({ detail: `HTTP status ${answer.status}` }));
    if (found.detail) throw new Error(found.detail);
    part("photo").src = found.preview;
    await part("photo").decode();
    if (!signal.aborted) show(found);
  } catch (error) {
    failure = error instanceof TypeError ? "The service did not answer." : error.message;
  }
  if (signal.aborted) return;
  if (failure) {
    say(`${file.name}\n${failure}`, true);
    part("objects").replaceChildren();
  }
  part("picture").hidden = Boolean(failure);
  part("invitation").hidden = !failure;
  document.body.classList.remove("busy");
}

part("file").onchange = ({ target }) => {
  predict(target.files[0]);
  target.value = ""; // so that choosing the same file again counts as a change
};
document.onpaste = (event) => predict(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") predict(event.dataTransfer.files[0]);
};
part("threshold").oninput = ({ target }) => (part("least").value = target.valueAsNumber.toFixed(2));
part("threshold").onchange = ({ target }) => {
  threshold = target.value;
  predict(file);
};

const model = await (await fetch("model")).json();
document.title = part("model").textContent = model.name;
part("about").textContent = `${model.precision} on ${model.device} · ${model.class_names.join(", ")}`;
part("threshold").value = model.score_threshold;
part("least").value = model.score_threshold.toFixed(2);
