// Who delays whom, why streams wait, and each sender's figures.

import { faint, fill, h, heading, table } from "./dom.js";
import { folded } from "./folding.js";
import { duration, millis, number, pace, printable } from "./format.js";
import { splitTables } from "./parts.js";
import { figures, term } from "./terms.js";
import { filtering, href, requestLink, senderLink } from "./url.js";

/** @param {Overview} overview */
function delaysTable({ delays, more_delays }) {
  if (delays.length === 0) return faint("No stream was seen to wait for another's prompt.");
  const rows = delays.map((d) => [
    d.by ? senderLink(d.by, "delayed") : "requests no longer held",
    senderLink(d.to, "ttft"),
    duration(d.ms),
    number(d.streams),
    d.worst ? requestLink(d.worst) : "–",
  ]);
  const shorter = more_delays ? faint(`${number(more_delays)} pairs with shorter waits are not listed. Filter by a sender to see its own.`) : undefined;
  return [folded("delays", 8, table(["Prompts of", "held up", "in all", "streams", "worst prompt"], rows, "cards named")), shorter];
}

/** @param {Analysis} report */
function meanParts({ ttft_ms, causes, slowest_causes, waterfall }) {
  if (!ttft_ms) return faint("No stream had a first token.");
  const slowest = { causes: slowest_causes?.causes_ms, phases: waterfall?.slowest_5_percent?.phases_ms };
  return splitTables({ causes: causes?.causes_ms, phases: waterfall?.mean.phases_ms }, slowest);
}

/** @param {string} name @param {Group[]} groups */
function groupTable(name, groups) {
  const judged = groups.some((group) => group.goodput);
  const rows = groups.map((g) => [
    h("a", { href: href(filtering(name, g.value)) }, printable(g.value) || "(none)"),
    number(g.requests + g.running),
    millis(g.ttft_ms?.p50),
    millis(g.ttft_ms?.p99),
    pace(g.tpot_ms?.p50, g.tpot_ms?.in_chunks),
    duration(g.delay_caused_ms),
    duration(g.delay_suffered_ms),
    ...(judged ? [g.goodput ? `${number(g.goodput.met)} of ${number(g.goodput.judged)}` : "–"] : []),
  ]);
  const latencies = [
    [term(figures, "ttft"), " median"],
    ["TTFT ", term(figures, "p99")],
    [term(figures, "tpot"), " median"],
  ];
  const titles = [printable(name), "Requests", ...latencies, term(figures, "delayed"), term(figures, "suffered"), ...(judged ? ["Met targets"] : [])];
  return folded(`by-${name}`, 10, table(titles, rows, "cards"));
}

/** @param {Analysis} report @param {Overview} overview */
export function showSenders(report, overview) {
  fill("delays", heading("Who delays whom"), delaysTable(overview));
  fill("causes", heading([term(figures, "causes"), " of the mean TTFT", report.ttft_ms && `, ${millis(report.ttft_ms.mean)}`]), meanParts(report));
  const groups = Object.entries(report.groups ?? {}).map(([name, list]) => groupTable(name, list));
  fill("groups", heading(report.tool ? "By the benchmark's settings" : "By sender"), groups);
}
