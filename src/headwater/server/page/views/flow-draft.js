// A flow while it is edited: its steps as the file has them, and the changes that keep their links whole.

export const KINDS = {
  build: ["Build", []], propagate: ["Propagate", ""], run: ["Command", []], notify: ["Notify", ""],
  wait: ["Wait", "10s"], flow: ["Flow", ""], http: ["HTTP", { url: "" }], model: ["Model", { input: "", output: "" }],
};
export const kindOf = (step) => Object.keys(KINDS).find((kind) => kind in step);

export class Draft {
  constructor({ steps, ...settings }) {
    this.settings = settings;
    this.steps = new Map(Object.entries(steps ?? {}));
  }

  get definition() {
    return { ...this.settings, steps: Object.fromEntries(this.steps) };
  }

  get links() {
    return [...this.steps.keys()].flatMap((to) => this.after(to).filter((from) => this.steps.has(from)).map((from) => [from, to]));
  }

  after(name) {
    return [this.steps.get(name)?.after ?? []].flat();
  }

  setAfter(name, names) {
    if (names.length) this.steps.get(name).after = names;
    else delete this.steps.get(name).after;
  }

  /** Whether `name` is `other` or waits for it, however indirectly. */
  follows(name, other) {
    const seen = new Set([name]);
    for (const each of seen) this.after(each).forEach((before) => seen.add(before));
    return seen.has(other);
  }

  add(kind) {
    let name = kind;
    for (let number = 2; this.steps.has(name); number++) name = `${kind}_${number}`;
    this.steps.set(name, { [kind]: structuredClone(KINDS[kind][1]) });
    return name;
  }

  link(from, to) {
    if (this.follows(from, to)) throw new Error(`That link would make a cycle: ${from} comes after ${to}.`);
    this.setAfter(to, [...new Set([...this.after(to), from])]);
  }

  unlink(from, to) {
    if (this.after(to).includes(from)) this.setAfter(to, this.after(to).filter((each) => each !== from));
  }

  remove(name) {
    this.steps.delete(name);
    for (const other of this.steps.keys()) this.unlink(name, other);
  }

  rename(old, name) {
    if (!name || this.steps.has(name)) throw new Error("Each step needs a name of its own.");
    const renamed = (each) => (each === old ? name : each);
    this.steps = new Map([...this.steps].map(([key, step]) => [renamed(key), step]));
    for (const other of this.steps.keys()) if (this.after(other).includes(old)) this.setAfter(other, this.after(other).map(renamed));
  }
}
