// The graph view: #/graph?branch=NAME&node=DATASET&focus=DATASET
import { may, poll, post } from "../api.js";
import { attempt, badge, h, show } from "../dom.js";
import { branchPicker } from "./graph_branches.js";
import { commandsOf } from "./graph_commands.js";
import { dialog, note, refusal } from "./graph_dialog.js";
import { followKeys, followPointer } from "./graph_input.js";
import { Inspector } from "./graph_inspector.js";
import { counted } from "./graph_looks.js";
import { Model } from "./graph_model.js";
import { Moves } from "./graph_moves.js";
import { GRID, Scene } from "./graph_scene.js";
import { searchBox } from "./graph_search.js";

const [ACTIVITY_EVERY, GRAPH_EVERY, BRANCHES_EVERY] = [500, 2000, 10000];
const TALLIED = ["running", "pending", "failed", "broken", "stale", "unbuilt", "held", "orphan", "unsure", "fresh"];
const isOn = (option) => localStorage.getItem(`graph.${option}`) === "on";

class GraphView {
  selected = null;
  focused = null;
  dragged = null;
  #lineage = null; // while focused: the places of the nodes that are shown, and the shape of the graph they are from
  #buttons = {};
  #tallied = null;
  #grid = h("div", { class: "grid" });
  #zoom = h("span", { class: "zoom muted" });
  #tally = h("span", { class: "tally" });
  #banner = h("button", { class: "banner", hidden: true, onclick: () => this.focusOn(null) });
  #problems = h("button", { class: "danger", hidden: true, onclick: () => dialog("Problems", h("div", { class: "scroll" }, this.model.problems.map(refusal))) });
  #empty = h("div", { class: "empty", hidden: true }, h("h1", null, "No datasets yet"),
    h("p", { class: "muted" }, "Put a data file in ", h("code", null, "sources/"), " or a query in ", h("code", null, "transforms/"), ", and it appears here."));

  constructor(root, model, signal) {
    Object.assign(this, { model, signal });
    this.scene = new Scene(() => this.#showViewport());
    this.moves = new Moves((isLast) => this.refresh(isLast));
    this.commands = commandsOf(this);
    this.search = searchBox(model, (id) => this.select(id), () => this.scene.element.focus());
    this.branches = branchPicker(model, attempt(() => this.refresh()));
    this.inspector = new Inspector({ query: model.query, commands: this.commands, select: (id) => this.select(id), signal });
    this.stage = h("div", { class: "stage" }, this.#grid, this.scene.element, this.#empty, this.#banner,
      h("div", { class: "tools", role: "toolbar", "aria-label": "View" },
        this.#button("zoomOut"), this.#zoom, ["zoomIn", "fit", "grid", "lock", "arrange", "undo", "keys"].map((name) => this.#button(name))));
    show(root,
      h("div", { class: "toolbar" }, this.search.element, this.branches.elements, this.#tally, this.#problems, this.#button("planAll"), this.#button("buildAll", "primary")),
      h("div", { class: "body" }, this.stage, this.inspector.element));
    followPointer(this);
    followKeys(this, signal);
  }

  get hasGrid() {
    return isOn("grid");
  }

  /** A focused lineage has a layout of its own, which is not saved. */
  get canMove() {
    return may("contributor") && !isOn("lock") && this.focused == null;
  }

  toggle(option) {
    localStorage.setItem(`graph.${option}`, isOn(option) ? "off" : "on");
    this.#showViewport();
    this.draw();
  }

  /** `mayPlace` says, once the answer is here, whether its positions are still the newest. */
  async refresh(mayPlace) {
    if (!mayPlace && this.moves.isSaving) return;
    if (!(await this.model.readGraph())) return;
    if (!this.model.nodes.has(this.focused)) this.focused = null;
    if (this.#lineage?.shape !== this.model.shape) await this.#arrangeLineage();
    this.draw(mayPlace ? mayPlace() : !this.moves.isSaving);
  }

  async select(id) {
    if (id != null && !this.model.nodes.has(id)) return;
    if (id != null && !this.scene.boxes.has(id)) await this.focusOn(null);
    this.scene.select((this.selected = id));
    this.draw();
    this.#remember();
    if (id != null) this.scene.reveal(id);
    (this.scene.boxes.get(id) ?? this.scene).element.focus({ preventScroll: true });
  }

  focusOn = attempt(async (id) => {
    if (id === this.focused) return;
    this.focused = id;
    await this.#arrangeLineage();
    this.draw(true);
    this.scene.fit();
    this.#remember();
  });

  async #arrangeLineage() {
    const { model, focused } = this;
    if (focused == null) return void (this.#lineage = null);
    const [kept, { shape }] = [model.lineage(focused), model];
    const nodes = [...model.nodes.keys()].filter((id) => kept.has(id));
    const { positions } = await post("/graph/arrange", { nodes, edges: model.edges.filter((ends) => ends.every((id) => kept.has(id))) });
    const places = new Map(Object.entries(positions).map(([id, [x, y]]) => [id, { x, y }]));
    if (focused === this.focused) this.#lineage = { shape, places };
  }

  draw(withPlaces = false) {
    const [{ model }, places] = [this, this.#lineage?.places];
    const nodes = [...model.nodes.values()].filter((node) => !places || places.has(node.id));
    const wasEmpty = !this.scene.boxes.size;
    this.scene.draw(nodes, model.edges, places ?? model.shape, (node) => places?.get(node.id) ?? (withPlaces && node.id !== this.dragged && node));
    if (wasEmpty && nodes.length) this.scene.open();
    if (!this.scene.boxes.has(this.selected)) this.selected = null;
    this.inspector.show(model.nodes.get(this.selected), this.selected === this.focused);
    this.#showControls(nodes);
  }

  #showControls(nodes) {
    const { problems } = this.model;
    const counts = Map.groupBy(nodes, (node) => (node.mark === "success" ? node.state : node.mark));
    const tally = TALLIED.filter((state) => counts.has(state)).map((state) => [state, counts.get(state).length]);
    for (const option of ["grid", "lock"]) this.#buttons[option]?.setAttribute("aria-pressed", isOn(option));
    this.#buttons.arrange?.toggleAttribute("disabled", !this.canMove);
    this.#buttons.undo?.toggleAttribute("disabled", !this.canMove || !this.moves.canUndo);
    if (this.#tallied === (this.#tallied = JSON.stringify([tally, problems.length, this.focused]))) return;
    show(this.#tally, tally.map(([state, count]) => Object.assign(badge(state), { textContent: `${count.toLocaleString()} ${state}` })));
    Object.assign(this.#problems, { hidden: !problems.length, textContent: counted(problems.length, "problem") });
    Object.assign(this.#banner, { hidden: this.focused == null, textContent: `The lineage of ${this.focused} · Show all` });
    this.#empty.hidden = nodes.length > 0;
  }

  #showViewport() {
    const { x, y, scale } = this.scene.viewport;
    const [percent, pitch] = [`${Math.round(scale * 100)}%`, GRID * scale];
    if (this.#zoom.textContent !== percent) this.#zoom.textContent = percent;
    this.#grid.hidden = !this.hasGrid || pitch < 6;
    if (!this.#grid.hidden) Object.assign(this.#grid.style, { backgroundSize: `${pitch}px ${pitch}px`, backgroundPosition: `${x - pitch / 2}px ${y - pitch / 2}px` });
  }

  #button(name, look) {
    if (!this.commands[name]) return null;
    const { label, does, hint, run } = this.commands[name];
    return (this.#buttons[name] = h("button", { class: look, title: hint, "aria-label": label.length === 1 && does, onclick: run }, label));
  }

  #remember() {
    const kept = Object.entries({ ...this.model.query, node: this.selected, focus: this.focused }).filter(([, value]) => value != null);
    if (!this.signal.aborted) history.replaceState(null, "", `#/graph${kept.length ? "?" : ""}${new URLSearchParams(kept)}`);
  }
}

export async function mount(root, { rest, query, signal }) {
  const model = new Model(query.get("branch"));
  show(root, h("div", { class: "empty" }, note("Reading the project…")));
  try {
    await Promise.all([model.readGraph(), model.readActivity()]);
  } catch (error) {
    return show(root, h("div", { class: "empty" }, h("h1", null, "The graph cannot be shown"), refusal(error.message),
      h("button", { onclick: () => (history.replaceState(null, "", "#/graph"), location.reload()) }, "Try again")));
  }
  if (signal.aborted) return;
  const view = new GraphView(root, model, signal);
  view.draw(true);
  const [node, focus] = [query.get("node") ?? rest[0], query.get("focus")];
  if (model.nodes.has(focus)) await view.focusOn(focus);
  if (model.nodes.has(node)) await view.select(node);

  let read = performance.now();
  poll(signal, ACTIVITY_EVERY, async () => {
    const hasNews = await model.readActivity();
    view.draw();
    if (!hasNews && performance.now() - read < GRAPH_EVERY) return;
    await view.refresh();
    read = performance.now();
  });
  poll(signal, BRANCHES_EVERY, view.branches.read);
}
