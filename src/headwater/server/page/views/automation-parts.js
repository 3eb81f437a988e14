// What the Runs, Schedules and Flows views share.
import { post } from "../api.js";
import { h } from "../dom.js";

export const isLive = (status) => status === "PENDING" || status === "RUNNING";
export const field = (label, input, help) =>
  h("div", { class: "field" }, h("label", null, h("span", null, label), input), help && h("small", { class: "muted" }, help));
export const blank = (title, ...words) => h("div", { class: "blank" }, h("h2", null, title), h("p", { class: "muted" }, words));
export const commaList = (text) => text.split(",").map((each) => each.trim()).filter(Boolean);

/** A select of `choices`: an array of values, or an object of labels by value. */
export function choice(choices, value, attributes) {
  const pairs = Array.isArray(choices) ? choices.map((each) => [each, each]) : Object.entries(choices);
  return h("select", attributes, pairs.map(([key, label]) => h("option", { value: key, selected: key === String(value) }, label)));
}

export const suggestions = (id, values) => h("datalist", { id }, values.map((value) => h("option", { value })));

/** Call `draw` only when the data differs from the last time, and keep the focus on the control with the same `data-key`. */
export function onChange(parent, draw) {
  let last;
  return (data) => {
    if (last === (last = JSON.stringify(data))) return;
    const key = parent.contains(document.activeElement) && document.activeElement.dataset.key;
    draw(data);
    if (key) parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus();
  };
}

/** A place for each name, from the server's layout. */
export async function arrange(names, edges) {
  const { positions } = await post("/graph/arrange", { nodes: names, edges });
  return new Map(names.map((name) => [name, { x: positions[name][0], y: positions[name][1] }]));
}
