// What every graph on the page is drawn with. The server chooses the places.
import { s } from "./dom.js";

export const [WIDTH, HEIGHT] = [180, 44];

export function edgePath(from, to) {
  const [x1, y1, x2, y2] = [from.x + WIDTH, from.y + HEIGHT / 2, to.x, to.y + HEIGHT / 2];
  const bend = Math.max(40, Math.abs(x2 - x1) / 2);
  return `M${x1} ${y1}C${x1 + bend} ${y1} ${x2 - bend} ${y2} ${x2} ${y2}`;
}

export const shortened = (text, most = 19) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

/** A node's box. Its look follows `data-kind` and `data-state`; `setState` changes the latter. */
export function nodeElement({ id, x, y, kind, caption = kind, state }) {
  const node = s("g", { class: "node", transform: `translate(${x} ${y})`, tabindex: 0, role: "button", "data-id": id, "data-kind": kind },
    s("rect", { width: WIDTH, height: HEIGHT, rx: 7 }),
    s("text", { class: "name", x: 14, y: 19 }, shortened(id)),
    s("text", { class: "caption", x: 14, y: 34 }, shortened(caption ?? "", 24)),
    s("text", { class: "mark", x: WIDTH - 17, y: 27 }));
  setState(node, state);
  return node;
}

const MARKS = { fresh: "●", unsure: "◉", stale: "◐", unbuilt: "○", pending: "…", running: "◌", success: "✓", failed: "✕", broken: "!", cancelled: "⊘", skipped: "–", held: "‖", orphan: "?" };

export function setState(node, state = "") {
  if (node.dataset.state === state) return;
  node.dataset.state = state;
  node.setAttribute("aria-label", `${node.dataset.id} ${state}`);
  node.querySelector(".mark").textContent = MARKS[state] ?? "";
}

/** An SVG that pans and zooms. Draw into `layer`. */
export class Viewport {
  x = 0;
  y = 0;
  scale = 1;

  constructor(label, onChange = () => {}) {
    this.onChange = onChange;
    this.layer = s("g");
    this.element = s("svg", { class: "canvas", role: "group", "aria-label": label }, this.layer);
    this.element.addEventListener("wheel", (event) => {
      event.preventDefault();
      const box = this.element.getBoundingClientRect();
      this.zoom(Math.exp(-event.deltaY / 500), event.clientX - box.left, event.clientY - box.top);
    }, { passive: false });
    this.element.addEventListener("pointerdown", (down) => {
      if (down.button || down.target.closest(".node, .clickable")) return;
      const [x, y] = [this.x, this.y];
      drag(down, (dx, dy) => this.place(x + dx, y + dy));
    });
  }

  place(x, y, scale = this.scale) {
    Object.assign(this, { x, y, scale });
    this.layer.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.onChange(this);
  }

  zoom(factor, x = this.element.clientWidth / 2, y = this.element.clientHeight / 2) {
    const scale = Math.min(3, Math.max(0.02, this.scale * factor));
    this.place(x - ((x - this.x) * scale) / this.scale, y - ((y - this.y) * scale) / this.scale, scale);
  }

  fit(nodes, margin = 40) {
    if (!nodes.length) return;
    const [xs, ys] = [nodes.map((node) => node.x), nodes.map((node) => node.y)];
    const [left, top] = [Math.min(...xs), Math.min(...ys)];
    const [width, height] = [Math.max(...xs) + WIDTH - left, Math.max(...ys) + HEIGHT - top];
    const { clientWidth, clientHeight } = this.element;
    const scale = Math.max(0.02, Math.min(1.15, (clientWidth - 2 * margin) / width, (clientHeight - 2 * margin) / height));
    this.place((clientWidth - width * scale) / 2 - left * scale, (clientHeight - height * scale) / 2 - top * scale, scale);
  }
}

/** Follow the pointer from `down` until it is let go. `onEnd` is told whether it moved. */
export function drag(down, onMove, onEnd = () => {}) {
  const over = new AbortController();
  let moved = false;
  addEventListener("pointermove", (event) => {
    const [dx, dy] = [event.clientX - down.clientX, event.clientY - down.clientY];
    moved ||= Math.hypot(dx, dy) > 3;
    if (moved) onMove(dx, dy, event);
  }, { signal: over.signal });
  for (const type of ["pointerup", "pointercancel"]) {
    addEventListener(type, (event) => (over.abort(), onEnd(moved, event)), { signal: over.signal });
  }
}
