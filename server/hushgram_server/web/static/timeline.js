// Shares over time, each in the band of its interval, and the choice of which bins are drawn.
"use strict";

const TINTS = 8; // As many as style.css has, and as dashboard.py allows.
// Neighbouring buckets have like shares, so more of their lines would be a tangle.
const FIRST_LINES = { labels: 5, ranges: 3, "yes or no": 1, number: 1 };

/** The bins that the timeline draws. Each keeps its colour for as long as it is drawn. */
class Lines {
  constructor(onChange) {
    this.onChange = onChange;
    this.tints = new Map();
  }

  /** Begins with the largest bins. A flag's two bins mirror each other, so one is enough. */
  start(names, sizes, reading) {
    const ranked = [...names.keys()].sort((a, b) => sizes[b] - sizes[a]);
    const largest = ranked.slice(0, FIRST_LINES[reading]).filter((n, at) => !at || sizes[n] > 0);
    const chosen = reading === "yes or no" ? ["true"] : largest.map((index) => names[index]);
    this.tints = new Map(chosen.map((name, index) => [name, `tint${index}`]));
  }

  get names() {
    return [...this.tints.keys()];
  }

  tint(name) {
    return this.tints.get(name);
  }

  toggle(name) {
    if (!this.tints.has(name)) this.add(name);
    else if (this.tints.size > 1) this.tints.delete(name);
    this.onChange();
  }

  add(name) {
    if (this.tints.size === TINTS) this.tints.delete(this.names[0]);
    const used = new Set(this.tints.values());
    const all = [...Array(TINTS).keys()].map((index) => `tint${index}`);
    this.tints.set(name, all.find((tint) => !used.has(tint)));
  }
}

class Timeline {
  /** `onPick(from, to)` gets the first and last point of a click or a drag. */
  constructor(card, lines, onPick, howToPick) {
    this.lines = lines;
    this.onPick = onPick;
    this.legend = el("p.legend.series");
    this.plot = new Plot("tall");
    this.note = el("p.note");
    this.howToPick = howToPick;
    card.append(this.legend, this.plot.box, this.note);
  }

  /** `view` is a `Timeline.view()` with `reading` and `dated`. `marked` epochs are highlighted. */
  show(view, marked) {
    const series = view.series.filter(({ bin }) => this.lines.tint(bin));
    const tints = series.map(({ bin }) => this.lines.tint(bin));
    const chip = ({ bin }, index) =>
      el(
        `button.key.${tints[index]}`,
        { name: bin, title: bin, onclick: () => this.lines.toggle(bin) },
        el("i.mark"),
        el("bdi.label", {}, bin),
      );
    refill(this.legend, [...series.map(chip), series[0]?.truth && key("dashed", "truth")]);
    refill(this.note, [
      view.step > 1 && `Each point averages ${view.step} epochs. `,
      `Bands are 95% intervals. ${this.howToPick}`,
      view.reading !== "number" && " Click a bin's row to draw it here.",
    ]);
    this.plot.draw(() => this.describe(view, series, tints, marked));
  }

  describe(view, series, tints, marked) {
    const { points, reading } = view;
    const time = timeAxis(view);
    const blank = points.map(() => null);
    const isMarked = (point) => point.last >= marked.first && point.first <= marked.last;
    const highlight = (chart) => {
      const [from, to] = [points.findIndex(isMarked), points.findLastIndex(isMarked)];
      if (from >= 0) time.shade(chart, from, to, colour("ink", "12"));
    };
    // Lines run on across epochs without reports, but faintly.
    const fadeGaps = (chart) =>
      points.forEach((point, index) => {
        if (!point.reports) time.shade(chart, index, index, colour("card", "c0"));
      });
    const lineStyles = ({ estimate }, index) => {
      const stroke = colour(tints[index]);
      const few = estimate.filter((value) => value != null).length <= 12;
      return [
        EDGE,
        EDGE,
        { stroke, width: 1.25, dash: [4, 3], points: { show: false }, spanGaps: true },
        { stroke, width: 2, points: { show: few, size: 6, fill: stroke }, spanGaps: true },
      ];
    };
    return {
      data: [time.xs, ...series.flatMap((s) => [s.low, s.high, s.truth ?? blank, s.estimate])],
      scales: { x: time.scale, y: { range: (_, least, most) => valueRange(reading, least, most) } },
      axes: [time.axis, valueAxisOf(reading)],
      series: [{}, ...series.flatMap(lineStyles)],
      bands: tints.map((tint, n) => ({ series: [4 * n + 2, 4 * n + 1], fill: colour(tint, "38") })),
      cursor: { drag: { x: true, setScale: false } },
      hooks: {
        draw: [fadeGaps, highlight],
        ready: [(chart) => chart.over.addEventListener("click", () => this.click(chart, points))],
        setSelect: [(chart) => this.drag(chart, points)],
      },
      tip: (index) => [pointHeading(points[index], view.dated), ...tipLines(index)],
    };

    function tipLines(at) {
      const bins = series.map((s, index) => ({
        name: s.bin,
        estimate: s.estimate[at],
        low: s.low[at],
        high: s.high[at],
        truth: s.truth?.[at],
        tint: tints[index],
      }));
      const known = bins.filter((bin) => bin.estimate != null).sort(largestFirst);
      const spell = speller(reading, Math.max(...known.map((bin) => bin.high - bin.low)));
      return known.map((bin) => estimateLine(bin, spell, bin.tint));
    }
  }

  click(chart, points) {
    const point = points[chart.cursor.idx];
    if (point) this.onPick(point, point);
  }

  drag(chart, points) {
    const { left, width } = chart.select;
    if (width > 0) this.onPick(points[chart.posToIdx(left)], points[chart.posToIdx(left + width)]);
  }
}

/** Shares stand on zero, unless that would squeeze them all into the top of the chart. */
function valueRange(reading, least, most) {
  if (most == null) return [0, 1];
  if (reading === "number") return uPlot.rangeNum(least, most, 0.1, true);
  return [least > most / 3 ? 0.9 * least : 0, 1.04 * most || 1];
}

const STATUSES = ["fresh", "repeated", "empty", "lost"];

/** A tooltip's heading: when a point was, and what became of its epochs. */
function pointHeading(point, dated) {
  const statuses = STATUSES.filter((status) => point[status]).map((status) =>
    point.first === point.last ? status : `${point[status]} ${status}`,
  );
  const outcome = [counted(point.reports, "report"), ...statuses].join(" · ");
  return el("div.heading", {}, el("strong", {}, during(point, dated)), el("span", {}, outcome));
}
