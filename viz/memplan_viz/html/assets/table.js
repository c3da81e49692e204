// The sortable table of registers. It follows the memory, the chain and the search.

const PAGE_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });
const writerName = (memory, row) => (memory.writer[row] < 0 ? "" : plan.stepName(memory.writer[row]));

// A column with a `cell` is a figure, sorted by its `key` as a number.
const COLUMNS = [
  { title: plan.noun[0].toUpperCase() + plan.noun.slice(1), key: (m, row) => m.name[row] },
  { title: "Size", key: (m, row) => m.size[row] - m.padding[row], cell: (m, row) => sizeElement(m.unpadded(row)), falling: true },
  { title: "Padding", key: (m, row) => m.padding[row], cell: (m, row) => (m.padding[row] ? exact(m.padding[row]) : ""), falling: true },
  { title: "Shape", key: (m, row) => m.shape[row] },
  { title: "Offset", key: (m, row) => m.offset[row], cell: (m, row) => grouped(BigInt(m.offset[row])) },
  { title: "mem_shared_id", key: (m, row) => m.block[row], cell: (m, row) => String(m.block[row]) },
  { title: "Live from", key: (m, row) => m.lower[row], cell: (m, row) => String(plan.steps.position[m.lower[row]]) },
  { title: "To", key: (m, row) => m.lastStep(row), cell: (m, row) => String(plan.steps.position[m.lastStep(row)]) },
  { title: "Kind", key: (m, row) => plan.kinds[m.kind[row]] },
  { title: "Layer", key: (m, row) => m.layer(row) },
  { title: "Written by", key: writerName },
];

const table = { column: COLUMNS[1], falling: true, rows: [], shown: 0 };

function sortTable(column) {
  table.falling = column === table.column ? !table.falling : Boolean(column.falling);
  table.column = column;
  showTable();
  byId("registers").querySelector("th[aria-sort] button").focus();
}

function headerCell(column) {
  const button = element("button", { className: "link", onclick: () => sortTable(column) }, column.title);
  const ariaSort = column === table.column ? (table.falling ? "descending" : "ascending") : null;
  return element("th", { className: column.cell ? "figure" : "", ariaSort }, button);
}

function bodyCell(column, row) {
  if (column.cell) return element("td", { className: "figure" }, column.cell(state.memory, row));
  const text = column.key(state.memory, row);
  return element("td", { className: "name", title: text }, column === COLUMNS[0] ? link(text, { row }) : text);
}

function showTable() {
  const { memory } = state;
  const keys = memory.rows.map((row) => table.column.key(memory, row));
  const compare = table.column.cell ? (a, b) => a - b : collator.compare;
  const sign = table.falling ? -1 : 1;
  table.rows = (state.matches ?? memory.rows).filter((row) => memory.inChain(row, state.chain));
  table.rows.sort((a, b) => sign * compare(keys[a], keys[b]) || a - b);
  const exactness = new Map(state.found.filter((match) => match.memory === memory).map((match) => [match.row, match.score]));
  if (exactness.size) table.rows.sort((a, b) => exactness.get(b) - exactness.get(a));
  table.shown = 0;
  const filtered = table.rows.length < memory.count ? `${grouped(table.rows.length)} of ` : "";
  byId("row-count").textContent = `${filtered}${grouped(memory.count)} with bytes of their own${plan.memories.length > 1 ? ` in ${memory.title}` : ""}`;
  byId("registers").tHead.replaceChildren(element("tr", {}, ...COLUMNS.map(headerCell)));
  byId("registers").tBodies[0].replaceChildren();
  showMoreRows();
}

function showMoreRows() {
  for (const row of table.rows.slice(table.shown, table.shown + PAGE_ROWS)) {
    const cells = COLUMNS.map((column) => bodyCell(column, row));
    byId("registers").tBodies[0].append(withAction(element("tr", { className: row === state.row ? "chosen" : "" }, ...cells), { row }));
  }
  table.shown += PAGE_ROWS;
  byId("more").hidden = table.shown >= table.rows.length;
}
