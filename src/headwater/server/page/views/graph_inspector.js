// The panel beside the graph, about the selected dataset.
import { get, may, part } from "../api.js";
import { badge, h, show, when } from "../dom.js";
import { awaited, note, refusal } from "./graph_dialog.js";
import { counted, icon, isUnderWay, kindOf, size } from "./graph_looks.js";
import { TABS } from "./graph_tabs.js";

/** What both the hover card and the inspector say. */
export function summary(node) {
  const facts = [node.rows != null && counted(node.rows, "row"), node.bytes && size(node.bytes), node.built && `built ${when(node.built)}`];
  return [
    h("p", null, badge(node.state), " ", ["failed", "running", "pending"].includes(node.mark) && [badge(node.mark), " "], node.reason),
    note([kindOf(node), ...facts].filter(Boolean).join(" · ")),
  ];
}

export class Inspector {
  #top = h("div", { class: "top" });
  #actions = h("div", { class: "actions" });
  #failure = h("div");
  #panel = h("div", { class: "panel", role: "tabpanel" });
  #tabs = h("div", { class: "tabs", role: "tablist", onkeydown: (event) => this.#step(event) },
    Object.keys(TABS).map((name) => h("button", { role: "tab", onclick: () => this.open(name) }, name)));
  #tab = "Schema";
  #node = null;
  #shown = null;
  #leaving = new AbortController();

  /** `commands` are the view's, by name. */
  constructor({ query, commands, select, signal }) {
    Object.assign(this, { query, commands, select, signal });
    this.buttons = Object.fromEntries(["build", "plan", "alone", "propagate", "cancel", "focus"].filter((name) => commands[name]).map((name) => {
      const { label, hint, run } = commands[name];
      return [name, h("button", { class: { build: "primary", cancel: "danger" }[name], title: hint, onclick: run }, label)];
    }));
    show(this.#actions, Object.values(this.buttons));
    this.element = h("aside", { class: "inspector", "aria-label": "Inspector", hidden: true }, this.#top, this.#actions, this.#failure,
      may("reader") ? [this.#tabs, this.#panel] : note("Sign in to see its rows, code and logs."));
  }

  /** Called on every poll. It reads again only when there is news of this dataset. */
  show(node, isFocused) {
    this.#node = node;
    this.element.hidden = !node;
    this.buttons.focus.setAttribute("aria-pressed", isFocused);
    const shown = node && JSON.stringify([node.id, node.state, node.reason, node.version, node.checks, node.build, node.mark === "failed"]);
    if (shown === this.#shown) return;
    this.#shown = shown;
    if (!node) return this.#leaving.abort();
    show(this.#top,
      h("header", null, icon(kindOf(node)), h("h2", null, node.id), h("button", { class: "quiet", "aria-label": "Close the inspector", onclick: this.commands.close.run }, "✕")),
      summary(node));
    for (const [name, button] of Object.entries(this.buttons)) {
      if (name === "cancel") button.hidden = !isUnderWay(node.build);
      else if (name !== "focus") button.disabled = !node.kind;
    }
    this.open(this.#tab);
  }

  open(name) {
    this.#tab = name;
    if (!this.#node || !may("reader")) return;
    this.#leaving.abort();
    const signal = AbortSignal.any([this.signal, (this.#leaving = new AbortController()).signal]);
    for (const tab of this.#tabs.children) {
      tab.setAttribute("aria-selected", tab.textContent === name);
      tab.tabIndex = tab.textContent === name ? 0 : -1;
    }
    const [{ id, mark }, { query }] = [this.#node, this];
    const link = (other) => h("button", { class: "link", onclick: () => this.select(other) }, other);
    if (mark !== "failed") show(this.#failure);
    show(this.#panel, awaited(async () => {
      const dataset = await get(`/datasets/${part(id)}`, query);
      if (signal.aborted) return null;
      show(this.#failure, mark === "failed" && dataset.last_build?.error && refusal(dataset.last_build.error));
      return TABS[name](dataset, { query, signal, link });
    }));
  }

  #step(event) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    const tabs = [...this.#tabs.children];
    const next = tabs.at((tabs.indexOf(event.target) + by) % tabs.length);
    next.focus();
    next.click();
  }
}
