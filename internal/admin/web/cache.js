// What the prefix cache did for each sender's prompts, and where those change.

import { byId, fill, h, heading, table } from "./dom.js";
import { folded } from "./folding.js";
import { number, percent, printable } from "./format.js";
import { partsBar } from "./parts.js";
import { fates, figures, term } from "./terms.js";
import { filtering, href } from "./url.js";

/** @param {Change} change */
function placeText({ part, role, byte }) {
  const name = printable(role ? `${part} (${role})` : part);
  return byte === 0 ? `near the start of ${name}` : `about ${number(byte)} bytes into ${name}`;
}

/** @param {string} name @param {Group[]} groups @param {string[]} shown the fates */
function cacheTable(name, groups, shown) {
  const tokensOf = (/** @type {Group} */ g) => Object.values(g.reuse ?? {}).reduce((total, tokens) => total + tokens, 0);
  const missed = (/** @type {Group} */ g) => tokensOf(g) - (g.reuse?.cached ?? 0) - (g.reuse?.new ?? 0);
  const rows = groups
    .filter((g) => tokensOf(g) > 0)
    .sort((a, b) => missed(b) - missed(a))
    .map((g) => [
      h("a", { href: href(filtering(name, g.value)) }, printable(g.value) || "(none)"),
      number(tokensOf(g)),
      partsBar(fates, g.reuse ?? {}, undefined, (tokens) => `${number(tokens)} tokens`),
      ...shown.map((fate) => percent((g.reuse?.[fate] ?? 0) / tokensOf(g))),
      g.changed_at ? placeText(g.changed_at) : "–",
    ]);
  const titles = shown.map((fate) => [h("i", { class: `swatch ${fate}` }), term(fates, fate)]);
  return folded(`cache-${name}`, 10, table([printable(name), "Prompt tokens", "Shares", ...titles, "Where they change"], rows, "cards"));
}

/** The senders whose misses could have been avoided come first. @param {Analysis} report */
export function showCache({ reuse, groups = {} }) {
  byId("cache").hidden = !reuse;
  const shown = Object.keys(fates).filter((fate) => reuse?.[fate] !== undefined);
  const tables = Object.entries(groups).map(([name, list]) => cacheTable(name, list, shown));
  fill("cache", heading([term(figures, "cache"), " by sender (inferred)"]), tables);
}
