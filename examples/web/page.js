// Hands the visitor's files to worker.js, and shows what it finds.

const BACKENDS = { webgpu: "WebGPU", wasm: "WebAssembly" };
const CANVAS_SIDE = 1600;

const element = (id) => document.getElementById(id);
const colour = (index) => `hsl(${(index * 137.5 + 150) % 360} 90% 60%)`;
let worker, photo;

function say(text, failed = false) {
  element("status").textContent = text;
  element("status").classList.toggle("failed", failed);
}

function ask(worker, file) {
  return new Promise((resolve, reject) => {
    worker.onmessage = ({ data }) => (data.error ? reject(new Error(data.error)) : resolve(data));
    worker.onerror = () => reject(new Error("worker.js didn't load."));
    worker.postMessage(file);
  });
}

async function useModel(file) {
  say(`Loading ${file.name}…`);
  const fresh = new Worker("worker.js", { type: "module" });
  const { classNames } = await ask(fresh, file).catch((error) => {
    fresh.terminate();
    throw error;
  });
  worker?.terminate();
  worker = fresh;
  element("model").textContent = `${file.name} finds ${classNames.join(", ")}.`;
  say("The model is ready for a photo.");
}

async function useSitesModel() {
  say("Fetching model.onnx…");
  const reply = await fetch("model.onnx");
  if (reply.ok) await useModel(new File([await reply.blob()], "model.onnx"));
  else say("There is no model.onnx beside this page. Drop a model here first.");
}

async function useFiles(files) {
  const isModel = (file) => /\.onnx$/i.test(file.name);
  photo = files.find((file) => !isModel(file)) ?? photo;
  if (files.some(isModel)) await useModel(files.find(isModel));
  if (!worker) return say("Now drop a model, which is an .onnx file.");
  if (!photo) return;
  say(`Looking at ${photo.name}…`);
  element("result").hidden = true;
  const { backend, bitmap, found } = await ask(worker, photo);
  const count = `${found.detections.length} object${found.detections.length === 1 ? "" : "s"}`;
  const cap = found.truncated ? " That is the model's limit, so there may be more." : "";
  say(`Found ${count} in ${photo.name}, by ${BACKENDS[backend]}.${cap}`);
  element("result").hidden = false;
  draw(bitmap, found);
  list(found);
}

// A rectangle for each run of the mask's pixels down a column.
function maskPath({ size: [height], counts }) {
  const path = new Path2D();
  let at = 0;
  counts.forEach((length, i) => {
    const end = at + length;
    while (i % 2 && at < end) {
      const rows = Math.min(end - at, height - (at % height));
      path.rect(Math.floor(at / height), at % height, 1, rows);
      at += rows;
    }
    at = end;
  });
  return path;
}

function draw(bitmap, { height, width, detections }) {
  const canvas = element("picture");
  const scale = CANVAS_SIDE / Math.max(height, width);
  [canvas.width, canvas.height] = [Math.ceil(width * scale), Math.ceil(height * scale)];
  const pen = canvas.getContext("2d");
  pen.scale(scale, scale);
  pen.drawImage(bitmap, 0, 0);
  bitmap.close();

  pen.globalAlpha = 0.45;
  detections.forEach(({ rle }, i) => {
    pen.fillStyle = colour(i);
    if (rle) pen.fill(maskPath(rle));
  });

  const point = width / canvas.clientWidth; // One of the screen's pixels, in the photo's.
  Object.assign(pen, { globalAlpha: 1, lineWidth: 2 * point, textBaseline: "top" });
  pen.font = `${13 * point}px system-ui, sans-serif`;
  detections.forEach(({ xyxy: [x1, y1, x2, y2] }, i) => {
    pen.strokeStyle = pen.fillStyle = colour(i);
    pen.strokeRect(x1, y1, x2 - x1, y2 - y1);
    pen.fillRect(x1, y1, pen.measureText(i + 1).width + 6 * point, 16 * point);
    pen.fillStyle = "black";
    pen.fillText(i + 1, x1 + 3 * point, y1 + 2 * point);
  });
}

function list(found) {
  const rows = found.detections.map(({ class_name, confidence }, i) => {
    const row = document.createElement("li");
    row.textContent = `${class_name} ${confidence.toFixed(2)}`;
    row.style.borderColor = colour(i);
    return row;
  });
  element("objects").replaceChildren(...rows);
  const link = element("json");
  URL.revokeObjectURL(link.href);
  link.href = URL.createObjectURL(new Blob([JSON.stringify(found)], { type: "application/json" }));
  link.download = photo.name.replace(/(\.\w+)?$/, ".json");
}

// A session runs one photo at a time, so each task waits for those before it.
let last = Promise.resolve();
function enqueue(task, ...parameters) {
  last = last.then(() => task(...parameters)).catch((error) => say(error.message, true));
}

element("files").onchange = ({ target }) => {
  enqueue(useFiles, [...target.files]);
  target.value = ""; // The same file can then be chosen again.
};
ondragover = (event) => event.preventDefault();
ondrop = (event) => {
  event.preventDefault();
  if (event.dataTransfer.files.length) enqueue(useFiles, [...event.dataTransfer.files]);
};
enqueue(useSitesModel);
