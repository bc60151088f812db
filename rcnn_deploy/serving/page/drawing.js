// Drawing objects on a canvas of any size, and finding the one at a point.
// `size` is the reply's width and height, in whose pixels the boxes and masks are.

export const MASK_OPACITY = 0.45;
const GOLDEN_ANGLE = 137.5; // keeps the colours of neighbouring objects far apart
const FEW = 24; // More objects are a crowd, in which only a wide enough box gets a label.
const LONGEST_NAME = 30;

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

// A reply's object with its colour, and its mask as [start, end) spans down the columns.
export function drawable(detection, index) {
  const spans = [];
  let end = 0;
  runLengths(detection.rle?.counts ?? "").forEach((length, run) => {
    if (run % 2) spans.push([end, end + length]);
    end += length;
  });
  return { ...detection, spans, colour: `oklch(0.78 0.19 ${200 + index * GOLDEN_ANGLE})` };
}

// The smallest object whose mask has this point, or else the smallest whose box is within reach.
export function objectAt(objects, { height }, x, y, reach) {
  const area = ({ xyxy: [x1, y1, x2, y2] }) => (x2 - x1) * (y2 - y1);
  const isNear = ({ xyxy: [x1, y1, x2, y2] }) => Math.max(x1 - x, x - x2, y1 - y, y - y2) <= reach;
  const near = objects.filter(isNear).sort((a, b) => area(a) - area(b));
  const pixel = Math.floor(x) * height + Math.floor(y);
  const hasPixel = ({ spans }) => spans.some(([start, end]) => start <= pixel && pixel < end);
  return near.find(hasPixel) ?? near[0] ?? null;
}

export function drawMasks(pen, objects, { width, height }) {
  const toColumn = (x) => Math.round((x * pen.canvas.width) / width);
  const down = pen.canvas.height / height;
  for (const { spans, colour } of objects.toReversed()) { // The best goes on top.
    pen.fillStyle = colour;
    for (const [start, end] of spans) {
      for (let x = Math.floor(start / height); x * height < end; x++) {
        const [top, bottom] = [Math.max(start - x * height, 0), Math.min(end - x * height, height)];
        pen.fillRect(toColumn(x), top * down, toColumn(x + 1) - toColumn(x), (bottom - top) * down);
      }
    }
  }
}

// A box as [left, top, width, height] on the canvas.
function placed({ canvas }, { xyxy: [x1, y1, x2, y2] }, size) {
  const [across, down] = [canvas.width / size.width, canvas.height / size.height];
  return [x1 * across, y1 * down, (x2 - x1) * across, (y2 - y1) * down];
}

export function drawBoxes(pen, objects, size, lineWidth) {
  pen.lineWidth = objects.length > FEW ? Math.max(lineWidth / 2, 1) : lineWidth;
  for (const object of objects.toReversed()) {
    pen.strokeStyle = object.colour;
    pen.strokeRect(...placed(pen, object, size));
  }
}

// A label stays inside the picture, and is left out where it would cover an earlier one.
// The `chosen` objects come first, and get theirs even in a crowd.
export function drawLabels(pen, chosen, objects, size, textSize) {
  Object.assign(pen, { font: `${textSize}px system-ui, sans-serif`, textBaseline: "middle" });
  const [height, margin, taken] = [textSize * 1.4, textSize * 0.3, []];
  for (const object of new Set([...chosen, ...objects])) {
    const letters = [...object.class_name];
    const name = letters.slice(0, LONGEST_NAME).join("") + (letters[LONGEST_NAME] ? "…" : "");
    const text = `${name} ${object.confidence.toFixed(2)}`;
    const width = pen.measureText(text).width + 2 * margin;
    const [left, top, boxWidth] = placed(pen, object, size);
    const x = Math.max(Math.min(left, pen.canvas.width - width), 0);
    const y = Math.max(top - height, 0);
    const meets = (other) =>
      Math.abs(other.y - y) < height && x < other.x + other.width && other.x < x + width;
    const isCramped = objects.length > FEW && width > boxWidth && !chosen.includes(object);
    if (isCramped || taken.some(meets)) continue;
    taken.push({ x, y, width });
    pen.fillStyle = object.colour;
    pen.fillRect(x, y, width, height);
    pen.fillStyle = "#000";
    pen.fillText(text, x + margin, y + height / 2);
  }
}
