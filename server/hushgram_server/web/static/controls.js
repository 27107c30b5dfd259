// What the live page says around its charts: the metrics, their facts, and the choices on offer.
"use strict";

const MAX_TABS = 8;
const [MINUTE, HOUR, DAYS] = [UNITS.minute, UNITS.hour, UNITS.day];
const PERIODS = [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 6 * HOUR].concat(
  [1, 7, 30, 90, 365, 3650].map((days) => days * DAYS),
);

// A chart reads every bin of every epoch in its period, so both bound what is offered and preset.
const OFFERED = { epochs: 10_000, cells: 10_000_000 };
const PRESET = { epochs: 200, cells: 250_000 };
const fits = (epochs, metric, limit) =>
  epochs <= limit.epochs && epochs * metric.bins <= limit.cells;

/** The lengths on offer, in epochs: round lengths of time where the epoch divides them. */
function lengths(metric, extra) {
  const round = PERIODS.map((seconds) => Math.floor(seconds / metric.epochSeconds));
  const offered = [...extra, ...round].filter((n) => n >= 1 && fits(n, metric, OFFERED));
  return [...new Set(offered)].sort((a, b) => a - b);
}

const spansOf = (metric) => lengths(metric, [1, 3, 6, 12, metric.window]);
const periodsOf = (metric) => lengths(metric, [24]).filter((epochs) => epochs >= 24);
const presetPeriod = (metric) =>
  periodsOf(metric).findLast((epochs) => fits(epochs, metric, PRESET)) ?? periodsOf(metric)[0];

/** Redraws only on a change, or a menu would close under the reader at each poll. */
function offer(parent, signature, children) {
  if (parent.dataset.signature === JSON.stringify(signature)) return;
  parent.dataset.signature = JSON.stringify(signature);
  refill(parent, children());
}

function showMetrics(metrics, chosen) {
  const names = metrics.map((metric) => metric.name);
  const link = (name) => `#${new URLSearchParams({ metric: name })}`;
  const tab = (name) => el("a", { href: link(name), ariaCurrent: name === chosen && "page" }, name);
  const menu = () =>
    el(
      "select",
      { ariaLabel: "Metric", onchange: (event) => (location.hash = link(event.target.value)) },
      ...names.map((name) => el("option", { selected: name === chosen }, name)),
    );
  offer(byId("metrics"), [names, chosen], () =>
    names.length > MAX_TABS ? [menu()] : names.map(tab),
  );
}

function showChoices(metric, { span, period, picked }) {
  const last = (epochs) => `Last ${duration(epochs * metric.epochSeconds)}`;
  const menu = (id, values, chosen, text) =>
    offer(byId(id), [metric.name, values, chosen], () =>
      values.map((value) => el("option", { value, selected: value === chosen }, text(value))),
    );
  menu("span", spansOf(metric), span, (epochs) => (epochs === 1 ? "Last epoch" : last(epochs)));
  menu("period", periodsOf(metric), period, last);
  byId("span").hidden = Boolean(picked);
  byId("follow").hidden = !picked;
}

function showIntro(metric) {
  document.title = `${metric.name} · hushgram`;
  byId("intro").hidden = false;
  const facts = [
    metric.retired && "retired",
    metric.kind,
    `epoch of ${duration(metric.epochSeconds)}`,
    `window of ${counted(metric.window, "epoch")}`,
    `collected at ε ${metric.epsilon}`,
    `published at ε ${metric.publishEpsilon}`,
  ].filter(Boolean);
  offer(byId("name"), metric.name, () => [metric.name]);
  offer(byId("description"), metric.description, () => [metric.description]);
  offer(byId("facts"), facts, () => facts.map((fact) => el("span", {}, fact)));
  const next = metric.nextRelease && `Next release ${when(metric)}, if a device reports`;
  byId("next").textContent = next;
  byId("cards").dataset.reading = metric.reading;
  const isMean = metric.reading === "number";
  byId("histogram").querySelector("h2").textContent = isMean ? "Mean" : "Histogram";
  byId("timeline").querySelector("h2").textContent = `${isMean ? "Mean" : "Shares"} over time`;
}

/** Counts down only where the browser's clock roughly agrees with the server's. */
function when({ nextRelease, epochSeconds }) {
  const wait = nextRelease - Date.now() / 1000;
  const isNear = -2 < wait && wait < 2 * epochSeconds;
  return isNear ? `in ${roughly(wait)}` : `at ${moment(nextRelease)}`;
}

/** Puts a message in the charts' place, or takes it away. */
function showWaiting(heading, text) {
  byId("waiting").hidden = !heading;
  byId("cards").hidden = Boolean(heading);
  const parts = () => [el("h2", {}, heading), el("p", {}, text)];
  offer(byId("waiting"), [heading, text], parts);
}

function showNoRelease(metric) {
  if (!metric.nextRelease) return showWaiting("No release", "This metric collects no reports.");
  const due = `The first one can come at ${moment(metric.nextRelease)}, if a device reports.`;
  showWaiting("Waiting for the first release", `${due} This page will show it by itself.`);
}

function showConnection(text, problem = "") {
  offer(byId("connection"), text, () => [text]);
  byId("connection").classList.toggle("live", text === "Live");
  offer(byId("problem"), problem, () => [problem]);
}
