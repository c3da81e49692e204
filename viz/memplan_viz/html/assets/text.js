// Figures and elements. The scripts are joined into one module, in the order that page.py gives.
// Names only ever become text nodes. A byte count past 2^53 arrives as a string, and is summed as a BigInt.

const byId = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const grouped = new Intl.NumberFormat("en-US").format;
const exact = (bytes) => `${grouped(BigInt(bytes))} B`;
const powerOf = (bytes) => Math.min(Math.floor((BigInt(bytes).toString(2).length - 1) / 10), 6);
const unitName = (power) => `${"KMGTPE"[power - 1]}iB`;
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

// As format_size in util/units.py, which rounds a half to the even digit where toFixed would round it up.
function binary(bytes) {
  if (Number(bytes) < 1024) return `${bytes} B`;
  const power = powerOf(bytes);
  const size = Number(bytes) / 1024 ** power;
  const roundsDown = (size * 8) % 4 === 1; // .125 and .625; the only other halves are .375 and .875
  return `${(roundsDown ? size - 0.001 : size).toFixed(2)} ${unitName(power)}`;
}

// As percent in text/labels.py.
function percent(part, whole) {
  const share = Number(part) / Number(whole);
  if (share < 0.001 || (share > 0.999 && share < 1)) return share < 0.001 ? "<0.1%" : ">99.9%";
  return `${(100 * share - ((400 * share) % 4 === 1 ? 0.01 : 0)).toFixed(1)}%`;
}

// For an axis: with as many digits as tell apart addresses that are `tick` apart, or else in bytes.
function addressText(address, tick, highest) {
  const power = powerOf(Math.max(Math.floor(highest), 1));
  const digits = Math.max(Math.ceil(Math.log10(1024 ** power / tick)), 0) + (2 * tick < 1024 ** power);
  return !power || !address || digits > 5 ? exact(address) : `${(address / 1024 ** power).toFixed(digits)} ${unitName(power)}`;
}

const sizeText = (bytes) => (Number(bytes) < 1024 ? exact(bytes) : `${exact(bytes)} (${binary(bytes)})`);

function shortened(text, most) {
  if (text.length <= most) return text;
  const letters = [...text];
  if (letters.length <= most) return text;
  if (text.includes(";")) return shortened(text.split(";")[0], most - 2) + ";…"; // TFLite joins fused names so
  const head = text.includes("/") ? 0 : Math.floor(most / 2); // paths start alike
  return `${letters.slice(0, head).join("")}…${letters.slice(head + 1 - most).join("")}`;
}

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null));
  return node;
}

const sizeElement = (bytes) => element("span", { title: exact(bytes) }, binary(bytes));

// One listener in main.js acts on every element that carries a data-row, data-step, data-layer or data-find.
function withAction(node, action) {
  Object.assign(node.dataset, action);
  return node;
}

const link = (text, action) => withAction(element("button", { className: "link", title: text }, shortened(text, 60)), action);
