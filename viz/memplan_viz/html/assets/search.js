// Finding registers in every memory.

const LAYER_PREFIX = "layer:"; // a query that starts so takes just that layer, and none that begins like it

function writerWords(memory, row) {
  const { name, op, path } = plan.steps;
  return memory.writer[row] < 0 ? [] : [name, op, path].map((column) => column[memory.writer[row]]);
}

const namesOf = (memory, row) => [memory.name[row], memory.id[row], ...memory.views[row]];

// 2 for its own name, 1 for its layer or its writer's name, and 0 for a part of any.
function exactness(memory, row, query) {
  if (namesOf(memory, row).includes(query)) return 2;
  return Number(memory.layer(row) === query || writerWords(memory, row).includes(query));
}

function rowsFor(memory, query) {
  if (query.startsWith(LAYER_PREFIX)) {
    const rows = memory.rows.filter((row) => memory.layer(row) === query.slice(LAYER_PREFIX.length));
    if (rows.length) return rows;
  }
  const wanted = query.toLowerCase();
  memory.words ??= memory.rows.map((row) => [...namesOf(memory, row), memory.layer(row), ...writerWords(memory, row)].join("\n").toLowerCase());
  return memory.rows.filter((row) => memory.words[row].includes(wanted));
}

// Exact matches come first, then those in the memory that is shown, then the largest.
function search(query) {
  const found = plan.memories.flatMap((memory) => rowsFor(memory, query).map((row) => ({ memory, row, score: exactness(memory, row, query) })));
  const order = (match) => (match.memory === state.memory ? -1 : plan.memories.indexOf(match.memory));
  return found.sort((a, b) => b.score - a.score || order(a) - order(b) || b.memory.size[b.row] - a.memory.size[a.row]);
}
