// #/runs/GROUP_ID: the latest batches and flow runs, and one of them live.
import { get, liveLog, may, part, poll, post } from "../api.js";
import { attempt, badge, h, s, show, when } from "../dom.js";
import { edgePath, nodeElement, setState, Viewport } from "../drawing.js";
import { arrange, blank, isLive, onChange } from "./automation-parts.js";
import { Timeline } from "./run-timeline.js";

const overall = (statuses) =>
  statuses.some(isLive) ? "RUNNING" : (["FAILED", "CANCELLED"].find((each) => statuses.includes(each)) ?? "SUCCESS");
const flowOf = (build) => (build.kind === "step" ? build.transform_id.slice("flows/".length, -".toml".length) : null);
const nameOf = (build) => (flowOf(build) ? build.target_id.slice(flowOf(build).length + 1) : build.target_id);
const steps = (count) => `${count} step${count === 1 ? "" : "s"}`;

export function mount(root, { rest, signal }) {
  const [list, stage] = [h("nav", { class: "rail", "aria-label": "Runs" }), h("div", { class: "stage" })];
  show(root, list, stage);
  let current = rest[0];
  const open = attempt(() => showRun(stage, current, signal));
  const draw = onChange(list, (batches) => {
    if (!current && batches.length) (current = batches[0].group_id), open();
    if (!current) show(stage, blank("Nothing has run yet", "Each build and flow run appears here as it starts."));
    show(list, h("header", null, h("h1", null, "Runs")), batches.map((batch) => entry(batch, current)));
  });
  if (current) open();
  poll(signal, 1000, async () => draw(await get("/orchestration/batches", { limit: 60 })));
}

function entry({ group_id, flow, last_target, counts, started, started_by }, current) {
  const count = Object.values(counts).reduce((sum, each) => sum + each, 0);
  return h("a", { href: `#/runs/${part(group_id)}`, "data-key": group_id, "aria-current": group_id === current && "true" },
    h("strong", null, flow ? `Flow ${flow}` : last_target), badge(overall(Object.keys(counts))),
    h("small", { class: "muted" }, [when(started), steps(count), started_by].filter(Boolean).join(" · ")));
}

async function showRun(stage, id, signal) {
  const path = `/orchestration/builds/${part(id)}`;
  const load = async () => (await get(path)).builds;
  let builds = await load().catch((error) => { if (error.status !== 404) throw error; });
  if (!builds) return show(stage, blank("There is no such run", "Choose one from the list."));
  const ids = new Set(builds.map((build) => build.id));
  const edges = builds.flatMap((build) => build.depends_on.filter((each) => ids.has(each)).map((each) => [`${each}`, `${build.id}`]));
  const places = await arrange([...ids].map(String), edges);
  const flow = flowOf(builds[0]);
  const [header, facts, log] = [h("header"), h("div", { class: "step-facts" }), h("div", { class: "step-log" })];
  const [viewport, timeline] = [new Viewport("Steps of the run"), new Timeline(builds, nameOf, pick)];
  let [picked, logging] = [null, new AbortController()];

  const nodes = new Map(builds.map((build) => {
    const node = nodeElement({ id: nameOf(build), ...places.get(`${build.id}`), kind: build.kind, caption: (flow && build.reason) || build.kind });
    node.addEventListener("click", () => pick(build.id));
    node.addEventListener("keydown", (event) => ["Enter", " "].includes(event.key) && pick(build.id));
    return [build.id, node];
  }));
  show(viewport.layer, edges.map(([from, to]) => s("path", { class: "edge", d: edgePath(places.get(from), places.get(to)) })), [...nodes.values()]);

  const resume = attempt(async () => (location.hash = `#/runs/${(await post(`/flows/${part(flow)}/run`, { resume: id, branch: builds[0].branch })).id}`));
  const drawHeader = onChange(header, (status) => show(header,
    h("h1", null, flow ? `Flow ${flow}` : `Build ${builds.at(-1).target_id}`), badge(status),
    h("span", { class: "muted grow" }, `${steps(builds.length)} on ${builds[0].branch}`, builds[0].started_by && `, started by ${builds[0].started_by}`),
    flow && may("reader") && h("a", { href: `#/flows/${part(flow)}` }, "Open the flow"),
    may("contributor") && status === "RUNNING" && h("button", { class: "danger", onclick: attempt(() => post(`${path}/cancel`)) }, "Cancel"),
    may("contributor") && flow && ["FAILED", "CANCELLED"].includes(status) && h("button", { class: "primary", onclick: resume }, "Resume")));
  const drawFacts = onChange(facts, (build) => show(facts, build
    ? [h("header", null, h("h2", null, nameOf(build)), badge(build.status), h("span", { class: "muted" }, build.reason, build.rows != null && ` · ${build.rows.toLocaleString()} rows`)),
      build.error && h("pre", { class: "problem" }, build.error), build.warnings.map((each) => h("p", { class: "warning" }, each))]
    : h("p", { class: "muted" }, may("reader") ? "Choose a step to see its log." : "Sign in to see the logs.")));

  function pick(chosen) {
    picked = chosen;
    logging.abort();
    logging = new AbortController();
    show(log, may("reader") ? liveLog(chosen, AbortSignal.any([signal, logging.signal])) : h("p", { class: "muted" }, "Sign in to see the log."));
    update();
  }

  function update() {
    for (const build of builds) {
      setState(nodes.get(build.id), build.status.toLowerCase());
      nodes.get(build.id).classList.toggle("selected", build.id === picked);
    }
    timeline.update(builds, picked);
    drawHeader(overall(builds.map((build) => build.status)));
    drawFacts(builds.find((build) => build.id === picked) ?? null);
  }

  show(stage, header, h("div", { class: "board" }, viewport.element),
    h("div", { class: "below" }, h("div", { class: "card" }, timeline.element), h("div", { class: "card step" }, facts, log)));
  update();
  viewport.fit([...places.values()]);
  poll(signal, 400, async () => {
    builds = await load();
    const failed = builds.find((build) => build.status === "FAILED");
    picked == null && failed ? pick(failed.id) : update();
    return builds.some((build) => isLive(build.status));
  });
}
