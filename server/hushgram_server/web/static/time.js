// How times are spelled. Epochs are cut in UTC, and the CSV is written in it, so the page uses it.
"use strict";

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

const DAY = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeZone: "UTC" });
const day = (time) => DAY.format(time * 1000);
const clock = (time, withSeconds) =>
  new Date(time * 1000).toISOString().slice(-13, withSeconds ? -5 : -8);
const moment = (time) => `${day(time)}, ${clock(time, time % 60)} UTC`;

/** When something with a `start` and an `end` happened. Undated epochs go by their numbers. */
function during({ start, end, first, last }, dated = true) {
  if (!dated) return first === last ? `Epoch ${first}` : `Epochs ${first} to ${last}`;
  const oneDay = day(start) === day(end - 1);
  if (start % UNITS.day === 0 && end % UNITS.day === 0) {
    return oneDay ? day(start) : `${day(start)} to ${day(end - 1)}`;
  }
  const [from, to] = [start, end].map((time) => clock(time, start % 60 || end % 60));
  return `${day(start)}, ${from} to ${oneDay ? "" : `${day(end)}, `}${to} UTC`;
}

const startOf = (metric, epoch) => metric.epochZero + epoch * metric.epochSeconds;
const epochAt = (metric, time) => Math.floor((time - metric.epochZero) / metric.epochSeconds);

/** A range of epochs, both ends included, with its times. */
const timed = (metric, { first, last }) => ({
  first,
  last,
  start: startOf(metric, first),
  end: startOf(metric, last + 1),
});

/** Shows a time in an `input`, as finely as epochs of this length need. */
function setField(field, time, epochSeconds) {
  const isDate = epochSeconds % UNITS.day === 0;
  const type = isDate ? "date" : "datetime-local";
  if (field.type !== type) field.type = type;
  field.step = isDate || epochSeconds % 60 ? 1 : 60;
  field.valueAsNumber = 1000 * (isDate ? time - (time % UNITS.day) : time);
}

/** A field has no zone, and `valueAsNumber` reads it as UTC. */
const timeIn = (field) => field.valueAsNumber / 1000;
