// Who delays whom, why streams wait, and each sender's figures.

import { faint, h, heading, refresh, scroller, table } from "./dom.js";
import { duration, millis, number, pace, printable } from "./format.js";
import { partsTable } from "./parts.js";
import { causes, figures, phases, term } from "./terms.js";
import { filtering, href, requestLink, senderLink } from "./url.js";

/** @param {Overview["delays"]} delays */
function delaysTable(delays) {
  if (delays.length === 0) return faint("No stream was seen to wait for another's prompt.");
  const rows = delays.map((d) => [
    d.by ? senderLink(d.by, "delayed") : "requests no longer held",
    senderLink(d.to, "ttft"),
    duration(d.ms),
    number(d.streams),
    d.worst ? requestLink(d.worst) : "–",
  ]);
  return table(["Prompts of", "held up", "in all", "streams", "worst prompt"], rows, "cards");
}

/** @param {Analysis} report */
function meanParts({ causes: mean, slowest_causes, waterfall }) {
  if (!mean && !waterfall) return faint("No stream had a first token.");
  return [
    mean && partsTable(causes, "Cause", mean.causes_ms, slowest_causes?.causes_ms),
    waterfall && partsTable(phases, "Phase", waterfall.mean.phases_ms, waterfall.slowest_5_percent?.phases_ms),
  ];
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
  return table(titles, rows, "cards");
}

/** @param {Analysis} report @param {Overview["delays"]} delays @param {boolean} asked */
export function showSenders(report, delays, asked) {
  refresh("delays", asked, heading("Who delays whom"), scroller("Who delays whom", delaysTable(delays)));
  const parts = [term(figures, "causes"), " and ", term(figures, "phases"), " of the mean TTFT"];
  refresh("causes", asked, heading(parts), scroller("The mean TTFT", meanParts(report)));
  const groups = Object.entries(report.groups ?? {}).map(([name, list]) => groupTable(name, list));
  refresh("groups", asked, heading("By sender"), scroller("By sender", groups));
}
