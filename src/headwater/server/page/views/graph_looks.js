// How a dataset is told apart: by its kind, and by its state.
import { s } from "../dom.js";

const ICONS = {
  source: "M4 1.5h5l3.5 3.5v9.5h-8.5zM9 1.5v3.5h3.5",
  sync: "M2.5 7a5.5 5.5 0 0 1 10.5-1.5M13.5 2v3.5h-3.5M13.5 9a5.5 5.5 0 0 1-10.5 1.5M2.5 14v-3.5h3.5",
  sql: "M2 3h12v10h-12zM2 6.5h12M6.5 6.5v6.5",
  view: "M1 8q7-9 14 0q-7 9-14 0zM6.2 8a1.8 1.8 0 1 0 3.6 0a1.8 1.8 0 1 0-3.6 0",
  python: "M2.5 4l4 4l-4 4M8.5 12.5h5",
  model: "M8 1.5l5.5 3.2v6.6l-5.5 3.2l-5.5-3.2v-6.6zM2.5 4.7l5.5 3.3l5.5-3.3M8 8v6.5",
  files: "M1.5 3.5h4.5l1.5 2h7v7.5h-13z",
  export: "M8 10.5v-8.5M4.5 5.5l3.5-3.5l3.5 3.5M2.5 10v4h11v-4",
  orphan: "M2 8a6 6 0 1 0 12 0a6 6 0 1 0-12 0M4 12l8-8",
};
const FLASH = 4000; // milliseconds for which a build's outcome is shown whatever the dataset's state

export const kindOf = (node) => (node.kind && node.kind !== "export" && ["view", "model", "files"].includes(node.stored_as) ? node.stored_as : node.kind ?? "orphan");
export const iconPath = (kind, attributes) => s("path", { class: "icon", d: ICONS[kind] ?? ICONS.sql, ...attributes });
export const icon = (kind) => s("svg", { class: "kind", viewBox: "0 0 16 16", "data-kind": kind, "aria-hidden": "true" }, iconPath(kind));
export const isUnderWay = (build) => ["PENDING", "RUNNING"].includes(build?.status);
export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(bytes || 1) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** A tick lasts while the dataset is fresh, and a cross while it is not. `build.seen` is when the page saw it change. */
export function markOf(node, build) {
  if (isUnderWay(build)) return build.status.toLowerCase();
  if (!build || node.state === "broken") return node.state;
  const isNews = build.seen && performance.now() - build.seen < FLASH;
  if (build.status === "FAILED" && (isNews || ["stale", "unsure", "unbuilt"].includes(node.state))) return "failed";
  if (build.status === "SUCCESS" && (isNews || (build.seen && ["fresh", "unsure"].includes(node.state)))) return "success";
  return node.state;
}
