// The bins that the timeline draws. Each keeps its colour for as long as it is drawn.
"use strict";

const TINTS = [...Array(8).keys()].map((n) => `tint${n}`); // As in style.css and dashboard.py.
// Neighbouring buckets have like shares, so more of their lines would be a tangle.
const FIRST_LINES = { ranges: 3, "yes or no": 1, number: 1 };
const FIRST_LABELS = 5;

class Lines {
  /** `onChange(names)` is told what the reader wants drawn. */
  constructor(onChange) {
    this.onChange = onChange;
    this.tints = new Map();
  }

  /** Begins with the largest bins. A flag's two bins mirror each other, so one is enough. */
  start(names, sizes, { reading, findsBins }) {
    const isDull = (name) => isCap(name, { reading }) || (findsBins && name === "none");
    const largest = [...names.keys()]
      .filter((place) => !isDull(names[place]))
      .sort((a, b) => sizes[b] - sizes[a])
      .slice(0, FIRST_LINES[reading] ?? FIRST_LABELS)
      .filter((place, rank) => !rank || sizes[place] > 0);
    this.tints = new Map();
    this.draw(reading === "yes or no" ? ["true"] : largest.map((index) => names[index]));
  }

  draw(names) {
    const taken = names.map((name) => this.tint(name));
    const free = TINTS.filter((tint) => !taken.includes(tint));
    this.tints = new Map(names.map((name, index) => [name, taken[index] ?? free.shift()]));
  }

  get names() {
    return [...this.tints.keys()];
  }

  tint(name) {
    return this.tints.get(name);
  }

  /** Adds or removes a line. If it cannot, a bubble on the button that asked says why. */
  toggle(name, button) {
    const others = this.names.filter((other) => other !== name);
    const names = this.tints.has(name) ? others : [...others, name];
    if (!names.length) return explainAt(button, "The chart needs one line. Add another first.");
    if (names.length > TINTS.length) {
      return explainAt(button, `The chart holds ${TINTS.length} lines. Remove one first.`);
    }
    this.draw(names);
    this.onChange(names);
  }
}

function explainAt(button, text) {
  document.querySelector(".refusal")?.remove();
  button.after(el("p.notice.refusal", { role: "alert" }, text));
}
