// Decodes each photo and runs the model, off the page's thread so that the page stays responsive.

import { InputError, overWhite, readMetadata, readObjects, run } from "./detector.js";

let model, spec, backend, ort, session;

// The pixels that rcnn-deploy reads: upright, with no colour profile applied, and over white.
async function readPhoto(file) {
  const options = { imageOrientation: "from-image", colorSpaceConversion: "none" };
  const bitmap = await createImageBitmap(file, options).catch(() => {
    throw new InputError(`This browser can't read ${file.name} as a photo. Try a JPEG or a PNG.`);
  });
  const { height, width } = bitmap;
  const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  // A canvas stores each colour times its alpha. That rounds off only what white then hides.
  canvas.drawImage(bitmap, 0, 0);
  const rgb = overWhite(canvas.getImageData(0, 0, width, height).data);
  return { rgb, height, width, bitmap };
}

// name: "webgpu" or "wasm". Each has its own build of onnxruntime.
async function start(name) {
  backend = name;
  ort = await import(`./node_modules/onnxruntime-web/dist/ort.${name}.min.mjs`).catch(() => {
    throw new InputError("onnxruntime didn't load. Run `npm install` in this page's folder.");
  });
  const options = { executionProviders: [name], logSeverityLevel: 3 };
  session = await ort.InferenceSession.create(model, options);
}

// WebGPU may fail as the model loads, or as it runs. From then on, wasm takes over.
async function fallBack(error) {
  if (backend === "wasm" || error instanceof InputError) throw error;
  console.warn("Using wasm, because WebGPU failed:", error);
  await start("wasm");
}

async function load(file) {
  model = new Uint8Array(await file.arrayBuffer());
  ({ spec } = readMetadata(model));
  await start((await navigator.gpu?.requestAdapter()) ? "webgpu" : "wasm").catch(fallBack);
  if (spec.masks && !session.outputNames.includes("instances")) {
    throw new InputError(
      "This model doesn't paste its masks. Export it again with `rcnn-deploy export --paste`.",
    );
  }
  return { classNames: spec.class_names };
}

async function detect(file) {
  const photo = await readPhoto(file);
  const attempt = () => run(ort, session, spec, photo);
  const outputs = await attempt().catch((error) => fallBack(error).then(attempt));
  return { backend, bitmap: photo.bitmap, found: readObjects(outputs, spec, photo) };
}

// The page sends one file at a time: first the model, and then photos.
onmessage = async ({ data: file }) => {
  try {
    postMessage(await (model ? detect(file) : load(file)));
  } catch (error) {
    postMessage({ error: error.message ?? String(error) });
  }
};
