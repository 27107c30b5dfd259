// The front page: every metric at a glance, with those that need a look first.
"use strict";

const SEARCH_FROM = 13; // Metrics.
const SECTIONS = [
  ["Silent", (glance) => isSilent(glance)],
  ["Changed lately", (glance) => !glance.retired && glance.change],
  ["Reporting", (glance) => !glance.retired && hasReleases(glance)],
  ["Waiting for a first release", (glance) => !glance.retired],
  ["Retired", () => true],
];

let glances = [];
const tiles = new Map(); // By name. Of a thousand, only those that changed are drawn again.

async function showFront({ names }, signal) {
  page.name = null;
  document.title = "hushgram";
  byId("metric").hidden = true;
  byId("front").hidden = false;
  const filter = byId("filter");
  filter.hidden = names.length < SEARCH_FROM;
  if (document.activeElement !== filter) filter.value = address().get("find") ?? "";
  glances = await get("api/overview", signal);
  drawFront();
}

const sectionOf = (glance) => SECTIONS.find(([, holds]) => holds(glance))[0];

function drawFront() {
  const count = (title) => glances.filter((glance) => sectionOf(glance) === title).length;
  const unread = glances.filter((glance) => hasReleases(glance) && !glance.top).length;
  const summary = [
    counted(glances.length, "metric"),
    `${fixed(count("Changed lately"))} changed lately`,
    `${fixed(count("Silent"))} silent`,
    unread && `still reading ${fixed(unread)}`,
  ];
  say(byId("tally"), summary.filter(Boolean).join(" · "));

  const wanted = folded(byId("filter").value);
  const matches = ({ name, description }) => folded(`${name} ${description}`).includes(wanted);
  const found = glances.filter(matches);
  const sections = SECTIONS.map(([title]) => [
    title,
    found.filter((glance) => sectionOf(glance) === title).map(tileOf),
  ]).filter(([, members]) => members.length);
  const section = ([title, members]) => {
    const heading = el("h2", {}, `${title} (${fixed(members.length)})`);
    return el("section", {}, heading, el("div.tiles", {}, ...members));
  };
  const order = sections.map(([title, members]) => [title, members.map((tile) => tile.name)]);
  const focused = document.activeElement; // Moving a tile drops its focus.
  offer(byId("sections"), order, () =>
    sections.length ? sections.map(section) : [el("p.note", {}, "No metric matches.")],
  );
  if (focused.matches(".tile")) focused.focus({ preventScroll: true });
}

function tileOf(glance) {
  const { name } = glance;
  if (!tiles.has(name)) tiles.set(name, el("a.card.tile", { name, href: linkTo(name) }));
  const tile = tiles.get(name);
  offer(tile, glance, () => [
    el("h3", {}, name),
    el("p.note.description", {}, glance.description),
    isSilent(glance) && el("p.notice", {}, silentSince(glance)),
    ...(glance.top ? figuresOf(glance) : []),
    glance.change && el("p.change", {}, glance.change),
  ]);
  return tile;
}

function figuresOf({ top, quantiles, line, reading }) {
  const spell = speller(reading, Math.max(...top.map((bin) => bin.high - bin.low)));
  const figure = (name, { estimate, low, high }, spell) => {
    const interval = el("span.interval", {}, between(spell(low), spell(high)));
    return el("div.glance", {}, label(name), el("strong", {}, spell(estimate)), interval);
  };
  const figures = quantiles.length
    ? quantiles.map((each) => figure(quantileName(each.fraction), each, spellQuantile))
    : top.map((bin) => figure(bin.name, bin, spell));
  return [el("div", {}, ...figures), sparkline(line)];
}

/** One bin's recent estimates inside their band. The band's height keeps noise looking small. */
function sparkline({ bin, estimate, low, high }) {
  const known = [...estimate.keys()].filter((place) => estimate[place] != null);
  if (known.length < 2) return null;
  const least = Math.min(...known.map((place) => low[place]));
  const most = Math.max(...known.map((place) => high[place]));
  const trace = (values) =>
    known.map((place) => `${place},${(most - values[place]) / (most - least || 1)}`);
  const shape = (tag, attributes, ...children) => {
    const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const entry of Object.entries(attributes)) element.setAttribute(...entry);
    element.append(...children);
    return element;
  };
  const drawing = shape(
    "svg",
    { viewBox: `0 0 ${estimate.length - 1} 1`, preserveAspectRatio: "none", "aria-hidden": true },
    shape("polygon", { points: [...trace(high), ...trace(low).reverse()].join(" ") }),
    shape("polyline", { points: trace(estimate).join(" ") }),
  );
  return el("div.sparkline", {}, drawing, el("span.note", {}, label(bin), " lately"));
}

byId("filter").oninput = (event) => {
  history.replaceState(null, "", addressWith({ find: event.target.value || null }));
  drawFront();
};
