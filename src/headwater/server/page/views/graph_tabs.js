// The inspector's tabs. Each is given the dataset's details, and answers its content.
import { get, liveLog, part } from "../api.js";
import { badge, h, show, table, took, when } from "../dom.js";
import { awaited, note } from "./graph_dialog.js";
import { counted, icon } from "./graph_looks.js";

const SHOWN_ROWS = 50;
const TOKENS = {
  sql: /(--.*|\/\*[^]*?\*\/)|('(?:[^']|'')*')|\b(select|from|where|group|order|by|having|qualify|join|left|right|full|inner|using|on|as|with|and|or|not|is|null|in|case|when|then|else|end|over|partition|union|all|distinct|limit|desc|create|table|view|filter|between)\b/gi,
  python: /(#.*)|("""[^]*?"""|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')|\b(def|class|return|yield|import|from|as|if|elif|else|for|while|in|with|try|except|raise|lambda|and|or|not|None|True|False)\b/g,
};

function coloured(text, language) {
  const pieces = [];
  let at = 0;
  for (const match of text.matchAll(TOKENS[language])) {
    pieces.push(text.slice(at, match.index), h("span", { class: match[1] ? "comment" : match[2] ? "string" : "keyword" }, match[0]));
    at = match.index + match[0].length;
  }
  return [pieces, text.slice(at)];
}

export const values = (columns, rows) =>
  h("div", { class: "scroll values", tabindex: 0 }, table(columns, rows.map((row) => row.map((cell) => cell ?? h("i", { class: "muted" }, "null")))));

const about = (dataset, what, query) => get(`/datasets/${part(dataset.id)}/${what}`, query);

function noTable({ kind, inputs, columns, version }) {
  if (kind === "export") return note(`It writes out ${inputs.join(", ")}, and keeps no rows of its own.`);
  return !columns.length && note(version ? "It is not a table." : "It has not been built yet.");
}

function columnLineage(dataset, column, { query, link }) {
  return Promise.all([["upstream", "Comes from"], ["downstream", "Feeds"]].map(async ([direction, title]) => {
    const { root, nodes } = await about(dataset, `columns/${part(column)}/lineage`, { ...query, direction });
    const others = nodes.filter((node) => node.id !== root);
    return [h("h3", null, title), others.length
      ? h("ul", { class: "plain" }, others.map((node) =>
        h("li", null, icon(node.kind), link(node.dataset), node.column ? h("code", null, node.column) : h("span", { class: "muted" }, "any column"), typeof node.opaque === "string" && h("span", { class: "muted" }, node.opaque))))
      : note("No other column.")];
  }));
}

export const TABS = {
  Schema: (dataset) => noTable(dataset) || table(["Column", "Type"], dataset.columns.map(({ name, type }) => [name, h("code", { class: "muted" }, type)])),

  async Rows(dataset, { query }) {
    if (noTable(dataset)) return noTable(dataset);
    const { columns, rows } = await about(dataset, "preview", { ...query, limit: SHOWN_ROWS });
    return [note(rows.length < SHOWN_ROWS ? counted(rows.length, "row") : `The first ${SHOWN_ROWS} rows`), values(columns, rows)];
  },

  async Code(dataset, { query }) {
    const { file, text } = await about(dataset, "code", query);
    if (text == null) return note(file ? `It has no code. It comes from ${file}.` : "Nothing makes it any more.");
    return [note(file), h("pre", { class: "code", tabindex: 0 }, coloured(text, dataset.kind))];
  },

  Checks: ({ checks }) => checks.length
    ? table(["Check", "Level", "State"], checks.map((each) => [h("code", null, each.check), each.level, badge(each.state)]))
    : note("It has no checks."),

  async History(dataset, { query }) {
    const entries = await about(dataset, "history", query);
    if (!entries.length) return note("It has not been built yet.");
    return table(["Version", "When", "Rows", "By"], entries.map((each) =>
      [[each.version, " ", each.present && badge(each.held ? "held" : "present")], when(each.at), each.rows?.toLocaleString(), `${each.cause} on ${each.branch}`]));
  },

  Lineage(dataset, context) {
    if (noTable(dataset)) return noTable(dataset);
    const answer = h("div");
    const trace = () => show(answer, awaited(() => columnLineage(dataset, picker.value, context)));
    const picker = h("select", { onchange: trace }, dataset.columns.map(({ name }) => h("option", { value: name }, name)));
    trace();
    return [h("label", null, "Column ", picker), answer];
  },

  Log({ last_build: build }, { signal }) {
    if (!build) return note("It has not been built on this branch.");
    const facts = [build.reused ? "reused" : took(build.seconds), when(build.started), build.started_by && `by ${build.started_by}`, build.reason];
    return [
      h("p", { class: "muted" }, badge(build.status), " ", facts.filter(Boolean).join(" · "), " · ", h("a", { href: `#/runs/${part(build.group_id)}` }, "Open the run")),
      build.warnings.map((text) => h("pre", { class: "refusal warning" }, text)),
      liveLog(build.id, signal),
    ];
  },
};
