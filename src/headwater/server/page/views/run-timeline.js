// One bar for each step of a run, on a shared time axis.
import { h, took } from "../dom.js";

export class Timeline {
  constructor(builds, nameOf, onPick) {
    this.ticks = [0, 1, 2, 3, 4].map(() => h("span"));
    this.rows = new Map(builds.map((build) => {
      const [bar, time] = [h("span", { class: "bar" }), h("span", { class: "time muted" })];
      const row = h("button", { class: "lane", onclick: () => onPick(build.id) },
        h("span", { class: "label" }, nameOf(build)), h("span", { class: "track" }, bar), time);
      return [build.id, { row, bar, time }];
    }));
    this.element = h("div", { class: "timeline", role: "group", "aria-label": "Timeline" },
      h("div", { class: "lane axis muted" }, h("span", null, "Step"), h("span", { class: "ticks" }, this.ticks), h("span")),
      [...this.rows.values()].map(({ row }) => row));
  }

  update(builds, picked) {
    const begun = builds.filter((build) => build.started);
    const end = (build) => (build.finished ? Date.parse(build.finished) : Date.now());
    const length = (build) => build.seconds != null ? build.seconds * 1000 : Math.max(0, end(build) - Date.parse(build.started));
    const first = Math.min(...begun.map((build) => Date.parse(build.started)));
    const span = Math.max(1, ...begun.map((build) => Date.parse(build.started) + length(build) - first));
    this.ticks.forEach((tick, at) => (tick.textContent = at ? took((span * at) / 4000) : "0"));
    for (const build of builds) {
      const { row, bar, time } = this.rows.get(build.id);
      row.dataset.state = build.status.toLowerCase();
      row.setAttribute("aria-pressed", build.id === picked);
      bar.hidden = !build.started;
      time.textContent = build.reused ? "reused" : build.started && build.status !== "SKIPPED" ? took(length(build) / 1000) : row.dataset.state;
      if (!build.started) continue;
      bar.style.left = `${((Date.parse(build.started) - first) / span) * 100}%`;
      bar.style.width = `${(length(build) / span) * 100}%`;
    }
  }
}
