// Elements are made here and never from markup, so names, logs and values stay text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const s = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const show = (parent, ...children) => parent.replaceChildren(...present(children));

export const table = (header, rows) =>
  h("table", null,
    h("thead", null, h("tr", null, header.map((cell) => h("th", { scope: "col" }, cell)))),
    h("tbody", null, rows.map((row) => h("tr", null, row.map((cell) => h("td", null, cell))))));

export const badge = (word) => h("span", { class: `badge ${word.toLowerCase()}` }, word.toLowerCase());
export const when = (iso) => (iso ? new Date(iso).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" }) : "");

export function took(seconds) {
  if (seconds == null) return "";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export function toast(text, kind = "note") {
  const element = h("div", { class: `toast ${kind}`, onclick: () => element.remove() }, text);
  document.getElementById("toasts").append(element);
  setTimeout(() => element.remove(), kind === "error" ? 12000 : 4000);
}

/** A handler whose failure is shown to the user. */
export const attempt = (work) => async (...given) => {
  try {
    return await work(...given);
  } catch (error) {
    toast(error.message, "error");
  }
};
