// The report: the charts on data that the file itself holds. A slider picks the histogram's epoch.
"use strict";

const data = JSON.parse(byId("data").textContent);
const slider = byId("moment");
const lines = new Lines(drawMoment);
const histogram = new Histogram(byId("histogram"), lines);
const timeline = new Timeline(byId("timeline"), lines, pickMoment, "Click to pick an epoch.");

function pickMoment(_, point) {
  slider.value = data.points.indexOf(point);
  drawMoment();
}

function drawMoment() {
  const at = Number(slider.value);
  const point = data.points[at];
  const column = (field) => data.series.map((series) => series[field]?.[at]);
  const view = {
    ...point,
    status: epochsIn(point) > 1 ? "span" : STATUSES.find((status) => point[status]),
    bins: data.series.map((series) => series.bin),
    estimate: column("estimate"),
    low: column("low"),
    high: column("high"),
    truth: column("truth"),
  };
  histogram.show(view, data.reading, data.dated);
  timeline.show(data, point);
}

const sum = (values) => values.reduce((total, value) => total + value, 0);
const sizes = data.series.map((series) => sum(series.truth ?? series.estimate));
lines.start(data.series.map((series) => series.bin), sizes, data.reading);
slider.max = data.points.length - 1;
// A file often ends in the middle of an epoch, so begin at the last one of a usual size.
const usual = sum(data.points.map((point) => point.reports)) / data.points.length;
slider.value = data.points.findLastIndex((point) => point.reports >= usual / 2);
slider.oninput = drawMoment;
if (data.series.length < data.bins) {
  const held = `the ${fixed(data.series.length)} largest of ${fixed(data.bins)} bins`;
  byId("left-out").textContent = `This file holds ${held}. The CSV from --out has them all.`;
}
byId("cards").dataset.reading = data.reading;
drawMoment();
new Reports(byId("reports")).show(data);
