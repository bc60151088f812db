// The picture and the list of its objects, which share one selection.
import { make, part } from "./dom.js";
import { MASK_OPACITY, drawBoxes, drawLabels, drawMasks, drawable, objectAt } from "./drawing.js";

const FADED = 0.35; // of the other objects, while one is selected
const [TEXT_SIZE, LINE_WIDTH, REACH] = [12, 2, 8]; // in CSS pixels
const [picture, photo, masks, marks] = ["picture", "photo", "masks", "marks"].map(part);

let size = null;
let objects = []; // all of the reply's, best first
let shown = [];
let selected = null;
let pointed = null; // under the mouse

// Resizing a canvas also clears it.
const blank = (canvas, width, height) => Object.assign(canvas, { width, height }).getContext("2d");

// Boxes and labels are drawn in the screen's own pixels, so they stay sharp on a small photo.
function mark() {
  if (!size) return;
  const scale = devicePixelRatio;
  const pen = blank(marks, picture.clientWidth * scale, picture.clientHeight * scale);
  const chosen = [...new Set([selected, pointed])].filter(Boolean);
  pen.globalAlpha = selected ? FADED : 1;
  masks.style.opacity = MASK_OPACITY * pen.globalAlpha;
  drawBoxes(pen, shown, size, LINE_WIDTH * scale);
  pen.globalAlpha = MASK_OPACITY;
  drawMasks(pen, chosen, size);
  pen.globalAlpha = 1;
  drawBoxes(pen, chosen, size, 1.5 * LINE_WIDTH * scale);
  drawLabels(pen, chosen, selected ? [] : shown, size, TEXT_SIZE * scale);
}

function select(object) {
  if (selected) selected.radio.checked = false;
  selected = object;
  if (selected) selected.radio.checked = true;
  point(null);
  mark();
}

function point(object) {
  if (object === pointed) return;
  pointed?.row.classList.remove("pointed");
  pointed = object;
  pointed?.row.classList.add("pointed");
  picture.classList.toggle("pointing", Boolean(pointed));
  mark();
}

const toggle = (object) => select(object === selected ? null : object);

// A finger that moves is scrolling, and would leave an object standing out when it lifts.
const byMouse = (handle) => (event) => event.pointerType === "mouse" && handle(event);

// Radio buttons bring the arrow keys, one stop for Tab, and what a screen reader needs.
function listed(object) {
  const radio = make("input", { type: "radio", name: "object", onclick: () => toggle(object) });
  const score = make("span", {}, object.confidence.toFixed(2));
  const row = make("label", { hidden: true }, radio, make("bdi", {}, object.class_name), " ", score);
  row.style.setProperty("--colour", object.colour);
  row.onpointerenter = byMouse(() => point(object));
  return Object.assign(object, { radio, row });
}

function objectUnder({ clientX, clientY }) {
  const { left, top, width } = picture.getBoundingClientRect();
  const scale = size.width / width;
  return objectAt(shown, size, (clientX - left) * scale, (clientY - top) * scale, REACH * scale);
}

// Shows a reply's decoded preview. `showBest` then shows its objects.
export function showPhoto(image, { width, height, detections }) {
  [size, shown, selected, pointed] = [{ width, height }, [], null, null];
  objects = detections.map(drawable).map(listed);
  blank(photo, image.width, image.height).drawImage(image, 0, 0);
  blank(masks, image.width, image.height);
  document.body.style.setProperty("--aspect", width / height);
  part("objects").replaceChildren();
  for (const { row } of objects) part("objects").append(row);
  part("results").scrollTop = 0;
  [picture.hidden, part("invitation").hidden] = [false, true];
  mark();
}

export function showBest(count) {
  if (count === shown.length) return;
  shown = objects.slice(0, count);
  objects.forEach(({ row }, index) => (row.hidden = index >= count));
  drawMasks(blank(masks, masks.width, masks.height), shown, size);
  select(shown.includes(selected) ? selected : null);
}

// The photo with every object that is shown, whichever is selected, as a PNG file.
export function markedPhoto() {
  const pen = blank(make("canvas"), photo.width, photo.height);
  const side = Math.sqrt(photo.width * photo.height);
  pen.drawImage(photo, 0, 0);
  pen.globalAlpha = MASK_OPACITY;
  pen.drawImage(masks, 0, 0);
  pen.globalAlpha = 1;
  drawBoxes(pen, shown, size, Math.max(side / 400, 1));
  drawLabels(pen, [], shown, size, Math.max(side / 55, 9));
  return new Promise((done) => pen.canvas.toBlob(done));
}

picture.onpointermove = byMouse((event) => point(objectUnder(event)));
picture.onpointerleave = part("objects").onpointerleave = () => point(null);
picture.onclick = (event) => {
  toggle(objectUnder(event));
  selected?.radio.focus({ preventScroll: true }); // The arrow keys go on from there.
  selected?.row.scrollIntoView({ block: "nearest" });
};
document.addEventListener("keydown", ({ key }) => {
  if (key === "Escape" && !part("api").open) select(null);
});
new ResizeObserver(mark).observe(picture);
