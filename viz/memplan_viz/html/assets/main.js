// What the reader can do, and the wiring of the controls.

let hueOf = null;

function choose(step, row) {
  Object.assign(state, { step, row, family: row < 0 ? [] : state.memory.family(row) });
  const panelHadFocus = byId("panel").contains(document.activeElement);
  showRegister();
  showStep();
  if (panelHadFocus) byId("panel").querySelector("button")?.focus({ preventScroll: true });
  for (const node of document.querySelectorAll("#graph .chosen, tr.chosen")) node.classList.remove("chosen");
  for (const node of document.querySelectorAll(`#step-${step}, tr[data-row="${row}"]`)) node.classList.add("chosen");
  chart.recolour(hueOf);
}

const chooseRow = (row) => choose(state.step, row);

function goToRow(row) {
  chooseRow(row);
  if (row >= 0) revealRow(row);
}

function goToStep(step) {
  choose(clamp(step, 0, plan.stepCount - 1), state.row);
  revealStep(state.step);
}

const goToPeak = () => goToStep(state.memory.peakStep(state.chain));

// To the next register above or below, among those live at the step.
function moveAddress(direction) {
  const { memory } = state;
  const rows = memory.liveAt(state.step, state.chain).map((entry) => entry.row).sort((a, b) => memory.offset[a] - memory.offset[b]);
  if (rows.length) goToRow(rows[clamp(rows.indexOf(state.row) + direction, 0, rows.length - 1)]);
}

function applyColouring() {
  const found = colouring(state.memory, byId("colour").value);
  const swatch = (hue) => element("i", { className: "swatch", style: `background: ${hue}` });
  const entries = found.legend.map(([name, hue]) => element("span", {}, swatch(hue), shortened(name, 32)));
  const marks = [
    state.memory.overwrites.some((source) => source >= 0) && "▸ overwrites its input",
    state.memory.faulty.length > 0 && "red outline: involved in a fault",
    state.memory.partOf.some((wholes) => wholes.length) && `dashed outline: a ${plan.noun} and its parts`,
    "#: a block's mem_shared_id",
    state.memory.capacity !== null && `╌ capacity${plan.hasTail ? " left for the head" : ""}`,
    state.old && "┈ baseline",
    `stronger colour: live at the chosen ${plan.positionNoun}`,
  ];
  byId("legend").replaceChildren(...entries, ...marks.filter(Boolean).map((mark) => element("span", {}, mark)));
  hueOf = found.hueOf;
  chart.recolour(hueOf);
}

function showMatches() {
  const query = byId("search").value.trim();
  state.matches = query ? state.found.filter((match) => match.memory === state.memory).map((match) => match.row) : null;
  const elsewhere = query ? state.found.length - state.matches.length : 0;
  byId("matches").textContent = query ? `${grouped(state.found.length)} found${elsewhere ? `, ${grouped(elsewhere)} in other memories` : ""}` : "";
  showTable();
  chart.recolour(hueOf);
}

function showMemory(memory) {
  if (memory !== state.memory) applyMemory(plan.memories.indexOf(memory));
}

function applySearch() {
  const query = byId("search").value.trim();
  state.found = query ? search(query) : [];
  showMemory(state.found[0]?.memory ?? state.memory);
  showMatches();
}

function nextMatch(direction) {
  const { found } = state;
  if (!found.length) return;
  const now = found.findIndex((match) => match.memory === state.memory && match.row === state.row);
  const index = now < 0 ? 0 : (now + direction + found.length) % found.length;
  showMemory(found[index].memory);
  byId("matches").textContent = `${grouped(index + 1)} of ${grouped(found.length)}`;
  goToRow(found[index].row);
}

function find(query) {
  byId("search").value = query;
  applySearch();
  if (state.found[0]?.score === 2) goToRow(state.found[0].row);
}

function goToTable() {
  (byId("registers").querySelector("tr.chosen button") ?? byId("registers").querySelector("button")).focus();
}

// A task of the graph shows the live bytes of its own memory.
function goToTask(step) {
  showMemory(step === plan.memories[0].peak ? plan.memories[0] : (plan.memories[plan.steps.memory[step]] ?? state.memory));
  goToStep(step);
}

function applyChain() {
  Object.assign(state, { chain: byId("chain").value, row: -1, hovered: -1, matches: null });
  chart.measure();
  applyColouring();
  fitView();
  choose(state.memory.peakStep(state.chain), -1);
  showMatches();
}

function applyMemory(index) {
  const memory = plan.memories[index];
  Object.assign(state, { memory, old: plan.baseline?.memories.find((old) => old.title === memory.title) ?? null });
  byId("memory").value = index;
  document.querySelectorAll(".answer").forEach((answer, at) => (answer.hidden = at !== index));
  const chains = memory.chains.slice(0, 500).map(([id, , bytes]) => new Option(`Chain ${id}: ${binary(bytes)}`, id));
  if (memory.chain.includes(null)) chains.push(new Option("Not shared", "null"));
  byId("chain").replaceChildren(new Option("All chains", ALL_CHAINS), ...chains);
  byId("chain").hidden = chains.length < 2;
  applyChain();
}

function setTheme(dark) {
  document.documentElement.dataset.theme = dark ? "dark" : "light";
  if (state.memory) chart.recolour(hueOf);
}

function clearChoices() {
  find("");
  chooseRow(-1);
}

const KEYS = {
  "+": () => zoomOnChoice(0.5),
  "=": () => zoomOnChoice(0.5),
  "-": () => zoomOnChoice(2),
  0: fitView,
  p: goToPeak,
  P: goToPeak,
  t: goToTable,
  T: goToTable,
  "/": () => byId("search").select(),
  Escape: clearChoices,
};
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function pressKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const arrow = event.target === chart.canvas && ARROWS[event.key];
  if (event.target === byId("search") && event.key === "Enter") nextMatch(event.shiftKey ? -1 : 1);
  else if (event.target.matches("input, select") && event.key !== "Escape") return;
  else if (arrow && event.shiftKey) pan(arrow[0] / 5, arrow[1] / 5);
  else if (arrow && arrow[0]) goToStep(state.step + arrow[0]);
  else if (arrow) moveAddress(arrow[1]);
  else if (Object.hasOwn(KEYS, event.key)) KEYS[event.key]();
  else return;
  event.preventDefault();
}

function act(event) {
  const node = event.target.closest("[data-row], [data-step], [data-layer], [data-find], #graph .node");
  if (!node) return;
  const { row, step, layer, find: query } = node.dataset;
  if (row !== undefined) goToRow(Number(row));
  else if (query !== undefined) find(query);
  else if (layer !== undefined) find(LAYER_PREFIX + layer);
  else if (step !== undefined) goToStep(Number(step));
  else goToTask(Number(node.id.replace("step-", "")));
  byId("explorer").scrollIntoView({ block: "nearest" });
}

function centreGraphOnPeak() {
  const [frame, node] = [byId("graph"), document.querySelector("#graph .collision") ?? document.querySelector("#graph .peak")];
  if (!node) return;
  const picture = frame.querySelector("svg");
  const natural = picture.width.baseVal.value;
  picture.style.width = `${clamp(frame.clientWidth - 20, 0.7 * natural, 0.85 * natural)}px`; // any smaller is hard to read
  const [outer, inner] = [frame.getBoundingClientRect(), node.getBoundingClientRect()];
  frame.scrollBy(inner.x - outer.x + (inner.width - outer.width) / 2, inner.y - outer.y + (inner.height - outer.height) / 2);
}

const darkPreferred = matchMedia("(prefers-color-scheme: dark)");
const LISTENERS = [
  [document, "click", act],
  [document, "keydown", pressKey],
  [darkPreferred, "change", () => setTheme(darkPreferred.matches)],
  [byId("theme"), "click", () => setTheme(document.documentElement.dataset.theme !== "dark")],
  [byId("search"), "input", applySearch],
  [byId("memory"), "change", () => applyMemory(Number(byId("memory").value))],
  [byId("chain"), "change", applyChain],
  [byId("colour"), "change", applyColouring],
  [byId("zoom-in"), "click", () => zoomOnChoice(0.5)],
  [byId("zoom-out"), "click", () => zoomOnChoice(2)],
  [byId("reset"), "click", fitView],
  [byId("to-peak"), "click", goToPeak],
  [byId("skip"), "click", goToTable],
  [byId("more"), "click", showMoreRows],
  [chart.canvas, "pointerdown", startDrag],
  [chart.canvas, "pointermove", movePointer],
  [chart.canvas, "pointerup", endDrag],
  [chart.canvas, "pointercancel", endDrag],
  [chart.canvas, "pointerleave", () => hover(null)],
  [chart.canvas, "wheel", turnWheel],
];

for (const [target, type, listener] of LISTENERS) target.addEventListener(type, listener, { passive: false });
setTheme(darkPreferred.matches);
byId("memory").append(...plan.memories.map((memory, index) => new Option(`${shortened(memory.title, 30)}: ${binary(memory.arena)}`, index)));
byId("memory").hidden = plan.memories.length < 2;
byId("colour").value = plan.mode === "blocks" ? "block" : "kind";
applyMemory(0);
chart.draw();
new ResizeObserver(() => chart.redraw()).observe(chart.canvas);
centreGraphOnPeak();
