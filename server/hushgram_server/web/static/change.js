// What changed from an earlier period to the span on display.
"use strict";

const beforeFields = new RangeFields(byId("before"), ({ first, last }) =>
  choose({ before_first: first, before_last: last }),
);

/** One epoch alone says little, so by default the recent ones are compared. */
function periodsToCompare(metric, { span, picked, sliding, before }) {
  const after = picked || sliding > 1 ? span : ending(metric.lastEpoch, metric.lately);
  const kept = readable(metric, after) ?? after;
  const preceding = ending(kept.first - 1, lengthOf(kept));
  return { before: before ?? readable(metric, preceding) ?? preceding, after };
}

async function showChange(metric, choices, signal) {
  const { before, after } = periodsToCompare(metric, choices);
  beforeFields.show(metric, before);
  byId("preceding").hidden = !choices.before;
  const wanted = path("change", {
    ...{ metric: metric.name, group: choices.group || null },
    ...{ before_first_epoch: before.first, before_last_epoch: before.last },
    ...{ after_first_epoch: after.first, after_last_epoch: after.last },
  });
  const { refusal, tables, groups } = await ask("change", wanted, signal);
  const periods = [before, after].map((range) => during(timed(metric, range)));
  offer(byId("changes"), [periods, refusal, tables, groups], () => [
    el("p.caption", {}, `Before: ${periods[0]}`, el("br"), `After: ${periods[1]}`),
    refusal && el("p.absence", {}, `Nothing to compare: ${refusal}.`),
    ...(tables ?? []).map((table) => changeTable(table, metric)),
    groups?.length && el("ul", {}, ...groups.map((text) => el("li", {}, visible(text)))),
  ]);
}

function changeTable({ sentence, rows, more }, metric) {
  const reach = (isShare) =>
    Math.max(...rows.flatMap((row) => (row.isShare === isShare ? [row.high, -row.low] : [])));
  const line = (row) => {
    const factor = row.isShare ? 100 : 1;
    const digits = decimalsFor(factor * (row.high - row.low));
    const plain = (value) => fixed(factor * value, digits);
    const level = (value) => (row.isShare ? `${plain(value)}%` : withUnit(plain(value), metric));
    const signed = (value) => (/^[0.]+$|^-/.test(plain(value)) ? "" : "+") + plain(value);
    const change = withUnit(signed(row.change), row.isShare ? { unit: "points" } : metric);
    return el(
      `div.difference.${row.isClear ? "tint0" : "untinted"}`,
      {},
      row.isShare ? binLabel(row.name, metric) : label(row.name),
      el("span.interval.levels", {}, `${level(row.before)} → ${level(row.after)}`),
      track({ ...row, estimate: row.change }, -reach(row.isShare), reach(row.isShare)),
      el(row.isClear ? "strong" : "span", {}, change),
      el("span.interval", {}, `${signed(row.low)} to ${signed(row.high)}`),
    );
  };
  return el(
    "div",
    {},
    el("p.sentence", {}, visible(sentence)),
    el("div.differences", {}, ...rows.map(line)),
    more && el("p.note", {}, `${counted(more, "other bin")} moved less surely.`),
  );
}

byId("preceding").onclick = () => {
  beforeFields.from.focus(); // This button is about to go.
  choose({ before_first: null, before_last: null });
};
