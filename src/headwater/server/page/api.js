import { h, toast } from "./dom.js";

const ROLES = ["reader", "contributor", "owner"];

/** Who is signed in: `project`, `name` and `role`. A visitor to a public project has no role. */
export const session = {};
export const may = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);
export const part = encodeURIComponent;

/** Call the API. `query` may hold arrays, and its nulls are left out. An error has the server's words and `status`. */
export async function api(method, path, { query = {}, body } = {}) {
  const pairs = Object.entries(query).flatMap(([key, value]) => [value ?? []].flat().map((each) => [key, each]));
  const token = localStorage.getItem("token");
  const response = await fetch(path.slice(1) + (pairs.length ? `?${new URLSearchParams(pairs)}` : ""), {
    method,
    headers: { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) },
    body: body && JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

export const get = (path, query) => api("GET", path, { query });
export const post = (path, body) => api("POST", path, { body });

/** Run `work` now and then every so often, until `signal` aborts or it answers false. A hidden tab rests. */
export async function poll(signal, milliseconds, work) {
  let complaint;
  while (!signal.aborted) {
    try {
      if (!document.hidden && (await work()) === false) return;
      complaint = null;
    } catch (error) {
      if (!signal.aborted && error.message !== complaint) toast((complaint = error.message), "error");
    }
    await new Promise((resolve) => setTimeout(resolve, milliseconds));
  }
}

/** A build's log, which grows until the build ends. */
export function liveLog(id, signal) {
  const element = h("pre", { class: "log", tabindex: 0, "aria-label": "Log" });
  let since = null;
  poll(signal, 500, async () => {
    const answer = await get(`/orchestration/builds/${id}/logs`, since == null ? { tail: 2000 } : { since });
    const atEnd = element.scrollTop + element.clientHeight >= element.scrollHeight - 8;
    if (answer.lines.length) element.append(answer.lines.map((line) => `${line.text}\n`).join(""));
    if (atEnd) element.scrollTop = element.scrollHeight;
    since = answer.next;
    return ["PENDING", "RUNNING"].includes(answer.status);
  });
  return element;
}
