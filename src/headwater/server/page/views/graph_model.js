// The graph of one branch as the server last told it, with each dataset's last build.
import { get } from "../api.js";
import { markOf } from "./graph_looks.js";

export class Model {
  nodes = new Map();
  shape = ""; // changes when a node or an edge comes or goes
  #builds = null;
  #asked = 0;

  /** `branch` is null for the one that is checked out. */
  constructor(branch) {
    this.query = { branch };
  }

  /** False if the answer was overtaken by a later question. */
  async readGraph() {
    const asked = ++this.#asked;
    const { nodes, edges, branch, trunk, problems } = await get("/graph", this.query);
    if (asked !== this.#asked) return false;
    Object.assign(this, { edges, branch, trunk, problems });
    this.nodes = new Map(nodes.map((node) => [node.id, Object.assign(node, { up: [], down: [] })]));
    for (const [from, to] of edges) {
      this.nodes.get(from).down.push(to);
      this.nodes.get(to).up.push(from);
    }
    this.shape = JSON.stringify([[...this.nodes.keys()], edges]);
    this.#share();
    return true;
  }

  /** True if a build began or ended since the last reading. */
  async readActivity() {
    const before = this.#builds;
    const latest = Object.entries(await get("/graph/activity", this.query));
    let changed = false;
    this.#builds = new Map(latest.map(([target, [id, status]]) => {
      const known = before?.get(target);
      if (known?.id === id && known.status === status) return [target, known];
      changed = Boolean(before);
      return [target, { id, status, seen: before && performance.now() }];
    }));
    this.#share();
    return changed;
  }

  /** A step is recorded under one of its outputs, and its build is that of them all. */
  #share() {
    const byStep = new Map();
    for (const node of this.nodes.values()) {
      node.build = this.#builds?.get(node.id);
      if (node.build && node.transform_id) byStep.set(node.transform_id, node.build);
    }
    for (const node of this.nodes.values()) {
      node.build ??= byStep.get(node.transform_id);
      node.mark = markOf(node, node.build);
    }
  }

  /** A node, all that it is made from, and all that is made from it. */
  lineage(id) {
    return new Set(["up", "down"].flatMap((way) => {
      const reached = new Set([id]);
      for (const each of reached) for (const next of this.nodes.get(each)[way]) reached.add(next);
      return [...reached];
    }));
  }
}
