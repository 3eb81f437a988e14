// A flow's steps as a graph. Dragging from one step to another links them.
import { s, show } from "../dom.js";
import { drag, edgePath, HEIGHT, nodeElement, Viewport, WIDTH } from "../drawing.js";
import { arrange } from "./automation-parts.js";
import { kindOf } from "./flow-draft.js";

function caption(step) {
  const value = step[kindOf(step)];
  const words = [value?.output ?? value?.url ?? value].flat().join(" ");
  return `${step.when && step.when !== "success" ? `${step.when}: ` : ""}${kindOf(step) ?? "no action"} ${words}`;
}

export class FlowCanvas {
  /** `actions` has `pick`, and for one who may edit `link`, `unlink` and `remove`. */
  constructor(draft, actions) {
    Object.assign(this, { draft, actions, viewport: new Viewport("Steps of the flow") });
  }

  async draw(picked) {
    const [names, links] = [[...this.draft.steps.keys()], this.draft.links];
    const shape = JSON.stringify([names, links]);
    if (shape !== this.shape) [this.shape, this.layout] = [shape, names.length ? arrange(names, links) : new Map()];
    const places = await this.layout;
    if (shape !== this.shape) return;
    const { layer } = this.viewport;
    const focused = layer.contains(document.activeElement) && document.activeElement.dataset.id;
    show(layer, links.map(([from, to]) => this.edge(from, to, places)), names.map((name) => this.node(name, places.get(name), name === picked)));
    if (focused) layer.querySelector(`[data-id="${CSS.escape(focused)}"]`)?.focus();
    if (places !== this.places) this.viewport.fit([...(this.places = places).values()]);
  }

  edge(from, to, places) {
    const [a, b] = [places.get(from), places.get(to)];
    return s("g", { class: "link", "data-when": this.draft.steps.get(to).when }, s("path", { class: "edge", d: edgePath(a, b) }),
      s("path", { class: "arrow", d: `M${b.x} ${b.y + HEIGHT / 2}l-8 -4v8z` }),
      this.actions.unlink && s("g", { class: "cut clickable", transform: `translate(${(a.x + WIDTH + b.x) / 2} ${(a.y + b.y + HEIGHT) / 2})`, onclick: () => this.actions.unlink(from, to) },
        s("title", null, `Unlink ${from} and ${to}`), s("circle", { r: 9 }), s("text", { y: 4 }, "×")));
  }

  node(name, place, isPicked) {
    const { pick, link, remove } = this.actions;
    const step = this.draft.steps.get(name);
    const node = nodeElement({ id: name, ...place, kind: "step", caption: caption(step) });
    node.dataset.action = kindOf(step);
    node.classList.toggle("selected", isPicked);
    node.append(s("path", { class: "stripe", d: `M5 9v${HEIGHT - 18}` }));
    if (link) node.append(s("circle", { class: "port", cx: WIDTH, cy: HEIGHT / 2, r: 6 }));
    node.addEventListener("keydown", ({ key }) => (key === "Enter" || key === " " ? pick(name) : key === "Delete" && remove?.(name)));
    node.addEventListener("pointerdown", (down) => {
      const wire = s("path", { class: "edge wire" });
      drag(down, (dx, dy, event) => {
        const { layer } = this.viewport;
        const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(layer.getScreenCTM().inverse());
        wire.setAttribute("d", edgePath(place, { x, y: y - HEIGHT / 2 }));
        if (link) layer.append(wire);
      }, (moved, event) => {
        wire.remove();
        const target = document.elementFromPoint(event.clientX, event.clientY)?.closest(".node")?.dataset.id;
        if (!moved) pick(name);
        else if (target && target !== name) link?.(name, target);
      });
    });
    return node;
  }
}
