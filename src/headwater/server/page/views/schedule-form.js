// The form that writes a schedule's cron expression, and shows its next firings.
import { api, get, part } from "../api.js";
import { h, show } from "../dom.js";
import { choice, commaList, field, suggestions } from "./automation-parts.js";

const REPEATS = { hourly: "Hourly", daily: "Daily", weekly: "Weekly", monthly: "Monthly", manual: "Manual", custom: "Custom" };
const ACTIONS = { build: "Build datasets", propagate: "Propagate from a dataset", flow: "Run a flow", maintenance: "Clean the store" };
const DAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];

/** The form's reading of a cron expression. What its controls cannot say is custom. */
function read(cron) {
  const plain = { minute: 0, time: "06:00", days: ["MON"], day: 1 };
  const [, minute, hour, day, days] = cron.match(/^(\d+) (\d+|\*) (\d+|\*) \* (\S+)$/) ?? [];
  const time = `${hour?.padStart(2, "0")}:${minute?.padStart(2, "0")}`;
  if (cron === "manual") return { ...plain, repeat: "manual" };
  if (hour === "*" && day === "*" && days === "*") return { ...plain, repeat: "hourly", minute };
  if (hour && hour !== "*") {
    if (days === "*") return day === "*" ? { ...plain, repeat: "daily", time } : { ...plain, repeat: "monthly", time, day };
    if (day === "*" && days.split(",").every((each) => DAYS.includes(each))) return { ...plain, repeat: "weekly", time, days: days.split(",") };
  }
  return { ...plain, repeat: "custom" };
}

function written(data) {
  const at = data.get("time").split(":").reverse().map(Number).join(" ");
  return {
    hourly: `${data.get("minute")} * * * *`, daily: `${at} * * *`, weekly: `${at} * * ${data.getAll("days")}`,
    monthly: `${at} ${data.get("day")} * *`, manual: "manual", custom: data.get("cron"),
  }[data.get("repeat")];
}

// The time is shown as the schedule's own clock reads it, whatever the browser's zone.
const wallTime = (iso) => new Date(`${iso.slice(0, 19)}Z`).toLocaleString([], { timeZone: "UTC", weekday: "short", day: "numeric", month: "short", year: "numeric", hour: "2-digit", minute: "2-digit" });

export function scheduleForm(given, { digest, timezone, notifications, schedules }, { datasets, flows }, onDone) {
  const now = read(given.cron ?? "0 6 * * *");
  const input = (name, value, attributes) => h("input", { name, value: [value ?? []].flat().join(", "), autocomplete: "off", ...attributes });
  const only = (key, values, element) => (Object.assign(element.dataset, { depends: key, on: values }), element);
  const [preview, problem] = [h("div", { class: "firings", "aria-live": "polite" }), h("pre", { class: "problem", role: "alert", hidden: true })];
  const form = h("form", { class: "card schedule-form", oninput: refresh, onsubmit: save },
    h("h2", null, given.name ? `Edit ${given.name}` : "New schedule"),
    field("Name", input("name", given.name, { required: true, readonly: !!given.name, placeholder: "nightly" })),
    h("div", { class: "segments", role: "radiogroup", "aria-label": "Repeat" }, Object.entries(REPEATS).map(([value, label]) =>
      h("label", null, input("repeat", value, { type: "radio", checked: value === now.repeat }), label))),
    only("repeat", "weekly", h("div", { class: "segments", role: "group", "aria-label": "Days" }, DAYS.map((day) =>
      h("label", null, input("days", day, { type: "checkbox", checked: now.days.includes(day) }), day[0] + day.slice(1).toLowerCase())))),
    h("div", { class: "pair" },
      only("repeat", "hourly", field("Minute", input("minute", now.minute, { type: "number" }))),
      only("repeat", "monthly", field("Day of the month", input("day", now.day, { type: "number" }))),
      only("repeat", "daily weekly monthly", field("At", input("time", now.time, { type: "time" }))),
      field("Time zone", input("timezone", given.own_timezone, { list: "zones", placeholder: timezone }))),
    field("Cron", input("cron", given.cron, { class: "mono" })), preview,
    h("div", { class: "pair" },
      field("Action", choice(ACTIONS, ["propagate", "flow", "maintenance"].find((each) => given[each]) ?? "build", { name: "does" })),
      only("does", "build", field("Datasets", input("build", given.build, { list: "datasets", placeholder: "everything" }))),
      only("does", "propagate", field("Root", input("propagate", given.propagate, { list: "datasets" }))),
      only("does", "flow", field("Flow", choice([...new Set([...flows, given.flow].filter(Boolean))], given.flow, { name: "flow" })))),
    only("does", "build propagate", h("label", { class: "tick" }, input("keep_going", "on", { type: "checkbox", checked: !!given.keep_going }), "Keep going after a failure")),
    h("details", null, h("summary", null, "Branch and notifications"), h("div", { class: "pair" },
      field("Branch", input("branch", given.branch, { placeholder: "the trunk" })),
      field("On failure", input("on_failure", given.on_failure, { list: "notifications" })),
      field("On success", input("on_success", given.on_success, { list: "notifications" })))),
    problem,
    h("div", { class: "buttons" }, h("button", { class: "primary" }, "Save"), h("button", { type: "button", onclick: onDone }, "Close")),
    suggestions("zones", ["UTC", ...Intl.supportedValuesOf("timeZone")]), suggestions("datasets", datasets), suggestions("notifications", notifications));

  let asked = 0;
  async function refresh(event) {
    const { cron, repeat } = form.elements;
    if (event?.target === cron) repeat.value = "custom";
    const data = new FormData(form);
    if (repeat.value !== "custom") cron.value = written(data);
    for (const each of form.querySelectorAll("[data-depends]")) each.hidden = !each.dataset.on.split(" ").includes(data.get(each.dataset.depends));
    const turn = ++asked;
    const { words, next, error } = await get("/schedules/preview", { cron: cron.value, timezone: data.get("timezone") }).catch((failure) => ({ error: failure.message }));
    if (turn === asked) show(preview, error ? h("span", { class: "warning" }, error) : [h("strong", null, words), h("ol", null, next.map((each) => h("li", null, wallTime(each))))]);
  }

  async function save(event) {
    event.preventDefault();
    const data = Object.fromEntries(new FormData(form));
    const names = (key) => (data[key] === given[key] ? data[key] : commaList(data[key]));
    const schedule = { cron: data.cron, timezone: data.timezone || null, branch: data.branch || null };
    for (const key of ["on_failure", "on_success"]) schedule[key] = data[key] ? names(key) : null;
    schedule[data.does] = data.does === "build" ? names("build") : data.does === "maintenance" || data[data.does] || null;
    if (data.keep_going && ["build", "propagate"].includes(data.does)) schedule.keep_going = true;
    try {
      if (!given.name && schedules.some((each) => each.name === data.name.trim().toLowerCase())) throw new Error("There is a schedule of that name already.");
      await api("PUT", `/schedules/${part(data.name.trim())}`, { body: { schedule, digest } });
      onDone();
    } catch (error) {
      Object.assign(problem, { hidden: false, textContent: error.message });
    }
  }

  refresh();
  return form;
}
