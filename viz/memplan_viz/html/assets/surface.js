// Lines, shapes and labels on a canvas. Paths are in SVG's notation.

class Surface {
  constructor(canvas) {
    this.canvas = canvas;
    this.pen = canvas.getContext("2d");
    this.theme = {};
  }

  text(text, x, y, colour = this.theme.faint, textAlign = "left") {
    Object.assign(this.pen, { fillStyle: colour, textAlign }).fillText(text, x, y);
  }

  stroke(path, strokeStyle, dashes = [], lineWidth = 1) {
    this.pen.setLineDash(dashes);
    Object.assign(this.pen, { strokeStyle, lineWidth }).stroke(new Path2D(path));
  }

  fill(path, fillStyle) {
    Object.assign(this.pen, { fillStyle }).fill(new Path2D(path));
  }

  // The name, shortened if need be, but never to a mere scrap.
  fitted(name, room) {
    const lengths = [60, ...[5.5, 6.5, 11].map((letter) => Math.floor(room / letter))].filter((most) => most >= 12);
    return lengths.map((most) => shortened(name, most)).find((text) => this.fits(text, room));
  }

  fits(text, room) {
    return text.length * 3 <= room && this.pen.measureText(text).width <= room;
  }

  drawLines(name, size, x, y, length, thickness) {
    const both = thickness >= 30 && this.fits(size, length);
    this.text(name, x, y - (both ? 6 : -0.5), LABEL_INK);
    if (both) this.text(size, x, y + 8, `${LABEL_INK}d0`);
  }
}
