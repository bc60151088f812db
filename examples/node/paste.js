// Pastes the masks of a file that was exported without --paste. Unlike an instance map, this
// gives each object its whole mask where objects overlap.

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

// The detections that the model's rule keeps, each with its mask.
export function withMasks({ height, width, detections }, masks, mode) {
  const size = masks?.dims[2];
  return detections.flatMap((object, i) => {
    const box = mode === "rounded" ? object.xyxy.map(roundHalfToEven) : object.xyxy;
    if (mode === "rounded" && (box[2] <= box[0] || box[3] <= box[1])) return [];
    const grid = masks?.data.subarray(i * size * size, (i + 1) * size * size);
    return { ...object, rle: grid && paste(grid, size, box, mode, width, height) };
  });
}
