// A text metric can measure any string that a reader names, whether or not it has been found.
"use strict";

/** The share of the string in the search field, unless the histogram lists it. */
async function showNamedString(metric, { span, find }, view, signal) {
  if (!metric.findsBins || !find || !view.reports || view.bins.includes(find)) return;
  const wanted = rangePath("histogram", metric, readable(metric, span), { string: find });
  const [bin] = binsOf(await ask("string", wanted, signal));
  if (bin?.name !== histogram.named?.name) histogram.name(bin);
}

/** Fills in the lines of strings that no release in the chart lists. */
async function withNamedStrings(history, metric, kept, signal) {
  const isBlank = ({ low }) => low.every((value) => value == null);
  const strings = history.series.filter(isBlank).map(({ bin }) => bin);
  if (!metric.findsBins || !strings.length || !history.points.some(({ reports }) => reports)) {
    return history;
  }
  const wanted = rangePath("strings", metric, kept, { string: strings });
  const spans = await ask("strings", wanted, signal);
  const column = (bin, field) =>
    history.points.map(({ first, reports }) => {
      const span = spans.findLast((each) => each.first <= first);
      return (reports ? span?.[field][span.bins.indexOf(bin)] : null) ?? null;
    });
  const filled = ({ bin }) => ({
    bin,
    estimate: column(bin, "estimate"),
    low: column(bin, "low"),
    high: column(bin, "high"),
  });
  const series = history.series.map((each) => (isBlank(each) ? filled(each) : each));
  const length = counted(lengthOf(spans[0]), "epoch");
  return { ...history, series, note: `Strings not found are measured ${length} at a time. ` };
}
