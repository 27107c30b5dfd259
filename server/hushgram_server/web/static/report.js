// The report: the charts on data that the file itself holds, and the choice of an epoch.
"use strict";

const data = JSON.parse(byId("data").textContent);
const { epochs } = data; // In columns, with one entry for each epoch.
data.series ??= epochs.series; // With few epochs, each is a point of the chart.
const [slider, field] = [byId("moment"), byId("when")];
const lines = new Lines(drawMoment);
const histogram = new Histogram(byId("histogram"), lines);
const timeline = new Timeline(byId("timeline"), lines, pickPoint, "Click to pick an epoch.");

const lastPlace = epochs.number.length - 1;
const placeIn = (column, value) => Math.max(0, column.findLastIndex((each) => each <= value));

function goTo(place) {
  slider.value = place;
  drawMoment();
}

/** A point may average several epochs. This takes the first of them that has reports. */
function pickPoint(_, { first, last }) {
  const [from, to] = [first, last].map((epoch) => placeIn(epochs.number, epoch));
  goTo(from + Math.max(0, epochs.reports.slice(from, to + 1).findIndex(Boolean)));
}

function drawMoment() {
  const at = slider.valueAsNumber;
  const column = (name) => epochs.series.map((series) => series[name]?.[at]);
  const [number, start, end] = [epochs.number[at], epochs.start[at], epochs.end[at]];
  const view = {
    ...{ first: number, last: number, start, end },
    status: epochs.status[at],
    reports: epochs.reports[at],
    bins: epochs.series.map((series) => series.bin),
    estimate: column("estimate"),
    low: column("low"),
    high: column("high"),
    truth: column("truth"),
    quantiles: epochs.quantiles[at],
  };
  histogram.show(view, data, data.dated);
  timeline.show(data, view);
  slider.ariaValueText = during(view, data.dated);
  if (document.activeElement === field) return;
  if (data.dated) setField(field, start, end - start);
  else Object.assign(field, { type: "number", value: number });
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const sizes = data.series.map((series) => sum(series.truth ?? series.estimate));
lines.start(data.series.map((series) => series.bin), sizes, data.reading);
slider.max = lastPlace;
slider.oninput = drawMoment;
field.oninput = () => {
  if (!field.value) return;
  goTo(data.dated ? placeIn(epochs.start, timeIn(field)) : placeIn(epochs.number, field.value));
};
byId("earlier").onclick = () => goTo(slider.valueAsNumber - 1);
byId("later").onclick = () => goTo(slider.valueAsNumber + 1);
if (data.series.length < data.bins) {
  const held = `the ${fixed(data.series.length)} largest of ${fixed(data.bins)} bins`;
  byId("left-out").textContent = `This file holds ${held}. The CSV from --out has them all.`;
}
byId("cards").dataset.reading = data.reading;
// A file often ends in the middle of an epoch, so begin at the last one of a usual size.
const usual = sum(epochs.reports) / epochs.reports.length;
goTo(epochs.reports.findLastIndex((reports) => reports >= usual / 2));
new Reports(byId("reports")).show(data);
