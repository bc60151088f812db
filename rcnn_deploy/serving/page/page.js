// The page's controls. A photo is sent once, at the slider's lowest score, and filtered here.
import { showCalls } from "./calls.js";
import { make, part } from "./dom.js";
import { ask, narrowed, predict, readPhoto } from "./service.js";
import { markedPhoto, showBest, showPhoto } from "./viewer.js";

const slider = part("threshold");
const model = await ask("model").catch((error) => {
  part("problem").textContent = error.message;
  throw error;
});

let threshold = model.score_threshold; // It may lie between two of the slider's steps.
let result = null; // what is on show: { photo, reply, ranAt }
let pending = null; // aborts the request that is under way

// The threshold decides how the tiles' pieces are joined, so filtering can't stand in for it.
const isEstimate = () => result.reply.tiled && result.ranAt !== threshold;

// Such a model's limit counts objects by their scores before it lowered them, which no reply has.
const mayBeCut = () => model.lowers_scores && result.reply.truncated && !result.reply.tiled;

// Setting the same text again would have a screen reader repeat it at each step of the slider.
function say(id, text) {
  if (part(id).textContent !== text) part(id).textContent = text;
}

function update() {
  say("least", threshold.toLocaleString("en", { minimumFractionDigits: 2 }));
  document.body.classList.toggle("busy", Boolean(pending));
  for (const button of document.querySelectorAll(".save")) {
    // A disabled button would lose the keyboard's focus while its own download is being made.
    Object.assign(button, { disabled: !result, ariaDisabled: Boolean(pending) });
  }
  if (!result) return;
  const { detections, width, height, truncated, warnings = [] } = narrowed(result.reply, threshold);
  showBest(detections.length);
  const count = `${detections.length} ${detections.length === 1 ? "object" : "objects"}`;
  if (!pending) say("status", `${result.photo.name}:\n${count} in ${width}×${height} pixels`);
  const opening = truncated ? "The" : mayBeCut() && "Counting faint objects, the";
  const cap = opening ? [`${opening} model reached its limit, so there may be more objects.`] : [];
  say("warnings", [...warnings, ...cap].join("\n"));
  part("estimate").hidden = !isEstimate();
}

// Runs `work(signal)` in place of what is under way. It gives undefined if that fails or is
// replaced in turn, and the last result then stays on show.
async function attempt(name, work) {
  pending?.abort();
  const { signal } = (pending = new AbortController());
  say("problem", "");
  say("status", `${name}:\nLooking…`);
  update();
  try {
    return await work(signal);
  } catch (error) {
    if (!signal.aborted) say("problem", `${name}:\n${error.message}`);
  } finally {
    if (!signal.aborted) {
      pending = null;
      say("status", "");
      update();
    }
  }
}

function refuse(name, reason) {
  attempt(name, () => Promise.reject(new Error(reason)));
}

function run(file) {
  return attempt(file.name, async (signal) => {
    const [photo, ranAt] = [await readPhoto(file, model.limits), threshold];
    // The picture comes back from the service, since browsers can't show TIFF or HEIC, and don't
    // turn every format upright.
    const options = { score_threshold: ranAt, untiled_threshold: slider.min, preview: true };
    const reply = await predict(photo, options, signal);
    const image = make("img", { src: reply.preview });
    await image.decode();
    signal.throwIfAborted();
    showPhoto(image, reply);
    return (result = { photo, reply, ranAt });
  });
}

// Takes what was dropped or pasted.
function receive({ files, items }) {
  const [first] = [...items].filter(({ kind }) => kind === "file");
  if (files.length > 1) {
    refuse(`${files.length} files`, "The page takes one photo at a time. Choose one of them.");
  } else if (first?.webkitGetAsEntry()?.isDirectory) {
    refuse(files[0].name, "This is a folder. Open it, and drop one of its photos here.");
  } else if (first) {
    run(files[0]);
  } else {
    refuse("A link or text", "Save the photo as a file first, and drop that here.");
  }
}

async function json() {
  const { photo, reply } = result;
  let found = narrowed(reply, threshold);
  // Empty boxes count towards the model's limit but are not reported, so their scores are unknown.
  const isCut = (found.truncated && !reply.tiled) || mayBeCut();
  if (isCut && found.detections.length < model.max_detections) {
    const options = { score_threshold: threshold };
    found = await attempt(photo.name, (signal) => predict(photo, options, signal));
  }
  return found && new Blob([JSON.stringify(found)], { type: "application/json" });
}

async function download(ending, makeContent) {
  if (pending) return;
  while (isEstimate()) {
    if (!(await run(result.photo))) return;
  }
  const name = `${result.photo.name.replace(/\.[^.]*$/, "")}-objects.${ending}`;
  const content = await makeContent();
  if (!content) return;
  const link = make("a", { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000); // The browser reads it later.
}

part("file").onchange = ({ target }) => {
  if (target.files.length) run(target.files[0]);
  target.value = ""; // so that choosing the same file again counts as a change
};
document.onpaste = ({ clipboardData }) => clipboardData.files.length && receive(clipboardData);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") receive(event.dataTransfer);
};
slider.oninput = () => {
  threshold = slider.valueAsNumber;
  update();
};
part("run-again").onclick = () => {
  slider.focus(); // The button is about to go.
  if (!pending) run(result.photo);
};
part("save-json").onclick = () => download("json", json);
part("save-picture").onclick = () => download("png", markedPhoto);
part("show-calls").onclick = () => {
  showCalls(`?score_threshold=${threshold}`);
  part("api").showModal();
};

if (threshold < Number(slider.min)) slider.min = 0;
slider.value = threshold;
update();
part("about").textContent = `${model.precision} on ${model.device} · ${model.class_names.join(", ")}`;
document.title = part("model").textContent = model.name;
