// How the fleet divides among a metric's versions, in the epochs of the histogram.
"use strict";

function showVersions(metric, parts) {
  const card = byId("versions");
  card.hidden = metric.versions.length < 2 || !parts.length;
  const row = (version) => {
    const part = parts.find(({ number }) => number === version.number);
    if (version.retired && !part) return null;
    const state = version.retired ? " (retired)" : version.current ? " (current)" : "";
    return el(
      "tr",
      {},
      el("th", { scope: "row" }, `${version.number}${state}`),
      el("td", {}, `${fixed(100 * (part?.share ?? 0), 1)}%`),
      el("td", {}, versionFacts(version)),
    );
  };
  const headings = ["Version", "Devices", "Definition"].map((text) => el("th", {}, text));
  offer(card.lastElementChild, [metric.versions, parts], () => [
    el("table", {}, el("tr", {}, ...headings), ...metric.versions.map(row).filter(Boolean)),
    el("p.note", {}, metric.limitsOfAMerge),
  ]);
}

function versionFacts({ epsilon, window, decoys, lacks, lacking }) {
  const more = lacking > lacks.length ? ` and ${lacking - lacks.length} more` : "";
  const facts = [
    `ε ${epsilon} in ${counted(window, "epoch")}`,
    decoys ? `decoys ${decoys}` : "no decoys",
    lacking && `lacks ${lacks.map(visible).join(", ")}${more}`,
  ];
  return facts.filter(Boolean).join(" · ");
}
