// Find the objects in one image, and print them as JSON with COCO run-length masks.
//
//   npm install --ignore-scripts
//   node predict.js MODEL.onnx IMAGE

import { readFile } from "node:fs/promises";
import sharp from "sharp";
import { overWhite, readMetadata, readObjects, run } from "../web/detector.js";
import { withMasks } from "./paste.js";

process.env.ORT_DISABLE_TELEMETRY ??= "1"; // onnxruntime reads this as it loads.
const ort = await import("onnxruntime-node");

// Unlike rcnn-deploy, sharp takes every 16-bit file for a full-range one.
async function readPhoto(path) {
  const { data, info } = await sharp(path, { autoOrient: true, ignoreIcc: true })
    .toColourspace("srgb")
    .ensureAlpha()
    .raw()
    .toBuffer({ resolveWithObject: true })
    .catch((error) => {
      throw new Error(`Can't read ${path}: ${error.message}`);
    });
  return { rgb: overWhite(data), height: info.height, width: info.width };
}

async function predict(modelPath, imagePath) {
  const model = await readFile(modelPath);
  const { spec } = readMetadata(model);
  const photo = await readPhoto(imagePath);
  const session = await ort.InferenceSession.create(model, { logSeverityLevel: 3 });
  const outputs = await run(ort, session, spec, photo);
  const found = readObjects(outputs, spec, photo);
  if (!outputs.instances) found.detections = withMasks(found, outputs.masks, spec.mask_paste);
  return found;
}

if (process.argv.length !== 4) {
  console.error("Usage: node predict.js MODEL.onnx IMAGE");
  process.exit(2);
}
try {
  console.log(JSON.stringify(await predict(...process.argv.slice(2))));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
