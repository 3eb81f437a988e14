// Planning, starting and stopping builds.
import { get, post } from "../api.js";
import { attempt, h, table, toast } from "../dom.js";
import { dialog, note, refusal } from "./graph_dialog.js";
import { counted } from "./graph_looks.js";

/** A refusal can run to many lines, so it stays until it is closed. */
const refusable = (work) => (...given) => work(...given).catch((error) => dialog("Nothing was started", refusal(error.message)));

function announce(count, notes) {
  toast([count ? `Started ${counted(count, "step")}.` : "Nothing to build: it is up to date.", ...notes].join("\n"));
}

/** Without an id, `plan` and `build` are of everything. */
export function buildActions({ branch }) {
  const build = refusable(async (id, options) => {
    const batch = await post("/orchestration/builds", { target_id: id, branch, ...options });
    announce(batch.builds.length, batch.notes);
  });

  const plan = refusable(async (id) => {
    const { steps, up_to_date, notes } = await post("/orchestration/builds/plan", { target_id: id, branch });
    const start = (options) => () => (shown.close(), build(id, options));
    const shown = dialog(`Plan for ${id ?? "everything"}`,
      note(`${counted(steps.length, "step")} to run, ${up_to_date.toLocaleString()} up to date.`),
      steps.length > 0 && h("div", { class: "scroll" }, table(["Step", "Kind", "Why"], steps.map((step) => [step.target_id, step.kind, step.reason]))),
      notes.map(note),
      h("footer", null,
        h("button", { onclick: start({ force: true }), title: "Run every step, changed or not" }, "Force a rebuild"),
        steps.length > 0 && h("button", { class: "primary", autofocus: true, onclick: start() }, "Build")));
  });

  const propagate = refusable(async (id) => {
    let task = await post("/orchestration/propagate", { root_id: id, branch });
    while (!task.result) {
      if (task.error) throw new Error(task.error);
      await new Promise((resolve) => setTimeout(resolve, 200));
      task = await get(`/orchestration/tasks/${task.task_id}`);
    }
    announce(task.result.build_ids.length, task.result.notes);
  });

  return { build, plan, propagate, cancel: attempt((buildId) => post(`/orchestration/builds/${buildId}/cancel`)) };
}
