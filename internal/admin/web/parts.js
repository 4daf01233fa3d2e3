// Shows a TTFT cut into its causes or phases.

import { h, table } from "./dom.js";
import { millis, number, percent } from "./format.js";
import { meaning, title } from "./terms.js";

/** @typedef {import("./terms.js").Terms} Terms */

/** @param {Amounts} parts */
function sum(parts) {
  return Object.values(parts).reduce((total, ms) => total + ms, 0);
}

/** @param {Amounts} parts */
export function largest(parts) {
  const [first] = Object.entries(parts).sort((a, b) => b[1] - a[1]);
  return first?.[1] > 0 ? { code: first[0], share: first[1] / sum(parts) } : undefined;
}

/** The known parts, in the order of their terms. @param {Terms} terms @param {Amounts} parts */
function ordered(terms, parts) {
  return Object.keys(terms).filter((code) => parts[code] !== undefined);
}

/** @param {Terms} terms @param {Amounts} parts @param {number} [full] the milliseconds of the whole width */
export function partsBar(terms, parts, full = sum(parts)) {
  let before = 0;
  const texts = ordered(terms, parts).map((code) => `${title(terms, code)}: ${millis(parts[code])}`);
  const pieces = ordered(terms, parts).map((code, i) => {
    const [x, width] = [before, parts[code]].map((ms) => `${((100 * ms) / (full || 1)).toFixed(2)}%`);
    before += parts[code];
    return h("rect", { class: code, x, width, height: "100%" }, h("title", {}, texts[i]));
  });
  return h("svg", { class: "bar", role: "img", "aria-label": texts.join(", ") || "No parts" }, pieces);
}

/**
 * Lists the parts, each with its meaning.
 * @param {Terms} terms
 * @param {string} name of the first column
 * @param {Amounts} parts
 * @param {Amounts} [slowest] the same of the slowest requests
 */
export function partsTable(terms, name, parts, slowest) {
  const rows = ordered(terms, parts).map((code) => [
    [h("i", { class: `swatch ${code}` }), title(terms, code), h("small", {}, meaning(terms, code))],
    number(parts[code], 1),
    percent(parts[code] / (sum(parts) || 1)),
    ...(slowest ? [number(slowest[code], 1)] : []),
  ]);
  return [partsBar(terms, parts), table([name, "ms", "share", ...(slowest ? ["slowest 5%, ms"] : [])], rows, "parts")];
}
