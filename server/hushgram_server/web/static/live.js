// Keeps the page current. A small question every second tells what can be read, and that the
// server is there. Charts are fetched beside it, so a slow chart never looks like an outage.
"use strict";

// A server that hangs is noticed within the longest pause plus the patience.
const PAUSE_MS = { least: 1000, most: 4000 };
const PATIENCE_MS = 8000;
const LONGEST_REST_MS = 30_000;

let asking = new AbortController();
let drawing = new AbortController();
let restUntil = 0; // No drawing starts before this time.
let timer;

async function refresh() {
  asking.abort();
  clearTimeout(timer);
  const { signal } = (asking = new AbortController());
  const began = performance.now();
  try {
    const name = address().get("metric");
    const status = await get(path("status", { metric: name }), signal, PATIENCE_MS);
    showHeader(status, name);
    if (performance.now() >= restUntil) draw(status);
  } catch (error) {
    if (signal.aborted) return;
    stopDrawing();
    forgetDrawn(); // What comes back may be another database.
    showCutOff(explained(error));
    document.body.classList.remove("busy");
  }
  const pause = Math.max(PAUSE_MS.least, 10 * (performance.now() - began));
  if (!document.hidden) timer = setTimeout(refresh, Math.min(PAUSE_MS.most, pause));
}

async function draw(status) {
  const { signal } = (drawing = new AbortController());
  const began = performance.now();
  restUntil = Infinity;
  try {
    await (status.metric ? showMetric(status, signal) : showFront(status, signal));
    say(byId("failure"), "");
  } catch (error) {
    if (!signal.aborted) say(byId("failure"), explained(error));
  }
  if (signal.aborted) return;
  document.body.classList.remove("busy");
  // A server that is slow to answer is asked less often.
  restUntil = performance.now() + Math.min(LONGEST_REST_MS, 2 * (performance.now() - began));
}

function stopDrawing() {
  drawing.abort();
  restUntil = 0;
}

function explained(error) {
  if (error instanceof Refusal || error instanceof NoAnswer) return error.message;
  console.error(error);
  return error.stack;
}

/** The reader is waiting for this one, so the charts dim if it takes long. */
function refreshOnRequest() {
  document.body.classList.add("busy");
  stopDrawing();
  refresh();
}

addEventListener("hashchange", refreshOnRequest);
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  showConnection("Connecting");
  refresh();
});
refresh();
