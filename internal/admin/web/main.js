// Shows the view that the URL names, and keeps it fresh.

import { ask, isSaved, Refusal } from "./api.js";
import { showCharts } from "./charts.js";
import { showControls, showScope, showViews, useControls } from "./controls.js";
import { showCosts, showCostsPending } from "./costs.js";
import { byId, h, update } from "./dom.js";
import { showFindings } from "./findings.js";
import { clock, duration } from "./format.js";
import { listParameters, showList } from "./list.js";
import { showFirstRun, showNow } from "./now.js";
import { showReplicas } from "./replicas.js";
import { showRequest, stretchOfRequest } from "./request.js";
import { mostEngines } from "./scene.js";
import { showSenders } from "./senders.js";
import { showTimeline, useTimeline } from "./timeline.js";
import { explainTerms, hideTip } from "./tip.js";
import { between, filters, followLinks, parameter, stretchIn, without } from "./url.js";

const refreshEvery = 2000;
/** A timeline of a long stretch opens on its last half minute. One that the reader has selected may be longer. */
const longestOpening = 120e3;
const longestSelected = 600e3;
const shortOpening = 30e3;

let live = !isSaved;
/** The proxy is before a balancer, and so has no engine to show. */
let isFront = false;
let shownView = "";
let answeredAt = Date.now();
/** Counts the views that were asked for, so that a late answer to an earlier one is dropped. */
let turn = 0;
let timer = 0;

/** @typedef {<R extends keyof Routes>(route: R, parameters: URLSearchParams) => Promise<Routes[R]>} Ask */

/** Where the reader was in each view that they left. @type {Map<string, {y: number, focused: Element | null}>} */
const places = new Map();

/** @param {string} view */
function reveal(view) {
  const left = view === shownView ? undefined : shownView;
  if (left) places.set(left, { y: scrollY, focused: document.activeElement });
  for (const element of document.querySelectorAll("[data-views]")) {
    const views = element.getAttribute("data-views")?.split(" ") ?? [];
    element.toggleAttribute("hidden", !views.includes(view) && !(view === "first-run" && element.id === "now"));
  }
  shownView = view;
  if (!left) return;
  const place = view === "overview" ? places.get(view) : undefined;
  const focused = place?.focused ?? (view === "request" ? byId("request") : undefined);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  scrollTo(0, place?.y ?? 0);
}

/** The charts show the window, unless the selection is to fill them or lies outside it. @param {Ask} get @param {Stretch} [selection] */
async function chartsOverview(get, selection) {
  if (!selection || !parameter("zoom")) {
    const whole = await get("overview", filters({ window: isSaved ? "" : parameter("window") }));
    if (!selection || selection.to > Date.parse(whole.since)) return whole;
  }
  const margin = (selection.to - selection.from) / 4;
  return get("overview", filters(between({ from: selection.from - margin, to: selection.to + margin })));
}

/** @param {Ask} get @param {boolean} asked */
async function showOverview(get, asked) {
  const selection = stretchIn("since", "until");
  const time = selection ? between(selection) : { window: isSaved ? "" : parameter("window") };
  const ofAllReplicas = without(filters(time), "instance");
  const [whole, narrowed, list, fleet] = await Promise.all([
    chartsOverview(get, selection),
    selection && get("overview", filters(time)),
    get("list", filters({ ...time, ...listParameters() })),
    ofAllReplicas.size < filters(time).size ? get("overview", ofAllReplicas) : undefined,
  ]);
  const below = narrowed ?? whole;
  reveal("overview");
  showControls(whole, live);
  showCharts(whole, selection, !isFront);
  showScope(below, selection);
  byId("charts").hidden = whole.charts.slots.length === 0;
  for (const id of ["incidents", "findings", "delays", "causes", "groups"]) byId(id).hidden = !below.report;
  if (below.report) {
    showFindings(below.report, asked);
    showSenders(below.report, below.delays, asked);
  }
  const replicas = below.report?.replicas?.length ?? 0;
  showReplicas(fleet ?? below, below.where.instance, asked);
  showList(list, replicas > 0, asked);
  byId("timeline").hidden = isFront || replicas > mostEngines;
  if (byId("timeline").hidden) return;
  const [from, to] = [Date.parse(below.since), Date.parse(below.until)];
  await showTimeline({ from: to - from > (selection ? longestSelected : longestOpening) ? to - shortOpening : from, to }, asked);
}

/** @param {Ask} get @param {boolean} asked */
async function showView(get, asked) {
  const status = await get("now", filters());
  live = status.live;
  isFront = status.engine?.state === "balancer";
  answeredAt = Date.now();
  showNow(status, asked);
  if (parameter("request")) {
    const explanation = await get("explain", new URLSearchParams({ id: parameter("request") }));
    reveal("request");
    showRequest(explanation, asked);
    byId("timeline").hidden = isFront;
    const related = [explanation.request, ...explanation.waited_for].map((r) => r.id);
    await showTimeline(stretchOfRequest(explanation.request), asked, related, explanation.request.instance);
  } else if (status.first_run) {
    reveal("first-run");
    showFirstRun(status.first_run, asked);
  } else if (parameter("view") !== "costs") {
    await showOverview(get, asked);
  } else if (asked || shownView !== "costs") {
    const selection = stretchIn("since", "until");
    const time = selection ? between(selection) : { window: isSaved ? "" : parameter("window") };
    const overview = await get("overview", filters(time));
    showControls(overview, live);
    showScope(overview, selection);
    reveal("costs");
    showCostsPending();
    showCosts(await get("costs", filters({ ...time, slo: parameter("slo") })));
  }
}

/** @param {boolean} asked the reader asked for this view, and it is not just a refresh */
async function show(asked) {
  const mine = ++turn;
  /** @type {Ask} */
  const get = async (route, parameters) => {
    const answer = await ask(route, parameters);
    if (mine !== turn) throw new DOMException("another view was asked for", "AbortError");
    return answer;
  };
  clearTimeout(timer);
  showViews();
  let failure;
  try {
    if (asked || !document.hidden) await showView(get, asked);
  } catch (error) {
    failure = error;
  }
  if (mine !== turn) return;
  showFailure(failure);
  if (live) timer = setTimeout(() => show(false), refreshEvery);
}

/** @param {unknown} failure */
function showFailure(failure) {
  const [error, stale] = [byId("error"), byId("stale")];
  error.hidden = !(failure instanceof Refusal);
  stale.hidden = failure === undefined || failure instanceof Refusal;
  if (failure instanceof Refusal) {
    reveal("error");
    update(error, h("h2", {}, "This cannot be shown"), h("p", {}, failure.message), h("a", { href: "?" }, "Go to the overview"));
  } else if (failure !== undefined) {
    const age = duration(Math.round((Date.now() - answeredAt) / 1e3) * 1e3 || 1e3);
    update(stale, `ttftproxy is not answering. These figures are ${age} old, from ${clock(answeredAt)} UTC.`);
    console.error(failure);
  }
}

byId("fallback").remove();
byId("app").hidden = false;
reveal("");
history.scrollRestoration = "manual";
followLinks(() => {
  hideTip();
  show(true);
});
addEventListener("visibilitychange", () => live && show(false));
explainTerms();
useControls();
useTimeline();
show(true);
