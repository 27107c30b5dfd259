// What a metric's page says above its charts, or in their place.
"use strict";

// Of the histogram's card, and of what the timeline draws.
const TITLES = {
  number: ["Mean", "Mean"],
  holders: ["Devices that hold each label", "Shares"],
  rates: ["Events for each device", "Events"],
};

function showIntro(metric, now) {
  document.title = `${metric.name} · hushgram`;
  const facts = [
    metric.retired && "retired",
    metric.kind,
    metric.events && metric.reading !== "rates" && "of events",
    metric.by && `by ${metric.by}`,
    `epoch of ${duration(metric.epochSeconds)}`,
    `window of ${counted(metric.window, "epoch")}`,
    `collected at ε ${metric.epsilon}`,
    `published at ε ${metric.publishEpsilon}`,
  ].filter(Boolean);
  say(byId("name"), metric.name);
  say(byId("description"), metric.description);
  offer(byId("facts"), facts, () => facts.map((fact) => el("span", {}, fact)));
  const wait = metric.nextRelease && roughly(metric.nextRelease - now);
  say(byId("next"), wait ? `Next release in ${wait}, if a device reports` : "");
  const figures = hasReleases(metric) ? " The figures below are from before then." : "";
  say(byId("silence"), isSilent(metric) ? `${silentSince(metric)}.${figures}` : "");
  byId("cards").dataset.reading = metric.reading;
  const [figure, history] = TITLES[metric.reading] ?? ["Histogram", "Shares"];
  say(byId("histogram").querySelector("h2"), figure);
  say(byId("timeline").querySelector("h2"), `${history} over time`);
  say(byId("groups").querySelector("h2"), `By ${metric.by}`);
}

const showNotices = (notices) =>
  offer(byId("notices"), notices, () => notices.map((text) => el("p.notice", {}, text)));

/** Puts a message in the charts' place, or takes it away. */
function showWaiting(heading, text) {
  byId("waiting").hidden = !heading;
  byId("cards").hidden = byId("toolbar").hidden = Boolean(heading);
  const parts = () => [el("h2", {}, heading), el("p", {}, text)];
  offer(byId("waiting"), [heading, text], parts);
}

function showNoRelease(metric) {
  if (!metric.nextRelease) return showWaiting("No release", "This metric collects no reports.");
  const due = `The first one can come at ${moment(metric.nextRelease)}, if a device reports.`;
  showWaiting("Waiting for the first release", `${due} This page will show it by itself.`);
}
