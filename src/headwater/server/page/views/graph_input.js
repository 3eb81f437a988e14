// The pointer and the keyboard on the graph.
import { may } from "../api.js";
import { h, show } from "../dom.js";
import { drag } from "../drawing.js";
import { dialog } from "./graph_dialog.js";
import { summary } from "./graph_inspector.js";
import { GRID } from "./graph_scene.js";
import { TABS } from "./graph_tabs.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const PAN = 120;
const idAt = (event) => event.target.closest(".node")?.dataset.id;

export function followPointer(view) {
  const { scene, model } = view;
  const card = h("div", { class: "hover", role: "tooltip", hidden: true });
  view.stage.append(card);
  const hide = () => (card.hidden = true);
  for (const type of ["pointerout", "pointerdown", "wheel"]) scene.element.addEventListener(type, hide, { passive: true });

  scene.element.addEventListener("pointerover", (event) => {
    const node = model.nodes.get(idAt(event));
    if (!node || event.buttons || node.id === view.selected) return;
    show(card, h("h3", null, node.id), summary(node));
    card.hidden = false;
    const [box, stage] = [event.target.closest(".node"), view.stage].map((each) => each.getBoundingClientRect());
    const fitsBelow = box.bottom + card.offsetHeight + 16 < stage.bottom;
    card.style.left = `${Math.max(8, Math.min(box.left - stage.left, stage.width - card.offsetWidth - 8))}px`;
    card.style.top = `${(fitsBelow ? box.bottom + 8 : box.top - card.offsetHeight - 8) - stage.top}px`;
  });

  scene.element.addEventListener("pointerdown", (down) => {
    if (down.button) return;
    const id = idAt(down);
    if (id == null) return drag(down, () => {}, (moved) => moved || view.select(null));
    const { viewport } = scene;
    const { x, y } = view.canMove ? scene.boxes.get(id) : viewport;
    const click = () => view.select(id);
    if (!view.canMove) return drag(down, (dx, dy) => viewport.place(x + dx, y + dy), (moved) => moved || click());
    const step = view.hasGrid ? GRID : 1;
    const snapped = (from, by) => Math.round((from + by / viewport.scale) / step) * step;
    view.dragged = id;
    drag(down, (dx, dy) => scene.move(id, { x: snapped(x, dx), y: snapped(y, dy) }), (moved) => {
      view.dragged = null;
      if (!moved) click();
      else if (scene.boxes.has(id)) view.moves.pin(id, scene.boxes.get(id));
    });
  });
}

function pressArrow(view, [dx, dy], event) {
  const { scene, selected } = view;
  const box = scene.boxes.get(selected);
  if (event.ctrlKey || event.metaKey) return scene.viewport.place(scene.viewport.x - dx * PAN, scene.viewport.y - dy * PAN);
  if (!box) return view.select(scene.boxes.keys().next().value ?? null);
  if (!event.shiftKey) return view.select(scene.neighbour(selected, [dx, dy]) ?? selected);
  if (!view.canMove) return;
  scene.move(selected, { x: box.x + dx * GRID, y: box.y + dy * GRID });
  scene.reveal(selected);
  view.moves.pin(selected, box);
}

export function followKeys(view, signal) {
  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.altKey || event.target.closest("input, select, dialog")) return;
    const isHeld = event.ctrlKey || event.metaKey;
    const key = isHeld ? `Ctrl+${event.key.toUpperCase()}` : event.key.replace("=", "+");
    const command = Object.values(view.commands).find((each) => each.key === key);
    const tab = Object.keys(TABS)[key - 1];
    if (ARROWS[event.key] && !event.target.closest(".inspector")) pressArrow(view, ARROWS[event.key], event);
    else if (command && !(event.repeat && command.role)) command.run();
    else if (tab) view.inspector.open(tab);
    else return;
    event.preventDefault();
  }, { signal });
}

export function showKeys(commands) {
  const keys = [
    ["← ↑ ↓ →", "Go from node to node"],
    may("contributor") && ["Shift+arrow", "Move the selected node"],
    ["Ctrl+arrow", "Pan"],
    may("reader") && [`1 to ${Object.keys(TABS).length}`, "The inspector's tabs"],
    ...Object.values(commands).map(({ key, does }) => [key, does]),
  ];
  dialog("Keyboard", h("dl", { class: "keys" }, keys.filter(Boolean).map(([key, does]) => h("div", null, h("dt", null, h("kbd", null, key)), h("dd", null, does)))));
}
