// Asks for the parts of the overview, and shows them all at once.

import { isSaved } from "./api.js";
import { showCache } from "./cache.js";
import { showCharts } from "./charts.js";
import { showControls, showScope } from "./controls.js";
import { byId } from "./dom.js";
import { showFindings } from "./findings.js";
import { listParameters, showList } from "./list.js";
import { showReplicas } from "./replicas.js";
import { mostEngines } from "./scene.js";
import { showSenders } from "./senders.js";
import { between, filters, noteNotHeld, parameter, stretchIn, without } from "./url.js";

/** A timeline of a long stretch opens on the last half minute that had requests. One that the reader has selected may be longer. */
const [longestOpening, longestSelected, shortOpening] = [120e3, 600e3, 30e3];

function windowParameters() {
  return isSaved ? {} : { window: parameter("window"), until: parameter("at") };
}

/** The selection, or else the window. @returns {Record<string, string | undefined>} */
export function timeParameters() {
  const selection = stretchIn("since", "until");
  return selection ? between(selection) : windowParameters();
}

/** The charts show the window, unless the selection is to fill them or lies outside it. @param {Ask} get @param {Stretch} [selection] */
async function chartsOverview(get, selection) {
  if (!selection || !parameter("zoom")) {
    const whole = await get("overview", filters(windowParameters()));
    if (!selection || selection.to > Date.parse(whole.since)) return whole;
  }
  const margin = (selection.to - selection.from) / 4;
  return get("overview", filters(between({ from: selection.from - margin, to: selection.to + margin })));
}

/** @param {Ask} get */
export async function askForOverview(get) {
  const [selection, time] = [stretchIn("since", "until"), timeParameters()];
  const ofAllReplicas = without(filters(time), "instance");
  const [whole, narrowed, list, fleet] = await Promise.all([
    chartsOverview(get, selection),
    selection && get("overview", filters(time)),
    get("list", filters({ ...time, ...listParameters() })),
    ofAllReplicas.size < filters(time).size ? get("overview", ofAllReplicas) : undefined,
  ]);
  const below = narrowed ?? whole;
  // Later pages of the list must end where this one did.
  return { selection, whole, below, list, fleet: fleet ?? below, until: selection ? whole.until : (list.until ?? whole.until) };
}

/** @param {Awaited<ReturnType<typeof askForOverview>>} answers @param {Status} now */
export function showOverview({ selection, whole, below, list, fleet }, now) {
  noteNotHeld(below.not_held);
  showControls(whole, now.live);
  showCharts(whole, selection, now);
  showScope(below, selection);
  for (const id of ["incidents", "findings", "delays", "causes", "groups", "cache"]) byId(id).hidden = !below.report;
  if (below.report) {
    showFindings(below.report);
    showSenders(below.report, below);
    showCache(below.report);
  }
  showReplicas(fleet, below.where.instance);
  showList(list, below.values.instance?.length > 1);
}

/** What the timeline opens on, if there is one. @param {Overview} overview @param {Status} now @returns {Stretch | undefined} */
export function timelineOf({ since, until, report }, now) {
  if (now.engine?.state === "balancer" || now.untimed || (report?.replicas?.length ?? 0) > mostEngines) return undefined;
  const [from, to] = [Date.parse(since), Date.parse(until)];
  if (to - from <= (parameter("since") ? longestSelected : longestOpening)) return { from, to };
  const last = report && report.requests > 0 && !report.running ? Math.min(to, Date.parse(report.to) + 1e3) : to;
  return { from: last - shortOpening, to: last };
}
