// The live-bytes curve, the ctrl registers and the arena maps, on one canvas and one time axis.

const LEAST_LEFT = 76, RIGHT = 46, CURVE_TOP = 22, CTRL_HEIGHT = 26, AXIS_HEIGHT = 24, MOST_OUTLINES = 300;

class Chart extends Surface {
  constructor(canvas) {
    super(canvas);
    this.waiting = false;
    this.left = LEAST_LEFT;
  }

  // After a change of memory or chain.
  measure() {
    const memories = [state.memory, state.old].filter(Boolean);
    this.maps = memories.map((memory) => ({ memory, curve: memory.curve(state.chain), blocks: memory.extents(memory.block) }));
    this.steps = Math.max(...memories.map((memory) => memory.plan.stepCount));
    const arena = Math.max(1, ...memories.map((memory) => Number(memory.arena)));
    const capacity = Number(state.memory.capacity ?? Infinity);
    this.top = capacity <= 2 * arena ? Math.max(arena, capacity) : arena;
    const highest = Math.max(1, ...this.maps.map((map) => map.curve.reduce((a, b) => Math.max(a, b), 0)));
    this.curveTop = state.chain === ALL_CHAINS ? Math.max(this.top, highest) : highest;
  }

  // After a change of theme, colouring, step or search.
  recolour(hueOf) {
    const style = getComputedStyle(document.body);
    const names = ["card", "well", "line", "ink", "faint", "blue", "wash", "accent", "bad"];
    this.theme = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`).trim()]));
    const dark = document.documentElement.dataset.theme === "dark";
    this.theme.strengths = dark ? [0.24, 0.66, 0.7, 0.74, 0.94, 0.97, 1] : [0.18, 0.4, 0.46, 0.52, 0.76, 0.86, 0.96];
    this.font = `11px ${style.fontFamily}`;
    for (const map of this.maps) Object.assign(map, rowPixels(map.memory, hueOf, this.theme));
    this.redraw();
  }

  redraw() {
    if (!this.waiting) requestAnimationFrame(() => this.draw());
    this.waiting = true;
  }

  x(step) {
    return this.left + ((step - state.view.x0) / (state.view.x1 - state.view.x0)) * this.width;
  }

  y(map, address) {
    return map.top + ((state.view.y1 - address) / (state.view.y1 - state.view.y0)) * map.height;
  }

  // What lies under a point of the canvas.
  locate(x, y) {
    const { x0, x1, y0, y1 } = state.view;
    const map = this.maps.find(({ top, height }) => top <= y && y < top + height);
    const inside = this.left <= x && x < this.left + this.width;
    const address = map ? y1 - ((y - map.top) / map.height) * (y1 - y0) : null;
    return { inside, map, address, time: x0 + ((x - this.left) / this.width) * (x1 - x0), onCtrl: !map && y > this.curveBottom };
  }

  layOut() {
    const { clientWidth, clientHeight } = this.canvas;
    this.ratio = devicePixelRatio;
    const size = { width: Math.round(clientWidth * this.ratio), height: Math.round(clientHeight * this.ratio) };
    if (this.canvas.width !== size.width || this.canvas.height !== size.height) Object.assign(this.canvas, size);
    this.pen.setTransform(this.ratio, 0, 0, this.ratio, 0, 0);
    this.pen.clearRect(0, 0, clientWidth, clientHeight);
    Object.assign(this.pen, { font: this.font, textBaseline: "middle" });
    this.bottom = clientHeight - AXIS_HEIGHT;
    this.curveBottom = CURVE_TOP + Math.round(clientHeight * 0.17);
    const first = this.curveBottom + (plan.ctrl.length ? CTRL_HEIGHT : 0);
    const each = Math.floor((this.bottom - first) / this.maps.length);
    const gap = state.old ? 22 : 12;
    this.maps.forEach((map, index) => Object.assign(map, { top: first + index * each + gap, height: each - gap }));
    for (const map of this.maps) map.ticks = this.addressTicks(map);
    const widths = this.maps[0].ticks.map(([, text]) => this.pen.measureText(text).width);
    this.left = Math.max(LEAST_LEFT, Math.ceil(Math.max(0, ...widths)) + 12);
    this.width = Math.max(clientWidth - this.left - RIGHT, 10);
  }

  draw() {
    this.waiting = false;
    this.layOut();
    this.drawCurves();
    this.drawCtrl();
    for (const map of this.maps) this.drawMap(map);
    this.drawTimeAxis();
    this.drawCursors();
    this.canvas.dataset.view = Object.values(state.view).join(" ");
  }

  clip(top, height) {
    this.pen.save();
    this.pen.clip(new Path2D(`M${this.left} ${top}h${this.width}v${height}H${this.left}z`));
  }

  curveY(bytes) {
    return this.curveBottom - (bytes / this.curveTop) * (this.curveBottom - CURVE_TOP);
  }

  // Where steps outnumber pixels, each pixel shows the highest of its steps, so that no peak is lost.
  curvePath(curve) {
    const { x0, x1 } = state.view;
    const stop = Math.min(Math.ceil(x1), curve.length);
    const stride = Math.ceil((x1 - x0) / this.width);
    let step = Math.floor(x0 / stride) * stride;
    let path = `M${this.x(step)} ${this.curveBottom}`;
    while (step < stop) {
      let highest = 0;
      for (const last = Math.min(step + stride, stop); step < last; step++) highest = Math.max(highest, curve[step]);
      path += `V${this.curveY(highest).toFixed(1)}H${this.x(step).toFixed(1)}`;
    }
    return `${path}V${this.curveBottom}`;
  }

  drawCurves() {
    const { theme } = this;
    const [path, oldPath] = this.maps.map((map) => this.curvePath(map.curve));
    this.text(binary(this.curveTop), this.left - 8, CURVE_TOP, theme.faint, "right");
    this.text("live bytes", this.left - 8, (CURVE_TOP + this.curveBottom) / 2, theme.faint, "right");
    this.clip(CURVE_TOP - 2, this.curveBottom - CURVE_TOP + 3);
    this.stroke(`M${this.left} ${CURVE_TOP + 0.5}h${this.width}M${this.left} ${this.curveBottom + 0.5}h${this.width}`, theme.line);
    this.fill(path, theme.wash);
    this.stroke(path, theme.blue);
    if (oldPath) this.stroke(oldPath, theme.ink, [2, 2]);
    if (state.chain === ALL_CHAINS) this.drawCapacity(this.curveY(state.memory.capacity));
    this.pen.restore();
  }

  drawCapacity(y) {
    if (state.memory.capacity !== null && y >= 0) this.stroke(`M${this.left} ${y + 0.5}h${this.width}`, this.theme.bad, [7, 4], 1.5);
  }

  drawCtrl() {
    if (!plan.ctrl.length) return;
    const y = this.curveBottom + CTRL_HEIGHT + 4;
    this.text("waits", this.left - 8, y - 10, this.theme.faint, "right");
    this.clip(this.curveBottom + 1, CTRL_HEIGHT + 8);
    const seen = new Set();
    for (const [source, target] of plan.ctrl) {
      const [from, to] = [Math.round(this.x(source + 0.5)), Math.round(this.x(target + 0.5))];
      const chosen = source === state.step || target === state.step;
      const key = `${from >> 2} ${to >> 2} ${chosen}`;
      if (Math.max(from, to) < this.left || Math.min(from, to) > this.left + this.width || seen.has(key)) continue;
      seen.add(key);
      const [a, b] = [from, to].map((x) => clamp(x, -this.width, 3 * this.width)); // dashes cost even out of sight
      const lift = y - clamp(Math.abs(to - from) / 3, 14, CTRL_HEIGHT + 6);
      const colour = chosen ? this.theme.ink : this.theme.faint;
      this.stroke(`M${a} ${y}C${a} ${lift} ${b} ${lift} ${b} ${y - 3}`, colour, [3, 2], chosen ? 1.5 : 0.6);
      this.fill(`M${to} ${y + 1}l-2.5 -5h5z`, colour);
    }
    this.pen.restore();
  }

  drawMap(map) {
    const { memory } = map;
    const [width, height] = [this.width, map.height].map((length) => Math.round(length * this.ratio));
    if (map.image?.width !== width || map.image.height !== height) map.image = new ImageData(width, height);
    const roomy = rasterise(map.image, memory, map.pixels, this.theme.well, this.ratio);
    this.pen.putImageData(map.image, Math.round(this.left * this.ratio), Math.round(map.top * this.ratio));
    this.clip(map.top, map.height);
    for (const [row, x, y, ...size] of roomy) if (!map.faded[row]) this.drawLabel(memory, row, this.left + x, map.top + y, ...size);
    this.drawCapacity(this.y(map, state.memory.capacity));
    if (memory === state.memory) {
      if (state.matches?.length <= MOST_OUTLINES) this.outline(map, state.matches, this.theme.blue, 1);
      this.outline(map, memory.faulty, this.theme.bad, 2.5);
      this.outline(map, state.family, this.theme.ink, 1);
      this.outlineWholes(map);
      this.outline(map, [state.hovered], this.theme.ink, 1);
      this.outline(map, [state.row], this.theme.ink, 2.5);
    }
    this.pen.restore();
    if (state.old) this.text(`${memory === state.old ? "Baseline" : "Now"}: ${binary(memory.arena)}`, this.left, map.top - 9, this.theme.ink);
    this.drawAddressAxis(map);
    this.drawBlocks(map);
  }

  drawLabel(memory, row, x, y, width, height) {
    const inPlace = memory.overwrites[row] >= 0;
    if (inPlace) this.fill(`M${x} ${y + height / 2 - 3.5}l4.5 3.5l-4.5 3.5z`, LABEL_INK);
    const indent = inPlace ? 7 : 4;
    const [name, size] = [memory.name[row], `${memory.parts[row] ? "≤ " : ""}${binary(memory.unpadded(row))}`];
    const level = height >= 11 && this.fitted(name, width - indent - 2);
    if (level) return this.drawLines(level, size, x + indent, y + height / 2, width - indent - 2, height);
    const upright = width >= 12 + indent && this.fitted(name, height - 8);
    if (!upright) return;
    this.pen.save();
    this.pen.transform(0, -1, 1, 0, x + (width + indent - 4) / 2, y + height - 4);
    this.drawLines(upright, size, 0, 0, height - 8, width - indent);
    this.pen.restore();
  }

  // The whole of each register that others are parts of, from the first of them to the last.
  outlineWholes(map) {
    map.wholes ??= map.memory.wholes();
    if (map.wholes.length <= MOST_OUTLINES) this.outlineBoxes(map, map.wholes, this.theme.faint, 1, [4, 2]);
  }

  outline(map, rows, colour, lineWidth) {
    this.outlineBoxes(map, rows.flatMap((row) => (row < 0 ? [] : map.memory.partsOf(row))), colour, lineWidth, []);
  }

  outlineBoxes(map, boxes, colour, lineWidth, dashes) {
    let path = "";
    for (const part of boxes) {
      const [left, right] = part.slice(0, 2).map((step) => clamp(this.x(step), 0, 2 * this.left + this.width));
      const [bottom, top] = part.slice(2).map((address) => clamp(this.y(map, address), 0, this.bottom + 9));
      path += `M${left} ${top}h${Math.max(right - left - 1, 1)}v${Math.max(bottom - top - 1, 1)}H${left}z`;
    }
    this.stroke(path, colour, dashes, lineWidth);
  }

  // Addresses, and their labels.
  addressTicks(map) {
    const { y0, y1 } = state.view;
    const tick = 2 ** Math.max(Math.ceil(Math.log2(((y1 - y0) * 34) / map.height)), 0);
    const first = Math.ceil(y0 / tick);
    const addresses = Array.from({ length: clamp(Math.floor(y1 / tick) - first + 1, 0, 40) }, (_, index) => (first + index) * tick);
    return addresses.map((address) => [address, addressText(address, tick, y1)]);
  }

  drawAddressAxis(map) {
    for (const [address, text] of map.ticks) this.text(text, this.left - 8, this.y(map, address), this.theme.faint, "right");
  }

  // A bracket along the right edge for each mem_shared_id.
  drawBlocks(map) {
    for (const [block, [begin, end]] of map.blocks) {
      const [top, bottom] = [end, begin].map((address) => clamp(this.y(map, address), map.top, map.top + map.height));
      if (block < 0 || bottom - top < 3) continue;
      this.stroke(`M${this.left + this.width + 2} ${top + 0.5}h3.5V${bottom - 1.5}h-3.5`, this.theme.faint);
      if (bottom - top >= 12) this.text(`#${block}`, this.left + this.width + 9, (top + bottom) / 2);
    }
  }

  drawTimeAxis() {
    const { x0, x1 } = state.view;
    const least = ((x1 - x0) * 56) / this.width;
    const power = 10 ** Math.max(Math.floor(Math.log10(least)), 0);
    const tick = [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
    const shift = plan.steps.position[0] === "start" && tick > 1 ? 1 : 0;
    this.text(plan.positionNoun, this.left - 8, this.bottom + 13, this.theme.faint, "right");
    for (let step = Math.floor(x0 / tick) * tick + shift; step < Math.min(x1, plan.stepCount); step += tick) {
      const x = this.x(step + 0.5);
      if (x > this.left - 2 && x < this.left + this.width) this.text(plan.steps.position[step], x, this.bottom + 13, this.theme.faint, "center");
    }
  }

  drawCursors() {
    const peak = state.memory.peakStep(state.chain);
    const [peakX, stepX] = [peak, state.step].map((step) => Math.round(this.x(step + 0.5)) + 0.5);
    const visible = (x) => x >= this.left && x <= this.left + this.width + 1;
    if (state.step !== peak && visible(stepX)) this.stroke(`M${stepX} ${CURVE_TOP}V${this.bottom}`, this.theme.ink);
    if (!visible(peakX)) return;
    this.stroke(`M${peakX} ${CURVE_TOP - 4}V${this.bottom}`, `${this.theme.accent}a0`);
    this.fill(`M${peakX} ${CURVE_TOP - 2}l-5 -9h10z`, this.theme.accent);
    const side = peakX > this.left + this.width - 90 ? -1 : 1;
    const text = `peak ${binary(this.maps[0].curve[peak])}`;
    this.text(text, peakX + 9 * side, CURVE_TOP - 8, this.theme.accent, side < 0 ? "right" : "left");
  }
}

const chart = new Chart(byId("chart"));
