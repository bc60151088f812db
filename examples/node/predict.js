// Find the objects in one image, and print them as JSON with COCO run-length masks.
//
//   npm install --ignore-scripts
//   node predict.js MODEL.onnx IMAGE

import { readFile } from "node:fs/promises";
import sharp from "sharp";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // onnxruntime reads this as it loads.
const ort = await import("onnxruntime-node");

// The fields of a protobuf message that hold bytes, as [number, bytes].
function* fields(bytes) {
  let at = 0;
  const varint = () => {
    for (let value = 0, scale = 1; ; scale *= 128) {
      const byte = bytes[at++];
      value += (byte & 127) * scale;
      if (!(byte & 128)) return value;
    }
  };
  while (at < bytes.length) {
    const [tag, length] = [varint(), varint()];
    if (tag % 8 === 2) yield [tag >> 3, bytes.subarray(at, (at += length))];
  }
}

// The JavaScript API doesn't give a model's metadata, which is field 14 of the file.
function readSpec(model) {
  for (const [number, entry] of fields(model)) {
    if (number !== 14) continue;
    const { 1: key, 2: value } = Object.fromEntries(fields(entry));
    if (String(key) !== "rcnn_deploy") continue;
    const info = JSON.parse(value);
    if (info.format_version === 1) return info.spec;
  }
  throw new Error("Expected a model from `rcnn-deploy export`, in format version 1.");
}

const roundHalfToEven = (x) => (x % 1 === 0.5 ? 2 * Math.round(x / 2) : Math.round(x));

// The whole pixels under a grid with a border of one cell, worked out in float32.
function grown(box, size) {
  const f = Math.fround;
  const [[x1, x2], [y1, y2]] = [0, 1].map((axis) => {
    const centre = f(box[axis + 2] + box[axis]) / 2;
    const half = f((f(box[axis + 2] - box[axis]) / 2) * f((size + 2) / size));
    return [Math.trunc(f(centre - half)), Math.trunc(f(centre + half)) + 1];
  });
  return [x1, y1, x2, y2];
}

// Stretch a size × size grid of probabilities over a box, as docs/onnx-contract.md describes.
function paste(grid, size, box, mode, width, height) {
  const border = mode === "bordered" ? 1 : 0;
  const [x1, y1, x2, y2] = border ? grown(box, size) : box;
  const cell = (row, column) =>
    row < 0 || column < 0 || row >= size || column >= size ? 0 : grid[row * size + column];
  const solid = !border && mode !== "sampled" && grid.every((probability) => probability >= 0.5);
  const covers = (x, y) => {
    if (x < x1 || x >= x2 || y < y1 || y >= y2) return false;
    const u = ((x - x1) * (size + 2 * border)) / (x2 - x1) - 0.5 - border;
    const v = ((y - y1) * (size + 2 * border)) / (y2 - y1) - 0.5 - border;
    const [column, row] = [Math.floor(u), Math.floor(v)];
    const along = (r) => cell(r, column) * (column + 1 - u) + cell(r, column + 1) * (u - column);
    return solid || along(row) * (row + 1 - v) + along(row + 1) * (v - row) >= 0.5;
  };
  const counts = [0]; // Down the columns: pixels outside, then inside, then outside...
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) {
      if (covers(x + 0.5, y + 0.5) !== (counts.length % 2 === 0)) counts.push(0);
      counts[counts.length - 1]++;
    }
  }
  return { size: [height, width], counts };
}

const [modelPath, imagePath] = process.argv.slice(2);
if (!imagePath) {
  console.error("Usage: node predict.js MODEL.onnx IMAGE");
  process.exit(2);
}
const model = await readFile(modelPath);
const session = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
const spec = readSpec(model);

// Unlike rcnn-deploy, sharp takes every 16-bit file for a full-range one.
const { data, info } = await sharp(imagePath, { autoOrient: true, ignoreIcc: true })
  .flatten({ background: "white" })
  .toColourspace("srgb")
  .raw()
  .toBuffer({ resolveWithObject: true });
const { width, height } = info;
const outputs = await session.run({ images: new ort.Tensor("uint8", data, [1, height, width, 3]) });

const detections = [];
for (let i = 0; i < outputs.num_detections.data[0]; i++) {
  const xyxy = [...outputs.boxes.data.subarray(4 * i, 4 * i + 4)];
  const rounded = spec.mask_paste === "rounded";
  const box = rounded ? xyxy.map(roundHalfToEven) : xyxy;
  if (rounded && (box[2] <= box[0] || box[3] <= box[1])) continue;
  const size = outputs.masks?.dims[2];
  const grid = outputs.masks?.data.subarray(i * size * size, (i + 1) * size * size);
  detections.push({
    class_id: outputs.class_ids.data[i],
    class_name: spec.class_names[outputs.class_ids.data[i]],
    confidence: outputs.scores.data[i],
    xyxy,
    rle: grid && paste(grid, size, box, spec.mask_paste, width, height),
  });
}
const truncated = outputs.num_detections.data[0] >= spec.max_detections;
console.log(JSON.stringify({ height, width, truncated, detections }));
