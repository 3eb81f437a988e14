// Saved positions, and taking them back. A change maps each node to its point, or to null for its automatic place.
import { api, get } from "../api.js";
import { attempt } from "../dom.js";

const MOST_UNDONE = 100;
const past = []; // outlives the view, as positions are the same on every branch

export class Moves {
  #queue = Promise.resolve();
  #waiting = 0;

  constructor(onSaved) {
    this.onSaved = attempt(onSaved);
  }

  get canUndo() {
    return past.length > 0;
  }

  /** While it is, the server's positions are older than the drawing's. */
  get isSaving() {
    return this.#waiting > 0;
  }

  pin(id, { x, y }) {
    this.#change(() => [[id, [x, y]]]);
  }

  forgetAll() {
    this.#change((saved) => [...saved.keys()].map((id) => [id, null]));
  }

  undo() {
    this.#inTurn(async () => {
      if (!past.length) return;
      await save(past.at(-1));
      past.pop();
    });
  }

  #change(changeOf) {
    this.#inTurn(async () => {
      const saved = new Map(Object.entries((await get("/graph/layout")).positions));
      const change = changeOf(saved);
      if (!change.length) return;
      await save(change);
      past.push(change.map(([id]) => [id, saved.get(id) ?? null]));
      if (past.length > MOST_UNDONE) past.shift();
    });
  }

  #inTurn(work) {
    this.#waiting += 1;
    this.#queue = this.#queue.then(attempt(work)).then(async () => {
      if (this.#waiting === 1) await this.onSaved(() => this.#waiting === 1);
      this.#waiting -= 1;
    });
  }
}

const save = (change) => api("PATCH", "/graph/layout", { body: { positions: Object.fromEntries(change) } });
