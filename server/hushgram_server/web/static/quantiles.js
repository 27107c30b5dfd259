// The quantiles of a histogram of buckets.
"use strict";

const quantileName = (fraction) => (fraction === 0.5 ? "median" : `p${fixed(100 * fraction)}`);
const spellQuantile = (value) => significant(value, 4); // As `query --quantiles` does.

function quantileTiles(quantiles) {
  const tile = ({ fraction, estimate, low, high, truth }) =>
    el(
      "div.quantile",
      {},
      el("span", {}, quantileName(fraction)),
      el("strong", {}, spellQuantile(estimate)),
      el("span", { title: "95% interval" }, between(spellQuantile(low), spellQuantile(high))),
      truth != null && el("span", {}, `truth ${spellQuantile(truth)}`),
    );
  const caveat = el("p.note", {}, "Quantiles assume an even spread within a bucket.");
  return [...quantiles.map(tile), quantiles.length && caveat];
}
