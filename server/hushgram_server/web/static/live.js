// The live page: asks the server what can be read, and redraws what has changed.
// The metric, the span and the period are kept in the address, so a view can be reloaded or sent.
"use strict";

const POLL_MS = 1000;
const PATIENCE_MS = 120_000;

const lines = new Lines(() => {
  page.linesSettled = true;
  histogram.drawRows();
  refreshOnRequest();
});
const histogram = new Histogram(byId("histogram"), lines);
const timeline = new Timeline(byId("timeline"), lines, pick, "Drag to pick a span.");
const reports = new Reports(byId("reports"));
const budget = new Budget(byId("budget"));

let page = {}; // What is known about the metric on display.
let round = new AbortController();
let timer;

class Refusal extends Error {}

async function refresh() {
  round.abort();
  clearTimeout(timer);
  const { signal } = (round = new AbortController());
  const began = performance.now();
  try {
    await update(AbortSignal.any([signal, AbortSignal.timeout(PATIENCE_MS)]));
    showConnection("Live");
  } catch (error) {
    if (signal.aborted) return;
    // What comes back may be another database, so nothing drawn is taken on trust.
    page.histogramPath = page.timelinePath = null;
    showConnection("Reconnecting", error instanceof Refusal ? error.message : error.stack);
    if (!(error instanceof Refusal)) console.error(error);
  }
  document.body.classList.remove("busy");
  // A server that is slow to answer is asked less often.
  const pause = Math.min(30 * POLL_MS, Math.max(POLL_MS, 2 * (performance.now() - began)));
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

/** The reader is waiting for this one, so the charts dim if it takes long. */
function refreshOnRequest() {
  document.body.classList.add("busy");
  refresh();
}

async function update(signal) {
  const metrics = await get("api/metrics", signal);
  const metric =
    metrics.find(({ name }) => name === address().get("metric")) ??
    metrics.find(({ retired }) => !retired) ??
    metrics[0];
  if (!metric) return showWaiting("No metrics", "Declare one in metrics.toml.");
  if (metric.name !== page.name) turnTo(metric);
  const choices = choicesFor(metric);
  showMetrics(metrics, metric.name);
  showIntro(metric);
  showChoices(metric, choices);
  if (metric.lastEpoch < metric.firstEpoch) return showNoRelease(metric);

  const span = choices.picked ?? lastEpochs(metric, choices.span);
  const period = lastEpochs(metric, choices.period);
  byId("download").href = path("csv", metric, period);
  await updateHistogram(metric, span, signal);
  showVersions(metric, page.versions);
  await updateTimeline(metric, period, span, signal);
}

function turnTo(metric) {
  page = { name: metric.name };
  histogram.reset();
  byId("cards").hidden = byId("waiting").hidden = true;
  byId("cards").classList.add("turning"); // Hides the last metric's charts until redrawn.
}

// A release never changes, so a path that was drawn need not be asked for again.
async function updateHistogram(metric, span, signal) {
  const wanted = path("histogram", metric, span);
  if (wanted === page.histogramPath) return;
  const view = await get(wanted, signal);
  page.histogramPath = wanted;
  page.versions = view.versions;
  if (!page.linesSettled) lines.start(view.bins, view.estimate, metric.reading);
  page.linesSettled ||= view.low.some((low) => low > 0); // Until then, the largest are just noise.
  showWaiting();
  histogram.show(view, metric.reading);
}

async function updateTimeline(metric, period, span, signal) {
  const bins = new URLSearchParams(lines.names.map((name) => ["bin", name]));
  const wanted = `${path("timeline", metric, period)}&${bins}`;
  const isNew = wanted !== page.timelinePath;
  if (isNew) {
    const view = await get(wanted, signal);
    if (!view.points.length) return; // They expired on the way. The next poll finds newer ones.
    page.timeline = { ...view, reading: metric.reading, dated: true };
    page.timelinePath = wanted;
    byId("cards").classList.remove("turning");
    reports.show(page.timeline);
    budget.show(page.timeline, metric);
  }
  if (isNew || page.marked !== page.histogramPath) timeline.show(page.timeline, span);
  page.marked = page.histogramPath;
}

const lastEpochs = (metric, count) => ({
  first: Math.max(metric.firstEpoch, metric.lastEpoch - count + 1),
  last: metric.lastEpoch,
});

const path = (route, { name }, { first, last }) =>
  `api/${route}?${new URLSearchParams({ metric: name, first_epoch: first, last_epoch: last })}`;

async function get(relativePath, signal) {
  const unreachable = () => {
    throw new Refusal("The server is not answering. This page will catch up when it is back.");
  };
  // Unlike the page's own address, this base never holds a password, which fetch would refuse.
  const url = new URL(relativePath, location.origin + location.pathname);
  const response = await fetch(url, { signal }).catch(unreachable);
  const text = await response.text().catch(unreachable);
  await pointerReleased();
  signal.throwIfAborted();
  if (!response.ok) throw new Refusal(`The server says: ${text.slice(0, 300)}`);
  return JSON.parse(text);
}

/** A redraw under a pressed button or a drag would swallow it. */
async function pointerReleased() {
  const isPressed = () => byId("cards").querySelector(":is(button, .plot):active");
  for (let tries = 0; tries < 50 && isPressed(); tries++) {
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

const address = () => new URLSearchParams(location.hash.slice(1));

/** What the address asks for, where that is on offer. */
function choicesFor(metric) {
  const [span, period, first, last] = ["span", "period", "first", "last"].map((name) =>
    Number.parseInt(address().get(name)),
  );
  const isReadable = metric.firstEpoch <= first && first <= last && last <= metric.lastEpoch;
  return {
    span: spansOf(metric).includes(span) ? span : 1,
    period: periodsOf(metric).includes(period) ? period : presetPeriod(metric),
    picked: isReadable ? { first, last } : null,
  };
}

function choose(changes) {
  const all = { metric: page.name, ...Object.fromEntries(address()), ...changes };
  location.hash = new URLSearchParams(Object.entries(all).filter(([, value]) => value != null));
}

function pick(from, to) {
  choose({ first: from.first, last: to.last });
}

byId("span").onchange = (event) => choose({ span: event.target.value });
byId("period").onchange = (event) => choose({ period: event.target.value });
byId("follow").onclick = () => choose({ first: null, last: null });
addEventListener("hashchange", refreshOnRequest);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
