// All that the page says of one memory. Each register is chosen by its row of the table, and its lists are opened.
async (index) => {
  const all = (selector, root = document) => [...root.querySelectorAll(selector)];
  const unfold = async (root) => {
    const folds = all(`${root} details`);
    await Promise.all(folds.map((fold) => new Promise((done) => Object.assign(fold, { ontoggle: done, open: true }))));
  };
  const full = (node) => node.matches?.("button[title]") ? node.title : node.children?.length ? [...node.childNodes].map(full).join("") : node.textContent;
  const items = (dd) => [...dd.childNodes].flatMap((node) => (node.matches?.("details") ? [...node.children].slice(1) : [node])).map(full);
  const choice = document.getElementById("memory");
  Object.assign(choice, { value: index }).dispatchEvent(new Event("change"));
  await unfold("#step");
  while (!document.getElementById("more").hidden) document.getElementById("more").click();
  const entries = (selector) => all(selector).map((entry) => [...entry.children].map((child) => child.title));
  const found = { live: entries("#step [data-row]"), layers: entries("#step [data-layer]"), option: choice.selectedOptions[0].text, cards: [] };
  found.answer = all(".answer:not([hidden]) span[title$=' B']:not(.faint)").map((node) => node.title);
  for (const row of all("#registers tbody tr")) {
    row.click();
    await unfold("#register");
    const facts = all("#register dt").map((dt) => [dt.textContent, items(dt.nextSibling)]);
    found.cards.push({ ...Object.fromEntries(facts), cells: [...row.cells].map(full) });
  }
  found.rounded = all("span[title$=' B']:not(.faint)").map((node) => [node.title, node.textContent]);
  return found;
}
