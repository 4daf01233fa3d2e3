// The incidents and the findings, each with links to the requests that were behind it.

import { selecting, stretchOfIncident } from "./chart.js";
import { faint, fill, h, heading, joined } from "./dom.js";
import { folded } from "./folding.js";
import { counted, dated, duration, millis, number, percent, printable } from "./format.js";
import { figures, problems, term } from "./terms.js";
import { filtering, href, narrowing, requestLink, senderLink } from "./url.js";

/** It is empty if naming them would tell nothing. @param {string} verb @param {Party[]} parties @param {string} sort */
export function partiesText(verb, parties, sort) {
  const onlyOneModel = parties.length === 1 && Object.keys(parties[0].labels).every((name) => name === "model");
  const named = parties.filter((party) => party.share >= 0.02).map((party) => [senderLink(party.labels, sort), ` (${percent(party.share)})`]);
  return onlyOneModel || named.length === 0 ? "" : [`${verb} by `, joined(named, ", "), ". "];
}

/** @param {Blame} blame */
function who({ caused_by, suffered_by, culprits, events }) {
  const calls = events?.map((event) => `It followed a call of ${printable(event.call)} at ${dated(event.time)}. `);
  const worst = culprits?.map((culprit) => [requestLink(culprit.id), ` (${duration(culprit.ms)})`]);
  const parties = [partiesText("Caused", caused_by, "delayed"), partiesText("Suffered", suffered_by, "ttft")];
  return [calls, parties, worst && ["Others waited longest for ", joined(worst, ", "), "."]];
}

/** @param {Incident} incident */
function place({ instance, instances = [], serving, reach }) {
  if (reach === "all") return serving === 2 ? " on both replicas" : ` on all ${serving} replicas`;
  if (reach === "some") return ` on ${instances.length} of ${serving} replicas`;
  return instance ? ` on ${printable(instance)}${reach === "one" && serving !== 1 ? " alone" : ""}` : "";
}

/** Links the replicas that an incident was worst on, if it was on several. @param {Incident} incident */
function worstOn(incident) {
  const named = incident.instances?.slice(0, incident.reach === "all" ? 1 : 5) ?? [];
  const links = named.map((name) => h("a", { href: href({ ...narrowing(stretchOfIncident(incident)), ...filtering("instance", name) }) }, printable(name)));
  return incident.reach !== undefined && incident.reach !== "one" && ["Worst on ", joined(links, ", "), ". "];
}

/** @param {Incident} incident */
function incidentItem(incident) {
  const stretch = stretchOfIncident(incident);
  const when = `${dated(stretch.from)} for ${duration(stretch.to - stretch.from)}${place(incident)}`;
  const { victims, ttft_ms, usual_ttft_ms } = incident;
  const waits = `${counted(victims, "stream")} waited a median of ${millis(ttft_ms.p50)} and at worst ${millis(ttft_ms.max)}, where ${millis(usual_ttft_ms)} is usual. `;
  const link = h("a", { href: href(selecting(incident)) }, when);
  return h("li", {}, h("b", {}, term(problems, incident.cause)), " ", link, h("p", {}, waits, worstOn(incident), who(incident)));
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

/** @param {Analysis} report */
export function showFindings(report) {
  const none = report.requests + (report.running ?? 0) === 0 ? "No request is in this selection." : "None.";
  /** @param {string} name @param {Child[]} items */
  const list = (name, items) => [folded(name, 3, h("ul", {}, items)), items.length === 0 && faint(none)];
  const milder = report.more_incidents
    ? faint(`${number(report.more_incidents)} milder ones are not listed. Select a shorter stretch to see them.`)
    : undefined;
  fill("incidents", heading([term(figures, "incident"), ", the worst first"]), list("incidents", report.incidents.map(incidentItem)), milder);
  const notes = report.warnings.map((warning) => faint(`Note: ${printable(warning)}.`));
  const missing = report.missing.map(({ what, fix }) => faint(`Not in these records: ${what}. To get it, ${fix}.`));
  fill("findings", heading(term(figures, "finding")), list("findings", report.findings.map(findingItem)), notes, missing);
}
