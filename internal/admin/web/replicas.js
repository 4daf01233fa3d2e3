// A fleet's replicas, side by side.

import { byId, faint, fill, h, heading, table } from "./dom.js";
import { folded } from "./folding.js";
import { clock, counted, dated, millis, number, pace, percent, printable } from "./format.js";
import { mostEngines } from "./scene.js";
import { figures, meaning, term } from "./terms.js";
import { filtering, href, parameter } from "./url.js";

/** Each puts the worst first. @type {Record<string, (r: Replica) => number | undefined>} */
const ranks = {
  requests: (r) => r.requests + r.running,
  p50: (r) => r.ttft_ms?.p50,
  p99: (r) => r.ttft_ms?.p99,
  tpot: (r) => r.tpot_ms?.p50,
  failed: (r) => r.failed,
  cached: (r) => r.cached_share && -r.cached_share,
  queue: (r) => r.engine_waiting,
  heard: (r) => -Date.parse(r.last_heard),
};

/** @param {string} key @param {string} text @param {string} tip */
function ranking(key, text, tip) {
  const chosen = parameter("rank") === key;
  const order = ["cached", "heard"].includes(key) ? "ascending" : "descending";
  return h("th", { scope: "col", "aria-sort": chosen && order }, h("a", { href: href({ rank: chosen ? null : key }), "data-tip": tip }, text));
}

/** @param {Summary | undefined} ttft @param {number} full the milliseconds of the whole width */
function ttftBar(ttft, full) {
  if (!ttft) return "–";
  const bar = (/** @type {number} */ ms, /** @type {string} */ look) => h("rect", { class: look, width: `${(100 * ms) / (full || 1)}%`, height: "100%" });
  return h("svg", { class: "bar", role: "img", "aria-label": `${millis(ttft.p50)} to ${millis(ttft.p99)}` }, bar(ttft.p99, "plain"), bar(ttft.p50, "main"));
}

/** @param {Replica} r @param {string | undefined} chosen @param {number} longest @param {string} today */
function row(r, chosen, longest, today) {
  /** @param {string} figure @param {string} text */
  const marked = (figure, text) => (r.odd?.figures.includes(figure) ? h("b", { class: "bad" }, text) : text);
  const link = h("a", { href: href(filtering("instance", r.instance)), "aria-current": r.instance === chosen && "true" }, printable(r.instance));
  return [
    [link, r.odd && [" ", h("b", { class: "odd" }, "Odd")]],
    number(r.requests + r.running),
    marked("ttft", millis(r.ttft_ms?.p50)),
    marked("ttft", millis(r.ttft_ms?.p99)),
    ttftBar(r.ttft_ms, longest),
    marked("tpot", pace(r.tpot_ms?.p50, r.tpot_ms?.in_chunks)),
    marked("failures", number(r.failed)),
    marked("hit_rate", r.cached_share === undefined ? "–" : percent(r.cached_share)),
    number(r.engine_waiting, 1),
    r.last_heard.startsWith(today) ? clock(r.last_heard) : dated(r.last_heard),
  ];
}

/**
 * @param {Overview} overview of all replicas
 * @param {string | undefined} chosen the one that the rest of the page is about
 */
export function showReplicas(overview, chosen) {
  const replicas = overview.report?.replicas ?? [];
  byId("replicas").hidden = replicas.length === 0;
  if (replicas.length === 0) return;
  const rank = Object.hasOwn(ranks, parameter("rank"))
    ? ranks[parameter("rank")]
    : (/** @type {Replica} */ r) => Number(r.odd !== undefined || r.instance === chosen);
  const ranked = replicas.toSorted((a, b) => (rank(b) ?? -Number.MAX_VALUE) - (rank(a) ?? -Number.MAX_VALUE));
  const longest = Math.max(...replicas.map((r) => r.ttft_ms?.p99 ?? 0));
  const titles = [
    "Replica",
    ranking("requests", "Requests", "Those that are selected, running ones included."),
    ranking("p50", "TTFT median", meaning(figures, "ttft")),
    ranking("p99", "TTFT p99", meaning(figures, "p99")),
    "Median and p99",
    ranking("tpot", "TPOT median", meaning(figures, "tpot")),
    ranking("failed", "Failed", "Requests that ended without a whole reply, but for those whose clients left."),
    ranking("cached", "Hit rate", "The share of its prompts' tokens that were cached."),
    ranking("queue", "Queue", "The mean number of requests that waited in its engine, of all senders."),
    ranking("heard", "Last heard", "Its latest line in this time. An idle replica writes none."),
  ];
  const rows = ranked.map((r) => row(r, chosen, longest, overview.until.slice(0, 10)));
  const reasons = replicas.map((r) => r.odd && h("li", {}, h("b", {}, printable(r.instance)), `: ${printable(r.odd.why)}`));
  const widening = chosen !== undefined && h("a", { href: href(filtering("instance", null)) }, "Show all replicas");
  const timeline =
    replicas.length > mostEngines && chosen === undefined && faint(`The timeline shows once you choose one, since it has room for ${mostEngines}.`);
  fill(
    "replicas",
    heading(counted(replicas.length, "replica"), widening && h("span", {}, `The rest of the page is about ${printable(chosen)}. `, widening)),
    reasons.some(Boolean) ? folded("odd", 3, h("ul", {}, reasons)) : faint("None is ", term(figures, "odd"), ". Click one to narrow the page to it."),
    folded("replicas", 8, table(titles, rows, "cards")),
    timeline,
  );
}
