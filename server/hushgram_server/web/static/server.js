// Asks the server.
"use strict";

/** The server said no. */
class Refusal extends Error {}

/** It said nothing in time. */
class NoAnswer extends Error {}

const path = (route, values) => `api/${route}?${parameters(values)}`;

async function get(relativePath, signal, patienceMs = 120_000) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), patienceMs);
  // Unlike the page's own address, this base never holds a password, which fetch would refuse.
  const url = new URL(relativePath, location.origin + location.pathname);
  let response, text;
  try {
    response = await fetch(url, { signal: AbortSignal.any([signal, timeout.signal]) });
    text = await response.text();
  } catch {
    throw new NoAnswer("The server is not answering. This page will catch up when it is back.");
  } finally {
    clearTimeout(timer);
  }
  await pointerReleased();
  signal.throwIfAborted();
  if (!response.ok) throw new Refusal(`The server says: ${text.slice(0, 300)}`);
  return JSON.parse(text);
}

/** A redraw under a pressed button or link would swallow the click. */
async function pointerReleased() {
  for (let tries = 0; tries < 20 && document.querySelector(":is(a, button):active"); tries++) {
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}
