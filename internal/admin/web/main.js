// Shows the view that the URL names, and keeps it fresh. Its time stands still while it is being read.

import { ask, isSaved, Refusal } from "./api.js";
import { resetInputs, showControls, showScope, showViews, useControls } from "./controls.js";
import { showCosts, showCostsPending } from "./costs.js";
import { byId, fill, h } from "./dom.js";
import { clock, duration } from "./format.js";
import { showFirstRun, showNow } from "./now.js";
import { askForOverview, showOverview, timelineOf, timeParameters } from "./overview.js";
import { showRequest, stretchOfRequest } from "./request.js";
import { beingRead, keepingPlace, showPause } from "./stillness.js";
import { showGlossary } from "./terms.js";
import { loadTimeline, useTimeline } from "./timeline.js";
import { explainTerms, hideTip } from "./tip.js";
import { filters, followLinks, href, noteShown, parameter, stretchIn } from "./url.js";

const refreshEvery = 2000;

/** @type {Status | undefined} */
let status;
let answeredAt = Date.now();
/** The view that is shown, with its request if it has one, and the source's time when it was drawn. */
let [shown, shownAt] = ["", 0];
/** The address of the overview that was drawn last, if its time was stopped. */
let pausedOverview = "";
/** Counts the views that were asked for, so that a late answer to an earlier one is dropped. */
let turn = 0;
let timer = 0;
/** How the reader came to a view that has not been shown yet. @type {Way | undefined} */
let wanted = "link";

/** Where the reader was in each view that they left. @type {Map<string, {y: number, focused: Element | null}>} */
const places = new Map();

/** What a route's answers make of the page. @typedef {{view: string, draw: () => void}} Drawing */

/** @param {string} view */
function reveal(view) {
  for (const element of document.querySelectorAll("[data-views]")) {
    element.toggleAttribute("hidden", !element.getAttribute("data-views")?.split(" ").includes(view));
  }
}

/** @param {Drawing} drawing @param {Way} [way] none for a refresh */
function present({ view, draw }, way) {
  const next = `${view} ${parameter("request")}`;
  const change = () => {
    reveal(view);
    draw();
    if (way) resetInputs();
  };
  if (next === shown) return keepingPlace(change, way && document.activeElement?.closest("main section, #controls, #scope"));
  if (shown) places.set(shown, { y: scrollY, focused: document.activeElement });
  shown = next;
  change();
  const place = view === "overview" || way === "history" ? places.get(next) : undefined;
  const focused = place?.focused?.isConnected && view === "overview" ? place.focused : view === "request" && byId("request");
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
  scrollTo(0, place?.y ?? 0);
}

/** @param {Ask} get @param {Status} now @param {boolean} asked @returns {Promise<Drawing>} */
async function requestView(get, now, asked) {
  const explanation = await get("explain", new URLSearchParams({ id: parameter("request") }));
  const ids = [explanation.request, ...explanation.waited_for].map((r) => r.id);
  const hasSteps = now.engine?.state !== "balancer" && !now.untimed;
  const drawTimeline = await loadTimeline(get, hasSteps ? stretchOfRequest(explanation.request) : undefined, asked, {
    ids,
    instance: explanation.request.instance,
  });
  const draw = () => {
    showRequest(explanation);
    drawTimeline();
  };
  return { view: "request", draw };
}

/** An overview that was paused comes back just as it was. @type {Awaited<ReturnType<typeof askForOverview>> | undefined} */
let answers;

/** @param {Ask} get @param {Status} now @param {boolean} asked @returns {Promise<Drawing>} */
async function overviewView(get, now, asked) {
  const fresh = answers && parameter("at") && pausedOverview === href({}) ? answers : await askForOverview(get);
  const drawTimeline = await loadTimeline(get, timelineOf(fresh.below, now), asked);
  const draw = () => {
    const until = now.live ? fresh.until : "";
    [answers, pausedOverview] = [fresh, href({ at: parameter("at") || until })];
    noteShown(until);
    showOverview(fresh, now);
    drawTimeline();
  };
  return { view: "overview", draw };
}

/** It draws at once, since the simulation takes long. @param {Ask} get @param {Status} now @param {Way} [way] @returns {Promise<Drawing>} */
async function costsView(get, now, way) {
  const overview = await get("overview", filters(timeParameters()));
  const draw = () => {
    showControls(overview, now.live);
    showScope(overview, stretchIn("since", "until"));
    showCostsPending();
  };
  present({ view: "costs", draw }, way);
  const costs = await get("costs", filters({ ...timeParameters(), slo: parameter("slo") }));
  return { view: "costs", draw: () => showCosts(costs, overview) };
}

/** @param {Ask} get @param {Way} [way] */
async function showView(get, way) {
  const now = await get("now", new URLSearchParams());
  [status, answeredAt] = [now, Date.now()];
  const asked = way !== undefined || !/^(overview|request|costs)/.test(shown);
  const isHeld = () => !asked && Boolean(beingRead());
  showNow(now, true, isHeld());
  let drawing;
  if (!asked && (isHeld() || parameter("at") || shown.startsWith("costs"))) {
    drawing = undefined;
  } else if (parameter("request")) {
    drawing = await requestView(get, now, asked);
  } else if (now.first_run) {
    const firstRun = now.first_run;
    drawing = { view: "first-run", draw: () => showFirstRun(firstRun) };
  } else {
    drawing = parameter("view") === "costs" ? await costsView(get, now, way) : await overviewView(get, now, asked);
  }
  const held = isHeld(); // the reader may have come while it was being asked for
  if (drawing && !held) {
    present(drawing, way);
    shownAt = Date.parse(now.time);
  }
  showPause(now.live, held || shown.startsWith("costs") ? shownAt : undefined);
}

async function show() {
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
    if (wanted || !document.hidden) await showView(get, wanted);
  } catch (error) {
    failure = error;
  }
  if (mine !== turn) return;
  if (failure === undefined) wanted = undefined;
  showFailure(failure);
  if (status?.live ?? !isSaved) timer = setTimeout(show, refreshEvery);
}

/** @param {unknown} failure */
function showFailure(failure) {
  byId("error").hidden = !(failure instanceof Refusal);
  byId("stale").hidden = failure === undefined || failure instanceof Refusal;
  if (failure instanceof Refusal) {
    const draw = () => fill("error", h("h2", {}, "This cannot be shown"), h("p", {}, failure.message), h("a", { href: "?" }, "Go to the overview"));
    present({ view: "error", draw });
  } else if (failure !== undefined) {
    const age = duration(Math.round((Date.now() - answeredAt) / 1e3) * 1e3 || 1e3);
    fill("stale", `ttftproxy is not answering. These figures are ${age} old, from ${clock(answeredAt)} UTC.`);
    if (status) showNow(status, false, false);
    console.error(failure);
  }
}

byId("fallback").remove();
byId("app").hidden = false;
reveal("");
history.scrollRestoration = "manual";
followLinks((way) => {
  hideTip();
  wanted = way;
  show();
});
addEventListener("visibilitychange", () => status?.live && show());
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details")) details.open = true;
});
explainTerms();
showGlossary();
useControls();
useTimeline();
show();
