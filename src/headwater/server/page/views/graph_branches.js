// The branch picker, and a branch's changes with the way to merge them.
import { get, may, part, post } from "../api.js";
import { attempt, h, show, toast } from "../dom.js";
import { awaited, dialog, note, refusal } from "./graph_dialog.js";
import { counted, icon, kindOf } from "./graph_looks.js";
import { values } from "./graph_tabs.js";

const OPEN_AT_FIRST = 5; // a diff reads both versions, so further ones wait to be asked for

async function difference(node, branch) {
  const diff = await get(`/datasets/${part(node.id)}/diff`, { branch });
  if (diff.identical) return note("The same as on the trunk.");
  const { added = [], removed = [], retyped = [] } = diff.schema;
  const columns = Object.entries({ added, removed, retyped }).filter(([, each]) => each.length);
  return [
    h("p", null, h("b", { class: "added" }, `${counted(diff.added, "row")} added`), " · ", h("b", { class: "removed" }, `${diff.removed.toLocaleString()} removed`),
      diff.changed != null && ` · ${diff.changed.toLocaleString()} changed`, diff.causes.code && h("span", { class: "muted" }, " · its code differs")),
    columns.map(([how, each]) => h("p", null, `Columns ${how}: `, h("code", null, each.map((column) => column.name).join(", ")))),
    ["added", "removed"].filter((how) => diff.samples[how]?.length).map((how) => {
      const names = Object.keys(diff.samples[how][0]);
      return h("div", { class: `sample ${how}` }, values(names, diff.samples[how].map((row) => names.map((name) => row[name]))));
    }),
  ];
}

function review(model, onChange) {
  const { branch, trunk } = model;
  const own = [...model.nodes.values()].filter((node) => node.branch === branch);
  const [outcome, changes] = [h("div"), h("div", { class: "scroll" })];
  show(changes, own.length ? own.map((node, at) => {
    const fill = () => details.children.length === 1 && details.append(awaited(() => difference(node, branch)));
    const details = h("details", { open: at < OPEN_AT_FIRST, ontoggle: fill }, h("summary", null, icon(kindOf(node)), node.id));
    return details;
  }) : note("Nothing has been built on this branch."));

  const act = (verb, title, onDone) => async ({ target }) => {
    target.disabled = true;
    try {
      onDone(await post(`/orchestration/branches/${part(branch)}/${verb}`));
      onChange();
    } catch (error) {
      show(outcome, h("h3", null, title), refusal(error.message));
    }
    target.disabled = false;
  };
  const merge = act("merge", "Nothing was merged", ({ merged, warnings }) => {
    show(changes, h("p", { role: "status" }, merged.length ? `Merged into ${trunk}: ${merged.join(", ")}.` : "There was nothing to merge."));
    show(outcome, warnings.map((text) => h("pre", { class: "refusal warning" }, text)));
    show(footer, h("button", { class: "primary", onclick: () => shown.close() }, "Done"));
    footer.firstChild.focus();
  });
  const rebase = act("rebase", "Nothing was rebased", ({ builds }) => {
    shown.close();
    toast(`Rebased on ${trunk}, with ${counted(builds.length, "step")} to run.`);
  });
  const footer = h("footer", null,
    h("button", { onclick: rebase, title: "Take the trunk's present data, and rebuild what needs it" }, "Rebase"),
    h("button", { class: "primary", onclick: merge }, `Merge into ${trunk}`));
  const shown = dialog(`${branch} against ${trunk}`, changes, outcome, may("contributor") && footer);
}

export function branchPicker(model, onChange) {
  const picker = h("select", { "aria-label": "Branch", onchange: () => (location.hash = `#/graph?${new URLSearchParams({ branch: picker.value })}`) });
  const button = h("button", { hidden: true, onclick: () => review(model, onChange) }, may("contributor") ? "Diff and merge" : "Diff");
  let listed;
  const read = async () => {
    const names = [...new Set([...(await get("/orchestration/branches")).map((each) => each.name), model.branch])];
    button.hidden = model.branch === model.trunk || !may("reader");
    if (listed === (listed = JSON.stringify([names, model.branch]))) return;
    show(picker, names.map((name) => h("option", { value: name, selected: name === model.branch }, name)));
  };
  picker.addEventListener("focus", attempt(read));
  return { elements: [h("label", { class: "muted" }, "Branch ", picker), button], read };
}
