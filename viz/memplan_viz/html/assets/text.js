// Figures and elements. The scripts are joined into one module, in the order that page.py gives.
// Names only ever become text nodes. A byte count past 2^53 arrives as a string, and is summed as a BigInt.

const byId = (id) => document.getElementById(id);
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const grouped = new Intl.NumberFormat("en-US").format;
const exact = (bytes) => `${grouped(BigInt(bytes))} B`;
const counted = (count, noun) => `${grouped(count)} ${noun}${count === 1 ? "" : "s"}`;

function binary(bytes, digits = 2) {
  const size = Number(bytes);
  if (size < 1024) return `${size} B`;
  const power = Math.min(Math.floor(Math.log2(size) / 10), 6);
  return `${(size / 1024 ** power).toFixed(digits)} ${"KMGTPE"[power - 1]}iB`;
}

const sizeText = (bytes) => (Number(bytes) < 1024 ? exact(bytes) : `${binary(bytes)} (${exact(bytes)})`);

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

// One listener in main.js acts on every element that carries a data-row, data-step or data-find.
function withAction(node, action) {
  Object.assign(node.dataset, action);
  return node;
}

const link = (text, action) => withAction(element("button", { className: "link", title: text }, shortened(text, 60)), action);
