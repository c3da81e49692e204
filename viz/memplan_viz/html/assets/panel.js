// The side panel: what is live at the chosen step, and the chosen register's story.

const MOST_LIVE = 60, MOST_LAYERS = 4, MOST_LINKS = 6;

const total = (entries) => entries.reduce((sum, entry) => sum + entry.bytes, 0n);

function entryButton(name, bytes, largest, action, why = null) {
  const title = element("span", { title: name }, shortened(name, Math.floor(byId("panel").clientWidth / 6.6) - 15));
  const button = element("button", { className: "entry" }, title, sizeElement(bytes));
  if (why) button.append(element("span", { className: "why", title: why }, why));
  button.style.setProperty("--share", `${(100 * Number(bytes)) / Number(largest)}%`);
  button.classList.toggle("chosen", action.row === state.row);
  return withAction(button, action);
}

// A list that is made only when it is opened, since it may have thousands of entries.
function folded(items, toNode, ...summary) {
  const details = element("details", {}, element("summary", { className: "faint" }, ...summary));
  details.addEventListener("toggle", () => items.forEach((item) => details.append(toNode(item))), { once: true });
  return items.length ? [details] : [];
}

function remainder(entries, toNode, noun) {
  return folded(entries, toNode, `${counted(entries.length, noun)}, `, sizeElement(total(entries)));
}

function layerEntries(live) {
  const sums = new Map();
  for (const { row, bytes } of live) sums.set(state.memory.layer(row), (sums.get(state.memory.layer(row)) ?? 0n) + bytes);
  if (sums.size === 1 && sums.has("(no layer)")) return [];
  const layers = [...sums].map(([layer, bytes]) => ({ layer, bytes })).sort((a, b) => Number(b.bytes - a.bytes));
  const button = ({ layer, bytes }) => entryButton(layer, bytes, layers[0].bytes, { layer });
  return [element("h4", {}, "By layer"), ...layers.slice(0, MOST_LAYERS).map(button), ...remainder(layers.slice(MOST_LAYERS), button, "more layer")];
}

function showStep() {
  const { memory, step } = state;
  const live = memory.liveAt(step, state.chain);
  const { op, chain } = plan.steps;
  const facts = [counted(live.length, plan.noun), !plan.stepName(step).includes(op[step]) && op[step], memory.chains.length > 1 && chain[step] !== null && `chain ${chain[step]}`];
  const ctrl = plan.ctrl.filter(([source, target]) => source === step || target === step);
  const entry = ({ row, bytes }) => entryButton(memory.name[row], bytes, live[0].bytes, { row }, memory.reason(row, step));
  byId("step").replaceChildren(
    element("h3", {}, `${step === memory.peakStep(state.chain) ? "Peak: " : ""}${shortened(plan.stepText(step), 100)}`),
    element("p", { className: "faint" }, sizeElement(total(live)), ` live in ${shortened(facts.filter(Boolean).join(" · "), 100)}`),
    ...limited(ctrl, (one) => element("p", { className: "faint" }, `${plan.ctrlNoun}: ${ctrlText(one)}`), []),
    ...(live.length ? [...layerEntries(live), element("h4", {}, "Live here, largest first")] : []),
    ...live.slice(0, MOST_LIVE).map(entry),
    ...remainder(live.slice(MOST_LIVE), entry, `smaller ${plan.noun}`),
  );
}

function limited(items, toNode, none = null) {
  const rest = items.slice(MOST_LINKS);
  return items.length ? [...items.slice(0, MOST_LINKS).map(toNode), ...folded(rest, toNode, `${grouped(rest.length)} more`)] : none;
}

function registerSize(memory, row) {
  const [copies, padding] = [BigInt(memory.copies[row]), BigInt(memory.padding[row])];
  return sizeText(memory.unpadded(row) / copies) + (copies > 1 ? `, ${grouped(copies)} copies` : "") + (padding ? `, and ${exact(padding)} of padding` : "");
}

function shareOfPeak(memory, row) {
  const bytes = memory.bytesAt(row, memory.peak);
  if (bytes) return `${percent(bytes, total(memory.liveAt(memory.peak, ALL_CHAINS)))} of it; ${memory.reason(row, memory.peak)}`;
  const isTied = memory.partOf[row].length || memory.partsIn(row).length;
  if (isTied && memory.lower[row] <= memory.peak && memory.peak < memory.upper[row]) return `its bytes are counted as those of another ${plan.noun} that lies on them`;
  return "not live, so shrinking it does not lower the peak";
}

// The facts of `explain --register`, under the same names, and the register's layer and ctrl registers.
function registerFacts(memory, row) {
  const rowLink = (other) => link(memory.name[other], { row: other });
  const placeLink = (other, start) => link(`${memory.name[other]} at byte ${grouped(BigInt(start))}`, { row: other });
  const stepLink = (step) => link(plan.stepText(step), { step });
  const ctrlLink = (ctrl) => withAction(element("button", { className: "link" }, ctrlText(ctrl)), { step: ctrl[1] === memory.writer[row] ? ctrl[0] : ctrl[1] });
  const [before, after] = memory.neighbours(row);
  const begin = BigInt(memory.offset[row]);
  const sharing = memory.block[row] < 0 ? "not shared" : `mem_shared_id ${memory.block[row]}`;
  return {
    id: memory.id[row],
    shape: memory.shape[row],
    size: registerSize(memory, row),
    layer: memory.layer(row) !== "(no layer)" && [link(memory.layer(row), { layer: memory.layer(row) })],
    place: `bytes ${grouped(begin)} to ${grouped(begin + BigInt(memory.size[row]))} of ${memory.inWords}, ${sharing}`,
    live: `from ${plan.stepText(memory.lower[row])} to ${plan.stepText(memory.lastStep(row))}${memory.hold[row] ? `: ${plan.holds[memory.hold[row]]}` : ""}`,
    "written by": memory.writer[row] < 0 ? "none" : [stepLink(memory.writer[row])],
    "used by": limited(memory.users[row], stepLink, "none"),
    views: limited(memory.views[row], (name) => element("span", {}, name)),
    "in place on": memory.overwrites[row] >= 0 && [rowLink(memory.overwrites[row])],
    "overwritten by": limited(memory.rows.filter((other) => memory.overwrites[other] === row), rowLink),
    overlaps: limited(memory.overlaps[row], ([other, bytes]) => element("span", {}, `${sizeText(bytes)} of `, rowLink(other))),
    "overlapped by": limited(after.filter((other) => memory.overlaps[other].some(([source]) => source === row)), rowLink),
    "part of": limited(memory.partOf[row], ([whole, start]) => placeLink(whole, start)),
    parts: limited(memory.partsIn(row), ([part, start]) => placeLink(part, start)),
    "takes bytes from": limited(before, rowLink, "nothing"),
    "leaves bytes to": limited(after, rowLink, "nothing"),
    "at the peak": shareOfPeak(memory, row),
    waits: limited(memory.ctrlOf(row), ctrlLink),
  };
}

function showRegister() {
  const { memory, row } = state;
  if (row < 0) return byId("register").replaceChildren();
  const facts = Object.entries(registerFacts(memory, row)).filter(([, value]) => value);
  byId("register").replaceChildren(
    withAction(element("button", { className: "close", ariaLabel: "Close" }, "×"), { row: -1 }),
    element("h3", {}, memory.name[row]),
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, ...[value].flat())])),
  );
  byId("panel").scrollTop = 0;
}
