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

function remainder(entries, noun) {
  if (!entries.length) return [];
  return [element("p", { className: "faint" }, `and ${counted(entries.length, noun)}, `, sizeElement(total(entries)))];
}

function layerEntries(live) {
  const sums = new Map();
  for (const { row, bytes } of live) sums.set(state.memory.layer(row), (sums.get(state.memory.layer(row)) ?? 0n) + bytes);
  if (sums.size === 1 && sums.has("(no layer)")) return [];
  const layers = [...sums].map(([layer, bytes]) => ({ layer, bytes })).sort((a, b) => Number(b.bytes - a.bytes));
  const buttons = layers.map(({ layer, bytes }) => entryButton(layer, bytes, layers[0].bytes, { find: layer }));
  const rest = layers.slice(MOST_LAYERS);
  const summary = element("summary", { className: "faint" }, `${counted(rest.length, "more layer")}, `, sizeElement(total(rest)));
  const folded = rest.length ? [element("details", {}, summary, ...buttons.slice(MOST_LAYERS, 200))] : [];
  return [element("h4", {}, "By layer"), ...buttons.slice(0, MOST_LAYERS), ...folded];
}

function showStep() {
  const { memory, step } = state;
  const live = memory.liveAt(step, state.chain);
  const { op, chain } = plan.steps;
  const facts = [counted(live.length, "register"), !plan.stepName(step).includes(op[step]) && op[step], memory.chains.length > 1 && chain[step] !== null && `chain ${chain[step]}`];
  const ctrl = plan.ctrl.filter(([source, target]) => source === step || target === step).slice(0, MOST_LINKS);
  const entry = ({ row, bytes }) => entryButton(memory.name[row], bytes, live[0].bytes, { row }, memory.reason(row, step));
  byId("step").replaceChildren(
    element("h3", {}, `${step === memory.peakStep(state.chain) ? "Peak: " : ""}${shortened(plan.stepText(step), 100)}`),
    element("p", { className: "faint" }, sizeElement(total(live)), ` live in ${shortened(facts.filter(Boolean).join(" · "), 100)}`),
    ...ctrl.map((one) => element("p", { className: "faint" }, `ctrl: ${ctrlText(one)}`)),
    ...(live.length ? [...layerEntries(live), element("h4", {}, "Live here, largest first")] : []),
    ...live.slice(0, MOST_LIVE).map(entry),
    ...remainder(live.slice(MOST_LIVE), "smaller register"),
  );
}

function limited(items, toNode, none = null) {
  const more = items.length > MOST_LINKS ? [element("span", {}, `and ${grouped(items.length - MOST_LINKS)} more`)] : [];
  return items.length ? [...items.slice(0, MOST_LINKS).map(toNode), ...more] : none;
}

function registerFacts(memory, row) {
  const rowLink = (other) => link(memory.name[other], { row: other });
  const placeLink = (other, start) => link(`${memory.name[other]} at byte ${grouped(start)}`, { row: other });
  const stepLink = (step) => link(plan.stepText(step), { step });
  const [before, after] = memory.neighbours(row);
  const { rank } = plan.steps;
  return {
    id: memory.id[row],
    shape: memory.shape[row],
    size: sizeText(memory.size[row]),
    copies: memory.copies[row] > 1 && String(memory.copies[row]),
    padding: memory.padding[row] && exact(memory.padding[row]),
    offset: exact(memory.offset[row]),
    sharing: memory.block[row] < 0 ? "not shared" : `mem_shared_id ${memory.block[row]}`,
    live: `steps ${rank[memory.lower[row]]} to ${rank[memory.lastStep(row)]}${memory.hold[row] ? `: ${memory.reason(row)}` : ""}`,
    writer: memory.writer[row] < 0 ? "none" : [stepLink(memory.writer[row])],
    readers: limited(memory.users[row], stepLink, "none"),
    views: limited(memory.views[row], (name) => element("span", {}, name)),
    "in place with": limited(state.family.filter((other) => other !== row), rowLink),
    "part of": limited(memory.partOf[row], ([whole, start]) => placeLink(whole, start)),
    parts: limited(memory.partsIn(row), ([part, start]) => placeLink(part, start)),
    "bytes before": limited(before, rowLink, "unused"),
    "bytes after": limited(after, rowLink, "unused"),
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
