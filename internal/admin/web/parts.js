// Shows a TTFT cut into its causes or phases.

import { faint, further, h, table } from "./dom.js";
import { millis, number, percent } from "./format.js";
import { causes, meaning, phases, title } from "./terms.js";

/** @typedef {import("./terms.js").Terms} Terms */

/** @param {Amounts} parts */
function sum(parts) {
  return Object.values(parts).reduce((total, ms) => total + ms, 0);
}

/** The causes, or the phases if those say more. @param {Amounts} [byCause] @param {Amounts} [byPhase] */
export function splitOf(byCause, byPhase = {}) {
  const known = byCause && (byCause.no_ledger ?? 0) + (byCause.own_prompt === undefined ? (byCause.unexplained ?? 0) : 0) <= sum(byCause) / 2;
  return known || (byCause && sum(byPhase) === 0) ? { terms: causes, parts: byCause } : { terms: phases, parts: byPhase };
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

/** @param {Terms} terms @param {Amounts} parts @param {number} [full] the amount of the whole width @param {(amount: number) => string} [text] */
export function partsBar(terms, parts, full = sum(parts), text = millis) {
  let before = 0;
  const texts = ordered(terms, parts).map((code) => `${title(terms, code)}: ${text(parts[code])}`);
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
function partsTable(terms, name, parts, slowest) {
  const rows = ordered(terms, parts).map((code) => [
    [h("i", { class: `swatch ${code}` }), title(terms, code), h("small", {}, meaning(terms, code))],
    number(parts[code], 1),
    percent(parts[code] / (sum(parts) || 1)),
    ...(slowest ? [number(slowest[code], 1)] : []),
  ]);
  return [partsBar(terms, parts), table([name, "ms", "share", ...(slowest ? ["slowest 5%, ms"] : [])], rows, "parts")];
}

/**
 * Shows the causes, with the phases one step further in.
 * @param {{causes?: Amounts, phases?: Amounts}} mean
 * @param {{causes?: Amounts, phases?: Amounts}} [slowest]
 * @param {Child} [note] on the phases
 */
export function splitTables(mean, slowest = {}, note = undefined) {
  const byPhase = mean.phases && sum(mean.phases) > 0 && [partsTable(phases, "Phase", mean.phases, slowest.phases), note];
  const { terms, parts } = splitOf(mean.causes, mean.phases);
  if (terms === phases)
    return [faint(byPhase ? "Its causes are not known, so this is only where the time passed." : "These records do not split it."), byPhase];
  return [partsTable(causes, "Cause", parts, slowest.causes), byPhase && further("Its phases: where the time passed", byPhase)];
}
