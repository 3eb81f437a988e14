import { h, show } from "../dom.js";

/** A modal dialog over the graph view, gone once it is closed. */
export function dialog(title, ...children) {
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() },
    h("header", null, h("h2", null, title), h("button", { class: "quiet", "aria-label": "Close", onclick: () => element.close() }, "✕")),
    children);
  document.querySelector(".view.graph")?.append(element);
  if (element.isConnected) element.showModal();
  return element;
}

export const refusal = (text) => h("pre", { class: "refusal", role: "alert" }, text);
export const note = (text) => h("p", { class: "muted" }, text);

/** An element that fills with what `work` answers, or with why it failed. */
export function awaited(work) {
  const element = h("div", { class: "awaited" }, note("Loading…"));
  work().catch((error) => refusal(error.message)).then((content) => show(element, content));
  return element;
}
