// The incidents and the findings, each with links to the requests that were behind it.

import { stretchOfIncident } from "./chart.js";
import { faint, h, heading, joined, refresh, scroller } from "./dom.js";
import { counted, dated, duration, millis, percent, printable, sender } from "./format.js";
import { figures, problems, term } from "./terms.js";
import { href, narrowing, requestLink } from "./url.js";

/** It is empty if naming them would tell nothing. @param {string} verb @param {Party[]} parties */
function partiesText(verb, parties) {
  const onlyOneModel = parties.length === 1 && Object.keys(parties[0].labels).every((name) => name === "model");
  const named = parties.filter((party) => party.share >= 0.02).map((party) => `${sender(party.labels)} (${percent(party.share)})`);
  return onlyOneModel || named.length === 0 ? "" : `${verb} by ${named.join(", ")}. `;
}

/** @param {Blame} blame */
function who({ caused_by, suffered_by, culprits, events }) {
  const calls = events?.map((event) => `It followed a call of ${printable(event.call)} at ${dated(event.time)}. `);
  const worst = culprits?.map((culprit) => [requestLink(culprit.id), ` (${duration(culprit.ms)})`]);
  return [calls, partiesText("Caused", caused_by), partiesText("Suffered", suffered_by), worst && ["Others waited longest for ", joined(worst, ", "), "."]];
}

/** @param {Incident} incident */
function incidentItem(incident) {
  const stretch = stretchOfIncident(incident);
  const when = `${dated(stretch.from)} for ${duration(stretch.to - stretch.from)}${incident.instance ? ` on ${printable(incident.instance)}` : ""}`;
  const { victims, ttft_ms, usual_ttft_ms } = incident;
  const waits = `${counted(victims, "stream")} waited a median of ${millis(ttft_ms.p50)} and at worst ${millis(ttft_ms.max)}, where ${millis(usual_ttft_ms)} is usual. `;
  return h("li", {}, h("b", {}, term(problems, incident.cause)), " ", h("a", { href: href(narrowing(stretch)) }, when), h("p", {}, waits, who(incident)));
}

/** @param {Finding} finding */
export function findingItem(finding) {
  const weight = finding.ttft_share >= 0.005 ? `${percent(finding.ttft_share)} of all TTFT` : `${duration(finding.explained_ms)} of requests' time`;
  const canBeSimulated = !finding.advice && ["prefill_stalls", "queueing"].includes(finding.cause);
  return h(
    "li",
    {},
    [h("b", {}, term(problems, finding.cause)), ` ${weight}`],
    h("p", {}, `${printable(finding.summary)} `, who(finding)),
    faint(`Try: ${printable(finding.try)} `, canBeSimulated && h("a", { href: href({ view: "costs" }) }, "Simulate it")),
  );
}

/** @param {Analysis} report @param {boolean} asked */
export function showFindings(report, asked) {
  const none = report.requests + (report.running ?? 0) === 0 ? "No request is in this selection." : "None.";
  const list = (/** @type {Child[]} */ items) => [h("ul", {}, items), items.length === 0 && faint(none)];
  refresh("incidents", asked, heading([term(figures, "incident"), ", the worst first"]), scroller("Incidents", list(report.incidents.map(incidentItem))));
  const notes = report.warnings.map((warning) => faint(`Note: ${printable(warning)}.`));
  const missing = report.missing.map(({ what, fix }) => faint(`Not in these records: ${what}. To get it, ${fix}.`));
  refresh("findings", asked, heading(term(figures, "finding")), scroller("Findings", list(report.findings.map(findingItem)), notes, missing));
}
