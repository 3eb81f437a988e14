// The bar, signing in, and the routes: #/VIEW/REST?QUERY shows views/VIEW.js.
import { get, may, session } from "./api.js";
import { attempt, h, show } from "./dom.js";

const VIEWS = { graph: "Graph", runs: "Runs", schedules: "Schedules", flows: "Flows" };
const [bar, view] = ["bar", "view"].map((id) => document.getElementById(id));
let leaving = new AbortController();

function signIn(token) {
  if (token) localStorage.setItem("token", token);
  else localStorage.removeItem("token");
  location.reload();
}

function showSignIn() {
  const input = h("input", { type: "password", id: "token", required: true, autofocus: true });
  show(view, h("form", { class: "card sign-in", onsubmit: (event) => (event.preventDefault(), signIn(input.value.trim())) },
    h("h1", null, "Sign in"),
    h("p", { class: "muted" }, "Open the link that ", h("code", null, "headwater serve"), " printed, or paste a token from ", h("code", null, "headwater token create"), "."),
    h("label", { for: "token" }, "Token"), input,
    h("button", { class: "primary" }, "Sign in")));
}

function toggleTheme() {
  const isDark = (document.documentElement.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "")) === "dark";
  localStorage.setItem("theme", (document.documentElement.dataset.theme = isDark ? "light" : "dark"));
}

/** Each view exports `mount(root, { rest, query, signal })`. The signal aborts when the view is left. */
const route = attempt(async () => {
  if (location.hash.startsWith("#token=")) return start();
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [path, query] = location.hash.slice(2).split("?");
  const [asked, ...rest] = path.split("/").map(decodeURIComponent);
  const open = Object.keys(VIEWS).slice(0, may("reader") ? undefined : 2);
  const name = open.includes(asked) ? asked : "graph";
  show(bar,
    h("span", { class: "brand" }, "Headwater"), h("span", { class: "muted" }, session.project),
    h("nav", null, open.map((each) => h("a", { href: `#/${each}`, "aria-current": each === name && "page" }, VIEWS[each]))),
    session.name && h("span", { class: "muted" }, `${session.name} · ${session.role}`),
    h("button", { class: "quiet", onclick: toggleTheme }, "Light / dark"),
    h("button", { class: "quiet", onclick: () => (session.name ? signIn(null) : (leaving.abort(), showSignIn())) }, session.name ? "Sign out" : "Sign in"));
  const { mount } = await import(`./views/${name}.js`);
  if (signal.aborted) return;
  const root = h("section", { class: `view ${name}` });
  show(view, root);
  await mount(root, { rest, query: new URLSearchParams(query), signal });
});

async function start() {
  if (location.hash.startsWith("#token=")) {
    localStorage.setItem("token", location.hash.slice("#token=".length));
    history.replaceState(null, "", "#/graph");
  }
  try {
    Object.assign(session, await get("/session"));
  } catch (error) {
    if (error.status !== 401) throw error;
    return localStorage.getItem("token") ? signIn(null) : showSignIn();
  }
  await route();
}

if (localStorage.getItem("theme")) document.documentElement.dataset.theme = localStorage.getItem("theme");
addEventListener("hashchange", () => (session.project ? route() : attempt(start)()));
attempt(start)();
