// A metric's page: fetches what the address asks for, and redraws what has changed.
"use strict";

const lines = new Lines((names) => choose({ bin: names }));
const histogram = new Histogram(byId("histogram"), lines, rememberSearch);
const timeline = new Timeline(
  byId("timeline"),
  lines,
  (from, to) => pickSpan({ first: from.first, last: to.last }),
  "Drag to pick a span.",
);
const reports = new Reports(byId("reports"));
const budget = new Budget(byId("budget"));

let page = { answers: {}, drawn: {} }; // What is known about the metric on display.

function forgetDrawn() {
  Object.assign(page, { answers: {}, drawn: {} });
}

async function showMetric({ metric, now }, signal) {
  if (metric.name !== page.name) turnTo(metric);
  showIntro(metric, now);
  if (!hasReleases(metric)) return showNoRelease(metric);
  const choices = (page.choices = choicesFor(metric));
  const { span, chart, notices } = choices;
  showControls(metric, choices);
  // A span longer than any chart is still downloaded whole.
  const saved = { first: Math.min(chart.first, span.first), last: chart.last };
  byId("download").href = rangePath("csv", metric, readable(metric, span) ? saved : chart);

  const view = await histogramOf(metric, span, signal);
  await chooseLines(metric, choices, view, signal);
  showWaiting();
  const isOld = isSilent(metric) && !choices.picked;
  if (hasChanged("histogram", view, lines.names, isOld, choices.find)) {
    histogram.show({ ...view, ...timed(metric, readable(metric, span) ?? span), isOld }, metric);
    histogram.find(choices.find);
  }
  showVersions(metric, view.versions);

  const history = await timelineOf(metric, chart, signal);
  const isKnown = ({ bin, estimate }) =>
    !view.bins.length || view.bins.includes(bin) || estimate.some((value) => value != null);
  const unknown = history.series.filter((series) => !isKnown(series));
  showNotices([...notices, ...unknown.map(({ bin }) => `There is no bin “${visible(bin)}” here.`)]);
  showCharts(metric, choices, history);
}

function turnTo(metric) {
  page = { name: metric.name, answers: {}, drawn: {} };
  histogram.reset();
  showNotices([]);
  byId("front").hidden = byId("cards").hidden = byId("waiting").hidden = true;
  byId("metric").hidden = false;
  byId("cards").classList.add("turning"); // Hides the last metric's charts until redrawn.
}

/** Whether a part would be drawn from other data than last time. */
function hasChanged(part, answer, ...settings) {
  const [before, now] = [page.drawn[part], { answer, settings: JSON.stringify(settings) }];
  page.drawn[part] = now;
  return before?.answer !== answer || before.settings !== now.settings;
}

const rangePath = (route, metric, { first, last }, more) =>
  path(route, { metric: metric.name, first_epoch: first, last_epoch: last, ...more });

/** A release never changes, so each part of the page keeps its last answer. */
async function ask(part, wanted, signal) {
  if (page.answers[part]?.path !== wanted) {
    const answer = await get(wanted, signal);
    page.answers[part] = { path: wanted, answer };
  }
  return page.answers[part].answer;
}

async function histogramOf(metric, span, signal, part = "histogram") {
  const kept = readable(metric, span);
  if (kept) return ask(part, rangePath("histogram", metric, kept), signal);
  const isDue = span.first <= metric.silentUntil;
  const status = span.last < metric.firstEpoch ? "expired" : isDue ? "empty" : "future";
  return { status, reports: 0, bins: [], versions: [] };
}

/** The address's bins, or else the largest. Those then stay, so that lines do not come and go. */
async function chooseLines(metric, { bins }, view, signal) {
  if (bins.length) {
    page.areLinesSettled = false;
    return lines.draw(bins);
  }
  if (page.areLinesSettled) return;
  const newest = ending(metric.lastEpoch, 1);
  if (!view.reports) view = await histogramOf(metric, newest, signal, "newest");
  lines.start(view.bins, view.estimate, metric.reading);
  page.areLinesSettled = view.low.some((low) => low > 0); // Until then, the largest are noise.
}

async function timelineOf(metric, chart, signal) {
  const kept = readable(metric, chart);
  const bins = lines.names;
  if (kept) return ask("timeline", rangePath("timeline", metric, kept, { bin: bins }), signal);
  const series = bins.map((bin) => ({ bin, estimate: [], low: [], high: [] }));
  return { step: 1, points: [], series };
}

function showCharts(metric, { chart, span }, history) {
  const view = { ...withSilence(history, metric, chart), reading: metric.reading, dated: true };
  if (!view.points.length) return; // They expired on the way. The next poll finds newer ones.
  byId("cards").classList.remove("turning");
  if (hasChanged("epochs", history, chart)) {
    reports.show(view);
    budget.show(view, metric);
  }
  if (hasChanged("timeline", history, chart, span)) timeline.show(view, span);
}

/** Adds empty points for the chart's epochs after the newest release. */
function withSilence({ step, points, series }, metric, chart) {
  const silence = [];
  const start = Math.max(chart.first, metric.lastEpoch + 1);
  for (let first = start; first <= chart.last; first += step) {
    const range = timed(metric, { first, last: Math.min(first + step - 1, chart.last) });
    silence.push({ ...range, reports: 0, fresh: 0, repeated: 0, lost: 0, empty: lengthOf(range) });
  }
  const padded = (values) => [...values, ...silence.map(() => null)];
  const longer = ({ bin, estimate, low, high }) => ({
    bin,
    estimate: padded(estimate),
    low: padded(low),
    high: padded(high),
  });
  return { step, points: [...points, ...silence], series: series.map(longer) };
}

/** Also pins the chart and its lines, so that the address gives the same view later. */
function pickSpan({ first, last }) {
  const { period, chart } = page.choices;
  choose({ first, last, period, until: chart.last, bin: lines.names });
}

/** Typing adds no step to the browser's history. */
function rememberSearch(text) {
  location.replace(addressWith({ find: text || null }));
}
