// Elements, and how numbers and times are spelled. Text enters the page only as text nodes,
// never as markup, so a label stays a label.
"use strict";

const byId = (id) => document.getElementById(id);

/** el("p.note", {hidden: true}, "text", child): a tag with its classes, properties and children. */
function el(tagAndClasses, properties = {}, ...children) {
  const [tag, ...classes] = tagAndClasses.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.filter(Boolean));
  return element;
}

/** Replaces the children. The keyboard stays on the control that has the same `name`. */
function refill(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement.name;
  parent.replaceChildren(...children.filter(Boolean));
  if (!focused) return;
  const controls = [...parent.querySelectorAll("button")];
  controls.find((control) => control.name === focused)?.focus({ preventScroll: true });
}

/** One entry of a legend. */
const key = (mark, text) => el("span.key", {}, el(`i.mark.${mark}`), text);

const fixed = (number, digits = 0) =>
  number.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
const brief = (number) => number.toLocaleString("en-US", { maximumSignificantDigits: 3 });
const counted = (number, noun) => `${fixed(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Enough decimals to show two digits of an interval's width. More would be noise. */
const decimalsFor = (width) =>
  width > 0 ? Math.min(12, Math.max(0, 1 - Math.floor(Math.log10(width)))) : 2;

/** Returns a function that spells values that read this way, known to about `width`. */
function speller(reading, width) {
  if (reading === "number") return (value) => fixed(value, decimalsFor(width));
  const digits = Math.min(4, Math.max(1, decimalsFor(100 * width) - 1));
  return (share) => `${fixed(100 * share, digits)}%`;
}

/** A dash would read as a minus sign, except between shares. */
const between = (low, high) =>
  low.endsWith("%") ? `${low.slice(0, -1)}–${high}` : `${low} to ${high}`;

const UNITS = { day: 86400, hour: 3600, minute: 60, second: 1 };

/** A length of time in the largest unit that divides it, such as "90 minutes". */
function duration(seconds) {
  const [unit, length] = Object.entries(UNITS).find(([, length]) => seconds % length === 0);
  return counted(seconds / length, unit);
}

/** The same, rounded to a unit that is easy to take in. */
function roughly(seconds) {
  const length = Object.values(UNITS).find((length) => seconds >= 2 * length) ?? 1;
  return duration(Math.max(1, Math.round(seconds / length)) * length);
}

// Epochs are cut in UTC, and the CSV is written in it, so the page uses it too.
const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });
const day = (time) => DAY.format(time * 1000);
const clock = (time, withSeconds) =>
  new Date(time * 1000).toISOString().slice(-13, withSeconds ? -5 : -8);
const moment = (time) => `${day(time)}, ${clock(time, time % 60)} UTC`;

/** When something with a `start` and an `end` happened. Undated epochs go by their numbers. */
function during({ start, end, first, last }, dated) {
  if (!dated) return first === last ? `Epoch ${first}` : `Epochs ${first} to ${last}`;
  const oneDay = day(start) === day(end - 1);
  if (start % UNITS.day === 0 && end % UNITS.day === 0) {
    return oneDay ? day(start) : `${day(start)} to ${day(end - 1)}`;
  }
  const [from, to] = [start, end].map((time) => clock(time, start % 60 || end % 60));
  return `${day(start)}, ${from} to ${oneDay ? "" : `${day(end)}, `}${to} UTC`;
}
