// The arena map's boxes, written straight into pixels. A box paints the pixels whose centres it covers, and boxes do
// not overlap, so a frame costs one pass over the boxes and one over the pixels, however many registers there are.

const HUES = ["#56b4e9", "#e69f00", "#1fb58c", "#d98cb6", "#f0e442", "#e8793a", "#5b8fd6"];
const GREY = "#a3acb9";
const KIND_HUES = [HUES[0], HUES[1], HUES[4], GREY, HUES[5], HUES[2], HUES[3]]; // green and pink, which can look grey, are for the rarest
const LABEL_INK = "#10161e";

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

function pixelOf(hex, background, strength) {
  const behind = channels(background);
  const mixed = channels(hex).map((value, index) => Math.round(value * strength + behind[index] * (1 - strength)));
  return new Uint32Array(Uint8Array.from([...mixed, 255]).buffer)[0];
}

// A hue for each row, and the legend's entries.
function colouring(memory, by) {
  if (by === "kind") {
    const used = new Set(memory.kind);
    const legend = plan.kinds.map((kind, index) => [kind, KIND_HUES[index]]).filter((_, index) => used.has(index));
    return { hueOf: (of, row) => KIND_HUES[of.kind[row]], legend };
  }
  if (by === "block") {
    const hueOf = (of, row) => (of.block[row] < 0 ? GREY : HUES[Number(of.block[row]) % HUES.length]);
    return { hueOf, legend: [["a colour for each mem_shared_id", HUES[0]], ["not shared", GREY]] };
  }
  const totals = new Map();
  for (const row of memory.rows) {
    const area = memory.size[row] * (memory.upper[row] - memory.lower[row]);
    totals.set(memory.layer(row), (totals.get(memory.layer(row)) ?? 0) + area);
  }
  const largest = [...totals].sort((a, b) => b[1] - a[1]).slice(0, HUES.length);
  const hues = new Map(largest.map(([layer], index) => [layer, HUES[index]]));
  const rest = totals.size > hues.size ? [["other layers", GREY]] : [];
  return { hueOf: (of, row) => hues.get(of.layer(row)) ?? GREY, legend: [...hues, ...rest] };
}

// Strong where a register is live at the chosen step, softer elsewhere, and faded outside the chain or the search.
// Neighbours differ a little in shade, so that boxes too thin for an outline stay apart.
function rowPixels(memory, hueOf, theme) {
  const current = memory === state.memory;
  const matched = current && state.matches ? new Set(state.matches) : null;
  const step = current ? state.step : memory.peak;
  const shades = new Map([...HUES, GREY].map((hue) => [hue, theme.strengths.map((s) => pixelOf(hue, theme.well, s))]));
  const faded = new Uint8Array(memory.count);
  const pixels = Uint32Array.from(memory.rows, (row) => {
    faded[row] = (matched && !matched.has(row)) || !memory.inChain(row, state.chain);
    const strong = matched || (memory.lower[row] <= step && step < memory.upper[row]);
    return shades.get(hueOf(memory, row))[faded[row] ? 0 : (strong ? 4 : 1) + (row % 3)];
  });
  return { pixels, faded };
}

// Returns the boxes that are large enough for a mark or a label, in CSS pixels.
function rasterise(image, memory, pixels, background, ratio) {
  const { width, height } = image;
  const { x0, x1, y0, y1 } = state.view;
  const { row, lower, upper, begin, end } = memory.boxes;
  const target = new Uint32Array(image.data.buffer).fill(pixelOf(background, background, 1));
  const perStep = width / (x1 - x0);
  const perByte = height / (y1 - y0);
  const roomy = [];
  for (let box = 0; box < row.length; box++) {
    const left = Math.max(Math.round((lower[box] - x0) * perStep), 0);
    const top = Math.max(Math.round((y1 - end[box]) * perByte), 0);
    let right = Math.min(Math.round((upper[box] - x0) * perStep), width);
    let bottom = Math.min(Math.round((y1 - begin[box]) * perByte), height);
    if (left >= right || top >= bottom) continue;
    if (right - left > 3 * ratio) right--;
    if (bottom - top > 3 * ratio) bottom--;
    for (let y = top; y < bottom; y++) target.fill(pixels[row[box]], y * width + left, y * width + right);
    if (right - left >= 6 * ratio && bottom - top >= 7 * ratio) {
      roomy.push([row[box], left / ratio, top / ratio, (right - left) / ratio, (bottom - top) / ratio]);
    }
  }
  return roomy;
}
