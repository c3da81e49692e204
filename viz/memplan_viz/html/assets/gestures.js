// Zooming, panning and hovering on the chart.

const DRAG_PIXELS = 4;

function within(start, length, limit) {
  const kept = Math.min(length, limit);
  const from = clamp(start, 0, limit - kept);
  return [from, from + kept];
}

function setView(x, steps, y, bytes) {
  const [x0, x1] = within(x, steps, chart.steps);
  const [y0, y1] = within(y, bytes, chart.top);
  state.view = { x0, x1, y0, y1 };
  chart.redraw();
}

// Steps at which only unshared registers are live show nothing, so a long run of them at either end is left out.
function fitView() {
  const [begin, end] = state.memory.extents(state.memory.chain).get(state.chain) ?? [0, chart.top];
  let [first, stop] = [chart.steps, 0];
  for (const { memory } of chart.maps) {
    for (const row of memory.rows.filter((row) => memory.size[row] && memory.chain[row] !== null && memory.inChain(row, state.chain))) {
      [first, stop] = [Math.min(first, memory.lower[row]), Math.max(stop, memory.upper[row])];
    }
  }
  const margin = Math.max(Math.ceil((stop - first) / 30), 5);
  [first, stop] = first < stop ? [Math.max(first - margin, 0), Math.min(stop + margin, chart.steps)] : [0, chart.steps];
  setView(first, stop - first, begin, end - begin);
}

// The point (time, address) stays where it is. A factor below 1 zooms in.
function zoom(timeFactor, addressFactor, time, address) {
  const { x0, x1, y0, y1 } = state.view;
  const steps = Math.max((x1 - x0) * timeFactor, 2);
  const bytes = Math.max((y1 - y0) * addressFactor, 8, y1 / 2 ** 44);
  setView(time - ((time - x0) * steps) / (x1 - x0), steps, address - ((address - y0) * bytes) / (y1 - y0), bytes);
}

// The chosen register, or else the chosen step, goes to the middle.
function zoomOnChoice(factor) {
  const { memory, row, step } = state;
  const { x0, x1, y0, y1 } = state.view;
  if (row < 0) return zoom(factor, factor, clamp(step + 0.5, x0, x1), (y0 + y1) / 2);
  const parts = memory.partsOf(row).map((part) => part.map(Number));
  const own = [memory.lower[row], memory.lastStep(row) + 1, ...memory.addresses(row)];
  const [lower, upper, begin, end] = parts.find(([from, to]) => from <= step && step < to) ?? parts[0] ?? own;
  const [time, address] = [clamp(step, lower, upper - 1) + 0.5, (begin + end) / 2];
  setView(time - (x1 - x0) / 2, x1 - x0, address - (y1 - y0) / 2, y1 - y0);
  zoom(factor, factor, time, address);
}

// By parts of the view's width and height.
function pan(across, up) {
  const { x0, x1, y0, y1 } = state.view;
  setView(x0 + across * (x1 - x0), x1 - x0, y0 + up * (y1 - y0), y1 - y0);
}

// Moves and zooms one axis only if that is needed to see the range.
function framed(from, to, low, high, leastShare) {
  if (to > low && from < high && to - from >= leastShare * (high - low)) return [low, high - low];
  const length = clamp(high - low, (to - from) * 1.2, (to - from) / leastShare / 4);
  return [(from + to - length) / 2, length];
}

function revealRow(row) {
  const { x0, x1, y0, y1 } = state.view;
  const [begin, end] = state.memory.addresses(row);
  if (begin === end) return;
  const times = framed(state.memory.lower[row], state.memory.lastStep(row) + 1, x0, x1, 0.006);
  setView(...times, ...framed(begin, end, y0, y1, 0.035));
}

function revealStep(step) {
  const { x0, x1, y0, y1 } = state.view;
  setView(...framed(step, step + 1, x0, x1, 0), y0, y1 - y0);
}

function pointed(event) {
  const { inside, map, address, time, onCtrl } = chart.locate(event.offsetX, event.offsetY);
  const step = Math.floor(time);
  const memory = map?.memory ?? state.memory;
  if (!inside || step >= memory.plan.stepCount) return null;
  return { step, memory, onCtrl, row: map ? memory.rowAt(step, address) : -1 };
}

function ctrlText([source, target, lag]) {
  const when = lag ? ` of ${counted(lag, "iteration")} before` : "";
  return `${shortened(plan.stepText(target), 60)} waits for ${shortened(plan.stepText(source), 60)}${when}`;
}

function tipLines({ step, memory, row, onCtrl }) {
  if (row >= 0) {
    const { position } = memory.plan.steps;
    const block = memory.block[row] < 0 ? "not shared" : `mem_shared_id ${memory.block[row]}`;
    const steps = `live from ${plan.positionNoun} ${position[memory.lower[row]]} to ${position[memory.lastStep(row)]}`;
    const source = memory.overwrites[row] < 0 ? "" : `in place on ${shortened(memory.name[memory.overwrites[row]], 60)}`;
    const wholes = memory.partOf[row].slice(0, 1).map(([whole]) => `part of ${shortened(memory.name[whole], 60)}`);
    return [memory.name[row], memory.shape[row], registerSize(memory, row), `at ${exact(memory.offset[row])}, ${block}`, steps, source, ...wholes];
  }
  const reach = ((state.view.x1 - state.view.x0) / chart.width) * 4;
  const near = onCtrl ? plan.ctrl.filter((ctrl) => ctrl.slice(0, 2).some((end) => Math.abs(end - step) <= reach)) : [];
  if (near.length) return [counted(near.length, plan.ctrlNoun), ...near.slice(0, 5).map(ctrlText)];
  const heights = chart.maps.filter((map) => step < map.curve.length);
  return [memory.plan.stepText(step), ...heights.map((map) => `${sizeText(map.curve[step])} live${map.memory === state.old ? " in the baseline" : ""}`)];
}

function hover(event) {
  const target = event && pointed(event);
  const row = target?.memory === state.memory ? target.row : -1;
  if (row !== state.hovered) chart.redraw();
  state.hovered = row;
  const tip = byId("tip");
  tip.hidden = !target;
  if (!target) return;
  tip.replaceChildren(...tipLines(target).filter(Boolean).map((line) => element("div", {}, line)));
  tip.style.left = "0";
  tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
  tip.style.top = `${event.clientY + 16 + tip.offsetHeight > innerHeight ? event.clientY - tip.offsetHeight - 10 : event.clientY + 16}px`;
}

let drag = null;

function startDrag(event) {
  if (event.button !== 0) return;
  drag = { x: event.clientX, y: event.clientY, moved: false };
  chart.canvas.setPointerCapture(event.pointerId);
}

function movePointer(event) {
  if (!drag) return hover(event);
  const [across, down] = [event.clientX - drag.x, event.clientY - drag.y];
  if (!drag.moved && Math.hypot(across, down) < DRAG_PIXELS) return;
  drag = { x: event.clientX, y: event.clientY, moved: true };
  hover(null);
  pan(-across / chart.width, down / chart.maps[0].height);
}

function endDrag(event) {
  const target = drag && !drag.moved && event.type === "pointerup" && pointed(event);
  drag = null;
  if (!target || target.memory !== state.memory) return;
  if (target.row >= 0) chooseRow(target.row);
  else choose(target.step, -1);
}

// A plain wheel scrolls the page, until the chart has been clicked.
function turnWheel(event) {
  if (!(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey || document.activeElement === chart.canvas)) return;
  const { x0, x1, y0, y1 } = state.view;
  const turn = (event.deltaY || event.deltaX) * (event.deltaMode ? 30 : 1);
  if (turn > 0 && x1 - x0 >= chart.steps && y1 - y0 >= chart.top && !event.ctrlKey) return;
  event.preventDefault();
  const factor = Math.exp(clamp(turn, -200, 200) / 300);
  const { time, address } = chart.locate(event.offsetX, event.offsetY);
  zoom(event.altKey ? 1 : factor, event.shiftKey || address === null ? 1 : factor, time, address ?? y0);
}
