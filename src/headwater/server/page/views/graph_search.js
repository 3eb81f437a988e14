// Finding a dataset by a part of its name.
import { badge, h, show } from "../dom.js";
import { icon, kindOf } from "./graph_looks.js";

const MOST_SHOWN = 12;

export function searchBox(model, onPick, onLeave) {
  let [found, at] = [[], 0];
  const list = h("ul", { id: "found", class: "found", role: "listbox", hidden: true, onpointerdown: (event) => event.preventDefault() });
  const input = h("input", {
    type: "search", role: "combobox", placeholder: "Search datasets   /", "aria-label": "Search datasets", "aria-controls": "found", "aria-expanded": "false", autocomplete: "off",
    oninput: search, onfocus: search, onblur: () => expand(false), onkeydown: press,
  });

  function expand(isOpen) {
    list.hidden = !isOpen;
    input.setAttribute("aria-expanded", isOpen);
  }

  function search() {
    const text = input.value.trim().toLowerCase();
    const place = (node) => node.id.toLowerCase().indexOf(text);
    found = text ? [...model.nodes.values()].filter((node) => place(node) >= 0) : [];
    found = found.sort((a, b) => place(a) - place(b) || a.id.length - b.id.length).slice(0, MOST_SHOWN);
    expand(Boolean(text));
    point(0);
  }

  function point(index) {
    at = index;
    input.setAttribute("aria-activedescendant", `found-${at}`);
    show(list, found.length
      ? found.map((node, each) => h("li", { id: `found-${each}`, role: "option", "aria-selected": String(each === at), onclick: () => pick(node) },
        icon(kindOf(node)), h("span", { class: "name" }, node.id), badge(node.state)))
      : h("li", { class: "muted" }, "No dataset matches."));
  }

  function pick(node) {
    input.value = "";
    onPick(node.id);
  }

  function press(event) {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (by && found.length) point((at + by + found.length) % found.length);
    else if (event.key === "Enter" && found.length) pick(found[at]);
    else if (event.key === "Escape") ((input.value = ""), onLeave());
    else return;
    event.preventDefault();
  }

  return { element: h("div", { class: "search" }, input, list), input };
}
