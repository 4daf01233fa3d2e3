// Writes numbers, times and names. Every time is in UTC, as in the records.

/** @param {number | undefined} value @param {number} [decimals] */
export function number(value, decimals = 0) {
  return value === undefined ? "–" : value.toLocaleString("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

/** A latency, always in milliseconds. @param {number | undefined} ms */
export function millis(ms) {
  return ms === undefined ? "–" : `${number(ms, ms < 100 ? 1 : 0)}\u00a0ms`;
}

/** A TPOT, marked if chunks were taken for tokens. @param {number | undefined} ms @param {unknown} inChunks */
export function pace(ms, inChunks) {
  return millis(ms) + (ms !== undefined && inChunks ? " (chunks)" : "");
}

/** A length of time, in the unit that suits it. @param {number | undefined} ms */
export function duration(ms) {
  if (ms === undefined || ms < 1000) return millis(ms);
  if (ms < 120e3) return `${number(ms / 1e3, ms % 1000 === 0 ? 0 : 1)}\u00a0s`;
  return ms < 7200e3 ? `${number(ms / 60e3)}\u00a0min` : `${number(ms / 3600e3, 1)}\u00a0h`;
}

/** @param {number} share from 0 to 1 */
export function percent(share) {
  return `${number(100 * share)}%`;
}

/** @param {number} n @param {string} noun */
export function counted(n, noun) {
  return `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number | string} at */
export function iso(at) {
  return new Date(at).toISOString();
}

/** @param {number | string} at */
export function clock(at) {
  return iso(at).slice(11, 19);
}

/** @param {number | string} at */
export function dated(at) {
  return `${iso(at).slice(0, 10)} ${clock(at)}`;
}

/** @param {Stretch} stretch */
export function stretchText({ from, to }) {
  return `${dated(from)} to ${iso(from).slice(0, 10) === iso(to).slice(0, 10) ? clock(to) : dated(to)} UTC`;
}

/** Writes out the characters that could hide or reorder the text around a name. @param {string} name */
export function printable(name) {
  return name.replace(/[\p{Cc}\p{Cf}]/gu, (c) => `\\u${(c.codePointAt(0) ?? 0).toString(16).padStart(4, "0")}`);
}

/** As in "team rag, user ann". @param {Labels | undefined} labels */
export function sender(labels) {
  const parts = Object.entries(labels ?? {}).map(([name, value]) => `${name} ${value}`);
  return printable(parts.sort().join(", ")) || "no label";
}

/** @param {string} id */
export function shortId(id = "") {
  return printable(id.length > 8 ? `${id.slice(0, 8)}…` : id);
}
