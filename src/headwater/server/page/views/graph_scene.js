// The drawing. It is patched where it differs from what it is given, so a poll that brings no news touches nothing.
import { s } from "../dom.js";
import { edgePath, HEIGHT, nodeElement, setState, shortened, Viewport, WIDTH } from "../drawing.js";
import { iconPath, kindOf } from "./graph_looks.js";

export const GRID = 20;
const LEGIBLE = 0.3; // the scale below which text is left out
const OPENING = 0.7; // the scale at which a graph opens that is too large to read whole

function drawNode(node) {
  const kind = kindOf(node);
  const element = nodeElement({ ...node, kind });
  const [box, name, caption] = element.children;
  element.setAttribute("tabindex", -1);
  if (["source", "sync", "export"].includes(kind)) box.setAttribute("rx", HEIGHT / 2);
  for (const text of [name, caption]) text.setAttribute("x", 36);
  name.textContent = shortened(node.id, 18);
  if (name.textContent.length > 14) name.classList.add("long");
  element.append(iconPath(kind, { transform: "translate(13 14)" }));
  return { id: node.id, x: node.x, y: node.y, kind, element, caption, links: [] };
}

export class Scene {
  boxes = new Map();
  #edges = s("g", { class: "edges" });
  #traced = s("g", { class: "traced" });
  #nodes = s("g");
  #shape = null;
  #selected = null;

  constructor(onView) {
    this.viewport = new Viewport("Datasets", (view) => {
      this.element.classList.toggle("far", view.scale < LEGIBLE);
      onView(view);
    });
    this.element = this.viewport.element;
    this.element.setAttribute("tabindex", 0);
    this.viewport.layer.append(this.#edges, this.#traced, this.#nodes);
  }

  /** `placeOf` gives a node's `{x, y}`, or nothing to leave it where it is. `shape` names this set of nodes and edges. */
  draw(nodes, edges, shape, placeOf) {
    let isRewired = shape !== this.#shape;
    if (isRewired) {
      const wanted = new Set(nodes.map((node) => node.id));
      for (const box of this.boxes.values()) {
        if (!wanted.has(box.id)) (box.element.remove(), this.boxes.delete(box.id));
      }
    }
    for (const node of nodes) {
      let box = this.boxes.get(node.id);
      if (box?.kind !== kindOf(node)) {
        box?.element.remove();
        this.boxes.set(node.id, (box = drawNode(node)));
        this.#nodes.append(box.element);
        isRewired = true;
      }
      const place = placeOf(node);
      if (place) this.move(node.id, place);
      setState(box.element, node.mark);
      const caption = `${box.kind} · ${["running", "pending"].includes(node.mark) ? node.mark : node.state}`;
      if (box.words !== caption) box.caption.textContent = box.words = caption;
    }
    this.#shape = shape;
    if (isRewired) this.#wire(edges);
  }

  #wire(edges) {
    for (const box of this.boxes.values()) box.links = [];
    const drawn = new DocumentFragment();
    for (const ends of edges) {
      const [from, to] = ends.map((id) => this.boxes.get(id));
      if (!from || !to) continue;
      const link = { from, to, element: s("path", { class: "edge", d: edgePath(from, to) }) };
      from.links.push(link);
      to.links.push(link);
      drawn.append(link.element);
    }
    this.#edges.replaceChildren(drawn);
    this.#traced.replaceChildren();
    this.select(this.#selected);
  }

  move(id, { x, y }) {
    const box = this.boxes.get(id);
    if (!box || (box.x === x && box.y === y)) return;
    Object.assign(box, { x, y }).element.setAttribute("transform", `translate(${x} ${y})`);
    for (const link of box.links) link.element.setAttribute("d", edgePath(link.from, link.to));
  }

  select(id) {
    this.boxes.get(this.#selected)?.element.classList.remove("selected");
    const box = this.boxes.get((this.#selected = id));
    box?.element.classList.add("selected");
    this.#edges.append(...this.#traced.children);
    this.#traced.append(...(box?.links ?? []).map((link) => link.element));
  }

  fit() {
    this.viewport.fit([...this.boxes.values()], 60);
  }

  /** The first sight: all of the graph if that can be read, else its start. */
  open() {
    this.fit();
    if (this.viewport.scale >= LEGIBLE) return;
    const boxes = [...this.boxes.values()];
    const left = Math.min(...boxes.map((box) => box.x));
    const first = boxes.filter((box) => box.x === left).sort((a, b) => a.y - b.y);
    this.viewport.place(40 - left * OPENING, this.element.clientHeight / 2 - first[first.length >> 1].y * OPENING, OPENING);
  }

  /** Bring a node into sight, large enough to read. */
  reveal(id) {
    const [box, view, { clientWidth, clientHeight }] = [this.boxes.get(id), this.viewport, this.element];
    if (view.scale < LEGIBLE) return view.place(clientWidth / 2 - box.x - WIDTH / 2, clientHeight / 2 - box.y - HEIGHT / 2, 1);
    const within = (offset, at, length, room) => Math.max(24 - at * view.scale, Math.min(offset, room - 24 - (at + length) * view.scale));
    view.place(within(view.x, box.x, WIDTH, clientWidth), within(view.y, box.y, HEIGHT, clientHeight));
  }

  /** The nearest node that way. Sideways, one that an edge leads to comes first. */
  neighbour(id, [dx, dy]) {
    const here = this.boxes.get(id);
    const ahead = (box) => (box.x - here.x) * dx + (box.y - here.y) * dy;
    const cost = (box) => ahead(box) + 4 * Math.abs((box.x - here.x) * dy + (box.y - here.y) * dx);
    const linked = dx ? here.links.flatMap((link) => [link.from, link.to]).filter((box) => ahead(box) > 0) : [];
    const candidates = linked.length ? linked : [...this.boxes.values()].filter((box) => ahead(box) > 0);
    return candidates.sort((a, b) => cost(a) - cost(b))[0]?.id;
  }
}
