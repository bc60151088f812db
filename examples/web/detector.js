// Runs an exported model, in a browser or in Node: both onnxruntime packages have the same API.

// Its message says what is wrong with the model or the photo, and how to mend it.
export class InputError extends Error {}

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
export function readMetadata(model) {
  const text = (bytes) => new TextDecoder().decode(bytes);
  for (const [number, entry] of fields(model)) {
    if (number !== 14) continue;
    const { 1: key, 2: value } = Object.fromEntries(fields(entry));
    if (text(key) !== "rcnn_deploy") continue;
    const metadata = JSON.parse(text(value));
    if (metadata.format_version === 1) return metadata;
  }
  throw new InputError("Expected a model from `rcnn-deploy export`, in format version 1.");
}

// RGB pixels from RGBA ones, with transparency laid over white, as rcnn-deploy does it.
export function overWhite(rgba) {
  const rgb = new Uint8Array((rgba.length / 4) * 3);
  for (let from = 0, to = 0; from < rgba.length; from += 4) {
    const alpha = rgba[from + 3];
    for (let c = 0; c < 3; c++) rgb[to++] = (rgba[from + c] * alpha + 127) / 255 + 255 - alpha;
  }
  return rgb;
}

// The model's outputs for one photo. rgb: Uint8Array [height, width, 3], upright.
export async function run(ort, session, spec, { rgb, height, width }) {
  if (spec.channels?.length) {
    throw new InputError(
      `This model sees only the channels ${spec.channels.join(", ")} of a picture, and this ` +
        "example doesn't choose channels. Use `rcnn-deploy predict` or `rcnn-deploy serve`.",
    );
  }
  if (spec.tile && Math.max(height, width) > 1.25 * spec.tile) {
    throw new InputError(
      `This model needs a picture of this size cut into tiles of ${spec.tile} pixels, and this ` +
        "example doesn't cut tiles. Use `rcnn-deploy predict` or `rcnn-deploy serve`.",
    );
  }
  return session.run({ images: new ort.Tensor("uint8", rgb, [1, height, width, 3]) });
}

// For each object of an instance map, the lengths of the runs down the columns: pixels outside
// it, then inside, then outside, and so on. That is COCO's run-length encoding.
function runLengths(instances, count, height, width) {
  const counts = Array.from({ length: count + 1 }, () => []);
  const lastEdge = new Array(count + 1).fill(0);
  const endRun = (number, at) => {
    counts[number].push(at - lastEdge[number]);
    lastEdge[number] = at;
  };
  let previous = 0;
  for (let x = 0; x < width; x++) {
    for (let y = 0; y < height; y++) {
      const number = instances[y * width + x];
      if (number === previous) continue;
      endRun(previous, x * height + y);
      endRun(number, x * height + y);
      previous = number;
    }
  }
  counts.forEach((_, number) => endRun(number, height * width));
  return counts.slice(1); // 0 is the background.
}

// The objects, in the form of `Detections.to_dict()`. Masks need a file exported with --paste.
export function readObjects(outputs, spec, { height, width }) {
  const count = outputs.num_detections.data[0];
  const runs = outputs.instances && runLengths(outputs.instances.data, count, height, width);
  // The last rows of a full list may score under the threshold.
  const scores = outputs.scores.data.subarray(0, count);
  const { length } = scores.filter((score) => score >= Math.fround(spec.score_threshold));
  const detections = Array.from({ length }, (_, i) => ({
    class_id: outputs.class_ids.data[i],
    class_name: spec.class_names[outputs.class_ids.data[i]],
    confidence: scores[i],
    xyxy: [...outputs.boxes.data.subarray(4 * i, 4 * i + 4)],
    rle: runs && { size: [height, width], counts: runs[i] },
  }));
  return { height, width, truncated: count >= spec.max_detections, detections };
}
