// The top of the live page: the metrics, and whether what is shown is current.
"use strict";

const MAX_TABS = 8;

function showHeader({ names, metric }, wanted) {
  const chosen = metric?.name ?? "";
  const options = [["", "All metrics"], ...names.map((name) => [name, name])];
  const tab = ([name, text]) =>
    el("a", { name, href: linkTo(name || null), ariaCurrent: name === chosen && "page" }, text);
  const hasTabs = names.length <= MAX_TABS;
  if (offer(byId("tabs"), [names, chosen], () => (hasTabs ? options.map(tab) : []))) {
    byId("tabs").querySelector("[aria-current=page]")?.scrollIntoView({ block: "nearest" });
  }
  fillMenu(byId("menu"), options, chosen);
  byId("menu").hidden = hasTabs;

  showConnection(metric ? stateOf(metric) : "Connected");
  const isUnknown = wanted != null && !metric;
  say(byId("problem"), isUnknown ? `This server has no metric “${visible(wanted)}”.` : "");
}

function showCutOff(reason) {
  showConnection("Cut off");
  say(byId("problem"), reason);
  say(byId("failure"), "");
  say(byId("next"), "");
}

function showConnection(text) {
  say(byId("connection"), text);
  byId("connection").classList.toggle("live", ["Live", "Connected"].includes(text));
  document.body.classList.toggle("cut-off", text === "Cut off");
}

const hasReleases = (metric) => metric.lastEpoch >= metric.firstEpoch;

/** A silent fleet makes no releases, so only the server's clock can tell that one is missing. */
const isSilent = (metric) => metric.silentUntil > metric.lastEpoch;

const stateOf = (metric) => (metric.retired ? "Retired" : isSilent(metric) ? "Silent" : "Live");
const silentSince = (metric) => `No report since ${moment(startOf(metric, metric.lastEpoch + 1))}`;

byId("menu").onchange = (event) => (location.hash = linkTo(event.target.value || null));
