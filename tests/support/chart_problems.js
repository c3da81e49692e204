// What is wrong with an SVG's text in a column of 830 px.
// A text's box is taken to be one font size thick, since a browser adds the space between lines to it.
(source) => {
  document.body.innerHTML = `<div style="width: 830px">${source}</div>`;
  const svg = document.querySelector("svg"), problems = [];
  Object.assign(svg.style, { maxWidth: "100%", height: "auto" });
  const frame = svg.getBoundingClientRect();
  if (frame.height > 1600) problems.push(`${frame.height} px tall`);
  const boxes = [...svg.querySelectorAll("text")].filter((text) => text.getComputedTextLength()).map((text) => {
    const { a, b } = text.getScreenCTM(), size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
    const { x, y, width, height } = text.getBoundingClientRect(), [w, h] = a ** 2 > b ** 2 ? [width - 2, size] : [size, height - 2];
    return { name: text.firstChild.data, size, left: x + (width - w) / 2, right: x + (width + w) / 2, top: y + (height - h) / 2, bottom: y + (height + h) / 2 };
  });
  if (!boxes.length) problems.push("no text");
  boxes.forEach((box, index) => {
    if (box.size < 10) problems.push(`${box.name} is ${box.size} px`);
    if (box.left < frame.left || box.right > frame.right || box.top < frame.top || box.bottom > frame.bottom) problems.push(`${box.name} is clipped`);
    const other = boxes.slice(0, index).find((o) => o.left < box.right && box.left < o.right && o.top < box.bottom && box.top < o.bottom);
    if (other) problems.push(`${box.name} overlaps ${other.name}`);
  });
  return problems;
}
