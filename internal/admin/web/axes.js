// Chooses round ticks.

import { iso } from "./format.js";

/** Ticks from 0 to at least a value. @param {number} top @param {number} [about] how many */
export function valueTicks(top, about = 4) {
  const unit = 10 ** Math.floor(Math.log10(top / about));
  const step = unit * ([1, 2, 5].find((factor) => unit * factor * about >= top) ?? 10);
  return Array.from({ length: Math.ceil(top / step) + 1 }, (_, i) => Number((i * step).toPrecision(12)));
}

const second = 1000;
const hour = 3600 * second;
const day = 24 * hour;
const timeSteps = [
  ...[5, 10, 20, 50, 100, 200, 500],
  ...[1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map((n) => n * second),
  ...[1, 2, 3, 6, 12].map((n) => n * hour),
];

/** Ticks at round times, as many as fit in a width. @param {Stretch} stretch @param {number} width in pixels */
export function timeTicks({ from, to }, width) {
  const least = ((to - from) * 100) / width;
  const step = timeSteps.find((ms) => ms >= least) ?? Math.ceil(least / day) * day;
  const ticks = [];
  for (let at = Math.ceil(from / step) * step; at <= to; at += step) ticks.push({ at, text: tickText(at, step) });
  return ticks;
}

/** @param {number} at @param {number} step */
function tickText(at, step) {
  const text = iso(at);
  if (step < second) return text.slice(11, 23);
  if (step < 60 * second) return text.slice(11, 19);
  return step < 3 * hour ? text.slice(11, 16) : `${text.slice(5, 10)} ${text.slice(11, 16)}`;
}
