// All that the graph view can be told to do. Buttons, keys and the list of shortcuts are made from this one table.
import { may } from "../api.js";
import { buildActions } from "./graph_builds.js";
import { showKeys } from "./graph_input.js";
import { isUnderWay } from "./graph_looks.js";

export function commandsOf(view) {
  const builds = buildActions(view.model.query);
  const onSelected = (work) => () => view.selected != null && work(view.selected);
  const logged = (work) => onSelected((id) => (view.inspector.open("Log"), work(id)));
  const cancel = (id) => {
    const { build } = view.model.nodes.get(id);
    if (isUnderWay(build)) builds.cancel(build.id);
  };
  const role = "contributor";
  const all = {
    search: { key: "/", does: "Search", run: () => view.search.input.focus() },
    focus: { key: "f", label: "Focus", does: "Show only this lineage, or all again", run: () => view.focusOn(view.selected === view.focused ? null : view.selected) },
    close: { key: "Escape", does: "Close the inspector, then the focus", run: () => (view.selected != null ? view.select(null) : view.focusOn(null)) },
    plan: { role, key: "p", label: "Plan", does: "Show what a build would run", run: onSelected(builds.plan) },
    build: { role, key: "b", label: "Build", does: "Build it after its upstream", run: logged(builds.build) },
    alone: { role, key: "o", label: "Build alone", does: "Build it without its upstream", run: logged((id) => builds.build(id, { target_only: true })) },
    propagate: { role, key: "d", label: "Propagate", does: "Build everything downstream", run: onSelected(builds.propagate) },
    cancel: { role, key: "c", label: "Cancel", does: "Cancel its build", run: onSelected(cancel) },
    planAll: { role, key: "P", label: "Plan all", does: "Plan everything", run: () => builds.plan() },
    buildAll: { role, key: "B", label: "Build all", does: "Build everything", run: () => builds.build() },
    zoomOut: { key: "-", label: "−", does: "Zoom out", run: () => view.scene.viewport.zoom(0.8) },
    zoomIn: { key: "+", label: "+", does: "Zoom in", run: () => view.scene.viewport.zoom(1.25) },
    fit: { key: "0", label: "Fit", does: "Fit the graph to the window", run: () => view.scene.fit() },
    grid: { key: "g", label: "Grid", does: "Show the grid, and snap to it", run: () => view.toggle("grid") },
    lock: { role, key: "l", label: "Lock", does: "Keep nodes from being moved", run: () => view.toggle("lock") },
    arrange: { role, key: "a", label: "Auto-layout", does: "Forget all saved positions", run: () => view.canMove && view.moves.forgetAll() },
    undo: { role, key: "Ctrl+Z", label: "Undo", does: "Undo a move or an auto-layout", run: () => view.canMove && view.moves.undo() },
    keys: { key: "?", label: "Keys", does: "Show the shortcuts", run: () => showKeys(view.commands) },
  };
  const allowed = Object.entries(all).filter(([, each]) => !each.role || may(each.role));
  return Object.fromEntries(allowed.map(([name, each]) => [name, { ...each, hint: `${each.does} (${each.key})` }]));
}
