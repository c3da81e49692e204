// The plan, as page_data.py lays it out, and the questions that the views ask of it.

const ALL_CHAINS = "all";

function columns(table, count) {
  const filled = (column) => (Array.isArray(column) ? column : new Array(count).fill(column.all));
  return Object.fromEntries(Object.entries(table).map(([key, column]) => [key, filled(column)]));
}

class Memory {
  constructor(plan, data) {
    Object.assign(this, data, columns(data.registers, data.count), { plan, title: data.name });
    this.rows = Array.from({ length: this.count }, (_, row) => row);
    // Each box is one register's bytes over a run of steps; only a register with gaps has several.
    const boxes = this.rows.flatMap((row) => this.partsOf(row).map((part) => [row, ...part]));
    const column = (index) => Float64Array.from(boxes, (box) => Number(box[index]));
    this.boxes = { row: column(0), lower: column(1), upper: column(2), begin: column(3), end: column(4) };
  }

  partsOf(row) {
    const end = Number(this.offset[row]) + Number(this.size[row]);
    return this.parts[row] ?? (this.size[row] ? [[this.lower[row], this.upper[row], this.offset[row], end]] : []);
  }

  inChain(row, chain) {
    return chain === ALL_CHAINS || String(this.chain[row]) === chain;
  }

  curve(chain) {
    const { row, lower, upper, begin, end } = this.boxes;
    const heights = new Float64Array(this.plan.stepCount + 1);
    for (let box = 0; box < row.length; box++) {
      if (!this.inChain(row[box], chain)) continue;
      heights[lower[box]] += end[box] - begin[box];
      heights[upper[box]] -= end[box] - begin[box];
    }
    for (let step = 1; step < heights.length; step++) heights[step] += heights[step - 1];
    return heights.subarray(0, -1);
  }

  peakStep(chain) {
    return this.chains.find(([id]) => String(id) === chain)?.[1] ?? this.peak;
  }

  bytesAt(row, step) {
    if (step < this.lower[row] || step >= this.upper[row]) return 0n;
    if (!this.parts[row]) return BigInt(this.size[row]);
    const part = this.parts[row].find(([lower, upper]) => lower <= step && step < upper);
    return part ? BigInt(part[3]) - BigInt(part[2]) : 0n;
  }

  liveAt(step, chain) {
    const near = this.rows.filter((row) => this.lower[row] <= step && step < this.upper[row] && this.inChain(row, chain));
    const live = near.map((row) => ({ row, bytes: this.bytesAt(row, step) })).filter((entry) => entry.bytes);
    return live.sort((a, b) => Number(b.bytes - a.bytes));
  }

  rowAt(step, address) {
    const { row, lower, upper, begin, end } = this.boxes;
    for (let box = 0; box < row.length; box++) {
      if (lower[box] <= step && step < upper[box] && begin[box] <= address && address < end[box]) return row[box];
    }
    return -1;
  }

  addresses(row) {
    return [Number(this.offset[row]), Number(this.offset[row]) + Number(this.size[row])];
  }

  // The addresses that the registers of each key cover, from the lowest to the highest.
  extents(keys) {
    const found = new Map();
    for (const row of this.rows.filter((row) => this.size[row])) {
      const [begin, end] = this.addresses(row);
      const [low, high] = found.get(String(keys[row])) ?? [begin, end];
      found.set(String(keys[row]), [Math.min(low, begin), Math.max(high, end)]);
    }
    return found;
  }

  layer(row) {
    if (this.writer[row] >= 0) return this.plan.steps.layer[this.writer[row]];
    return this.input[row] ? "(inputs)" : "(state)";
  }

  lastUse(row) {
    return this.users[row].at(-1) ?? Math.max(this.writer[row], 0);
  }

  lastStep(row) {
    return Math.max(this.upper[row] - 1, this.lastUse(row));
  }

  // Of all its copies.
  unpadded(row) {
    return BigInt(this.size[row]) - BigInt(this.padding[row]);
  }

  // As why_live in text/explanation.py.
  reason(row, step) {
    if (this.plan.kinds[this.kind[row]] === "scratch") return "scratch, which the kernel needs while it runs";
    if (this.hold[row]) return this.plan.holds[this.hold[row]];
    const [isWritten, isUsed, isNeeded] = [this.writer[row] === step, this.users[row].includes(step), this.users[row].at(-1) > step];
    let now = isWritten ? "written here" : isUsed ? "used here" : "";
    if (!isWritten && isNeeded && this.gaps[row].some(([lower, upper]) => lower <= step && step < upper)) now = now ? `${now}, partly in use` : "partly in use";
    const covered = this.overlaps[row].reduce((sum, [, bytes]) => sum + BigInt(bytes), 0n);
    if (isWritten && this.overlaps[row].length) now += ` over ${sizeText(covered)} of its input`;
    if (!isNeeded && isUsed) return `${now}, for the last time`;
    if (!isNeeded) return isWritten ? `${now}, and needed only here` : "an input that nothing reads";
    return `${now && `${now}, `}needed until ${this.plan.stepText(this.lastUse(row))}`;
  }

  // Those that hold its writer back, and those that wait for one of its users.
  ctrlOf(row) {
    const users = new Set(this.users[row].length ? this.users[row] : [this.writer[row]]);
    return this.plan.ctrl.filter(([source, target]) => target === this.writer[row] || users.has(source));
  }

  // The registers that follow each other in place, in order.
  family(row) {
    this.takers ??= new Map(this.overwrites.map((source, taker) => [source, taker]));
    const members = new Set([row]);
    for (const member of members) {
      if (this.overwrites[member] >= 0) members.add(this.overwrites[member]);
      if (this.takers.has(member)) members.add(this.takers.get(member));
    }
    return [...members].sort((a, b) => this.lower[a] - this.lower[b] || this.upper[a] - this.upper[b]);
  }

  // The registers that lie inside it, each with its start there, from the lowest.
  partsIn(row) {
    const inside = (part) => this.partOf[part].filter(([whole]) => whole === row).map(([, start]) => [part, start]);
    return this.rows.flatMap(inside).sort((a, b) => a[1] - b[1]);
  }

  wholes() {
    const boxes = new Map();
    for (const [part, whole] of this.rows.flatMap((row) => this.partOf[row].map(([whole]) => [row, whole]))) {
      const [lower, upper] = boxes.get(whole) ?? [this.lower[whole], this.upper[whole]];
      boxes.set(whole, [Math.min(lower, this.lower[part]), Math.max(upper, this.upper[part]), ...this.addresses(whole)]);
    }
    return [...boxes.values()];
  }

  // For each of its bytes, the last register to hold it before, and the first after.
  neighbours(row) {
    const [begin, end] = this.addresses(row);
    const meets = (other) => Math.max(this.addresses(other)[0], begin) < Math.min(this.addresses(other)[1], end);
    const rivals = this.rows.filter((other) => other !== row && meets(other));
    const boxes = rivals.flatMap((other) => this.partsOf(other).map((part) => [other, ...part.map(Number)]));
    // One with gaps gives up some of its bytes before it ends.
    const firstFree = this.parts[row] ? this.lower[row] + 1 : this.upper[row];
    const before = boxes.filter(([, , upper]) => upper <= this.lower[row]).sort((a, b) => b[2] - a[2]);
    const after = boxes.filter(([other]) => this.lower[other] >= firstFree).sort((a, b) => a[1] - b[1]);
    return [this.unhidden(before, begin, end), this.unhidden(after, begin, end)];
  }

  unhidden(nearestFirst, begin, end) {
    const found = new Set();
    let uncovered = [[begin, end]];
    for (const [other, , , low, high] of nearestFirst) {
      if (!uncovered.some(([a, b]) => a < high && low < b)) continue;
      found.add(other);
      uncovered = uncovered.flatMap(([a, b]) => [[a, Math.min(b, low)], [Math.max(a, high), b]]).filter(([a, b]) => a < b);
    }
    return [...found];
  }
}

class Plan {
  constructor(data) {
    Object.assign(this, data);
    this.steps = columns(data.steps, data.stepCount);
    this.memories = data.memories.map((memory) => new Memory(this, memory));
    this.baseline = data.baseline ? new Plan(data.baseline) : null;
  }

  stepName(step) {
    return this.steps.name[step] || `time ${this.steps.position[step]}`;
  }

  // As step_text in text/explanation.py.
  stepText(step) {
    const [name, position] = [this.steps.name[step], this.steps.position[step]];
    return name && position !== "start" && !name.includes("#") ? `${name} (position ${position})` : this.stepName(step);
  }
}

const plan = new Plan(JSON.parse(byId("data").textContent));

// All that the reader has chosen. `old` is the baseline's memory of the same name; `view` is in steps and bytes.
// `found` is what the search has found in all memories, and `matches` are the rows of it in this one.
const state = {
  memory: null, old: null, chain: ALL_CHAINS, step: 0, row: -1, family: [], found: [], matches: null, hovered: -1,
  view: { x0: 0, x1: 1, y0: 0, y1: 1 },
};
