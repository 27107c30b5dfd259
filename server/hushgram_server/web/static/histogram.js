// One histogram with its intervals: a row for each bin, or one figure for a mean.
"use strict";

const FIRST_ROWS = 10;
const MORE_ROWS = 50;
const MAX_ROWS_IN_FULL = 24;
const LONG_LABEL = 20; // Past this many characters, labels get a line of their own.
const NARROW = matchMedia("(max-width: 600px)");

const REPEATED = "The publisher repeated an earlier release to save its budget.";
const WHY_NO_FIGURES = {
  lost: "The reports were lost in a restore.",
  expired: "No device reported, or the releases are past retention.",
  future: "This has not been released yet.",
};

const TOO_FEW = "With so few reports, no share can be told from zero. That is the privacy at work.";

class Histogram {
  /** `lines` are the bins that the timeline draws. A click on a row adds or removes one. */
  constructor(card, lines, onSearch) {
    this.lines = lines;
    this.caption = el("p.caption");
    this.overview = new Plot("overview");
    this.overviewTitle = el("span.note");
    this.overview.box.append(this.overviewTitle);
    this.search = el("input.search", { type: "search" });
    this.search.oninput = () => {
      this.drawRows();
      onSearch?.(this.search.value);
    };
    this.rows = el("div.rows");
    this.legend = el("p.legend");
    this.quantiles = el("div.quantiles");
    NARROW.addEventListener("change", () => this.bins && this.drawRows());
    this.reset();
    const parts = [this.caption, this.overview.box, this.search, this.rows, this.legend];
    card.append(...parts, this.quantiles);
  }

  reset() {
    this.limit = FIRST_ROWS;
    this.search.value = "";
  }

  /** `view` has the fields of `histogram_view`, and may have `truth` and `quantiles`. */
  show(view, { reading }, dated = true) {
    const bins = view.bins.map((name, index) => ({
      name,
      estimate: view.estimate[index],
      low: view.low[index],
      high: view.high[index],
      truth: view.truth?.[index],
    }));
    this.reading = reading;
    this.bins = bins.filter((bin) => bin.estimate != null);
    this.absence = !view.reports && (WHY_NO_FIGURES[view.status] ?? "No device reported.");
    this.many = this.bins.length > MAX_ROWS_IN_FULL;
    const widest = this.bins.reduce((most, bin) => Math.max(most, bin.high - bin.low), 0);
    this.spell = speller(reading, widest);

    const hasBadge = view.reports && view.status !== "span" && !view.isOld;
    refill(this.caption, [
      `${during(view, dated)} · ${counted(view.reports, "report")} `,
      view.isOld && el("span.badge.repeated", {}, "old"),
      hasBadge && el(`span.badge.${view.status}`, {}, view.status),
      view.status === "repeated" && el("span.explanation", {}, REPEATED),
    ]);
    this.overview.box.hidden = this.search.hidden = !this.many;
    this.search.placeholder = this.search.ariaLabel = `Find among ${counted(bins.length, "bin")}`;
    if (this.many) this.drawOverview();
    this.drawRows();
    this.drawLegend();
    refill(this.quantiles, quantileTiles(view.quantiles ?? []));
  }

  find(text) {
    if (document.activeElement === this.search) return;
    this.search.value = text;
    this.drawRows();
  }

  drawRows() {
    if (this.absence) return refill(this.rows, [el("p.figure.absence", {}, this.absence)]);
    if (this.reading === "number") {
      return refill(this.rows, this.bins.map((bin) => this.figure(bin)));
    }
    const wanted = this.many ? folded(this.search.value) : "";
    const found = this.bins.filter((bin) => !wanted || folded(bin.name).includes(wanted));
    if (this.reading === "labels" || this.many) found.sort(largestFirst);
    const shown = this.many ? found.slice(0, this.limit) : found;
    if (this.reading === "ranges") {
      shown.sort((a, b) => this.bins.indexOf(a) - this.bins.indexOf(b));
    }
    const fullBar = Math.max(...shown.map((bin) => Math.max(bin.high, bin.truth ?? 0))) || 1;
    const isLong = (bin) => bin.name.length > LONG_LABEL;
    this.rows.classList.toggle("stacked", NARROW.matches || shown.some(isLong));
    refill(this.rows, [
      this.reading === "yes or no" && shown.length && this.figure(shown[1], "are true · "),
      shown.length && columnHeadings(shown[0].truth != null),
      ...shown.map((bin) => this.row(bin, fullBar)),
      wanted && !found.length && el("p.note", {}, "No bin has that in its name."),
      this.bins.length && this.bins.every(nearZero) && el("p.note", {}, TOO_FEW),
      found.length > shown.length && this.more(found.slice(shown.length)),
    ]);
  }

  row(bin, fullBar) {
    const place = (classes, from, to) => {
      const part = el(`i.${classes}`);
      part.style.left = `${(100 * from) / fullBar}%`;
      part.style.width = `${(100 * (to - from)) / fullBar}%`;
      return part;
    };
    const tint = this.lines.tint(bin.name);
    const row = el(
      `button.row.${tint ?? "untinted"}`,
      { name: bin.name, ariaPressed: Boolean(tint), onclick: () => this.lines.toggle(bin.name, row) },
      label(bin.name),
      el(
        "span.track",
        {},
        place("bar", 0, bin.estimate),
        place("whisker", Math.max(0, bin.low), bin.high),
        bin.truth != null && place("truth", 0, bin.truth),
      ),
      el("span.value", {}, (nearZero(bin) ? "≈" : "") + this.spell(bin.estimate)),
      el("span.interval", {}, between(this.spell(bin.low), this.spell(bin.high))),
      bin.truth != null && el("span.true-value", {}, this.spell(bin.truth)),
    );
    row.classList.toggle("near-zero", nearZero(bin));
    return row;
  }

  more(rest) {
    const faint = rest.filter(nearZero).length;
    const onclick = () => {
      this.limit += MORE_ROWS;
      this.drawRows();
    };
    const which = faint === rest.length ? "none can" : `${fixed(faint)} cannot`;
    const text = [counted(rest.length, "smaller bin"), faint && `; ${which} be told from zero`];
    const button = el("button", { name: "\0more", onclick }, "Show more"); // No bin's name.
    return el("p.more", {}, button, el("span", {}, ...text));
  }

  figure(bin, prefix = "") {
    const interval = `95% interval ${between(this.spell(bin.low), this.spell(bin.high))}`;
    const value = el("strong.value", {}, this.spell(bin.estimate));
    value.style.setProperty("--characters", value.textContent.length);
    return el(
      "div.figure",
      {},
      value,
      el("span.interval", {}, prefix + interval),
      bin.truth != null && el("span", {}, `The truth is ${this.spell(bin.truth)}`),
    );
  }

  /** Every bin at once: buckets in their own order, labels from the largest down. */
  drawOverview() {
    const ranked = this.reading === "labels";
    const bins = ranked ? [...this.bins].sort(largestFirst) : this.bins;
    const column = (field) => bins.map((bin) => bin[field]);
    const lowerEdge = (place) => bins[place - 1]?.name.match(/^\[(.*),/)?.[1] ?? "";
    const ticks = (_, places) => places.map((n) => n && (ranked ? `#${fixed(n)}` : lowerEdge(n)));
    // On a plain scale, a long tail would squeeze the few large bins into one pixel.
    const logarithmic = ranked && bins.length > 100;
    const spacing = logarithmic
      ? { splits: () => [1, 10, 100, 1000, 10000], filter: (_, places) => places }
      : { incrs: WHOLE_STEPS };
    const order = ranked ? "largest first" : "in order";
    this.overviewTitle.textContent = `${counted(bins.length, "bin")}, ${order}`;
    this.overview.draw(() => ({
      data: [bins.map((_, n) => n + 1), ...["low", "high", "truth", "estimate"].map(column)],
      scales: {
        x: { time: false, distr: logarithmic ? 3 : 1, range: () => [1, bins.length] },
        y: { range: (_, __, most) => [0, most || 1] },
      },
      padding: [18, 24, 0, 0],
      axes: [axis({ size: 26, values: ticks, ...spacing }), valueAxisOf(this.reading, 28)],
      series: [
        {},
        EDGE,
        EDGE,
        { stroke: colour("ink", "99"), dash: [3, 3], points: { show: false } },
        { stroke: colour("tint0"), width: 2, points: { show: false } },
      ],
      bands: [{ series: [2, 1], fill: colour("tint0", "33") }],
      tip: (index) => [estimateLine(bins[index], this.spell, "tint0")],
    }));
  }

  drawLegend() {
    this.legend.hidden = this.reading === "number" || !this.bins.length;
    refill(this.legend, [
      key("whisker", "95% interval"),
      this.bins[0]?.truth != null && key("truth", "truth"),
      this.bins.some(nearZero) && key("hatched", "≈ cannot be told from zero"),
    ]);
  }
}

const columnHeadings = (withTruth) =>
  el(
    "div.columns",
    {},
    el("span.first", {}, "estimate"),
    el("span.interval", {}, "95% interval"),
    withTruth && el("span.true-value", {}, "truth"),
  );

const nearZero = (bin) => bin.low <= 0;
const largestFirst = (a, b) => b.estimate - a.estimate;

/** A tooltip's line for one bin. */
function estimateLine({ name, estimate, low, high, truth }, spell, tint) {
  return el(
    `div.line.${tint}`,
    {},
    el("i.mark"),
    label(name),
    el("strong", {}, spell(estimate)),
    el("span.interval", {}, between(spell(low), spell(high))),
    truth != null && el("span.interval", {}, `truth ${spell(truth)}`),
  );
}
