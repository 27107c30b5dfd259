// Every bin of a large histogram at once: buckets in their own order, labels from the largest down.
"use strict";

class Ranking {
  constructor() {
    this.plot = new Plot("overview");
    this.title = el("span.note");
    this.plot.box.append(this.title);
  }

  show(unsorted, scale, spell) {
    const ranked = scale.reading !== "ranges";
    const bins = ranked ? [...unsorted].sort(largestFirst) : unsorted;
    const column = (field) => bins.map((bin) => bin[field]);
    const lowerEdge = (place) => bins[place - 1]?.name.match(/^\[(.*),/)?.[1] ?? "";
    const ticks = (_, places) => places.map((n) => n && (ranked ? `#${fixed(n)}` : lowerEdge(n)));
    // On a plain scale, a long tail would squeeze the few large bins into one pixel.
    const logarithmic = ranked && bins.length > 100;
    const spacing = logarithmic
      ? { splits: () => [1, 10, 100, 1000, 10000], filter: (_, places) => places }
      : { incrs: WHOLE_STEPS };
    const order = ranked ? "largest first" : "in order";
    this.title.textContent = `${counted(bins.length, "bin")}, ${order}`;
    this.plot.draw(() => ({
      data: [bins.map((_, n) => n + 1), ...["low", "high", "truth", "estimate"].map(column)],
      scales: {
        x: { time: false, distr: logarithmic ? 3 : 1, range: () => [1, bins.length] },
        y: { range: (_, __, most) => [0, most || 1] },
      },
      padding: [18, 24, 0, 0],
      axes: [axis({ size: 26, values: ticks, ...spacing }), valueAxisOf(scale, 28)],
      series: [
        {},
        EDGE,
        EDGE,
        { stroke: colour("ink", "99"), dash: [3, 3], points: { show: false } },
        { stroke: colour("tint0"), width: 2, points: { show: false } },
      ],
      bands: [{ series: [2, 1], fill: colour("tint0", "33") }],
      tip: (index) => [estimateLine(bins[index], spell, "tint0")],
    }));
  }
}
