// The timeline's controls. It holds three times what is in view, so that panning and zooming wait for no answer.

import { ask } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { counted, dated, duration, iso, millis, number, shortId } from "./format.js";
import { lookOf, Picture } from "./picture.js";
import { streaming } from "./request.js";
import { inView, sceneOf, stepAfter } from "./scene.js";
import { outcomeText } from "./terms.js";
import { hideTip, showTip } from "./tip.js";
import { between, filters, go, note, opening, stretchIn } from "./url.js";

const namedPrompts = 6;
const shortest = 20;
const longest = 20 * 60e3;

/** @type {Record<string, string>} */
const stepKinds = {
  s: "A step",
  e: "A step, estimated from a silence,",
  u: "An unknown number of steps",
  m: "Several steps (zoom in to part them)",
  "-": "A time with no stream to show the steps,",
};

const canvas = /** @type {HTMLCanvasElement} */ (byId("timeline").querySelector("canvas"));
/** @type {Scene} */
let scene = { engines: [], allEngines: 0, lives: [], lanes: 1, senders: [], requests: 0 };
/** What is in view, and what Reset goes back to. @type {Stretch} */
let view = { from: 0, to: 1 };
let home = view;
/** The request that the page is about and those that it waited for, and the proxy that it came through. @type {{ids: string[], instance?: string}} */
let about = { ids: [] };
/** What is being read. @type {{life?: Scene["lives"][0], step?: Step, prompt?: Prompt}} */
let pointed = {};
/** What a finger has read. A second tap on it opens it. */
let tapped = "";
/** @type {{x: number, view: Stretch, moved: boolean} | undefined} */
let drag;
let [frame, settling, clicking, turn] = [0, 0, 0, 0];

function picture() {
  return new Picture(canvas, scene, view);
}

function draw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(() => picture().draw([...about.ids, pointed.life?.id ?? ""], pointed.step));
}

/** @param {Stretch} shown @param {typeof about} subject */
function parametersFor(shown, subject) {
  const span = shown.to - shown.from;
  const stretch = between({ from: shown.from - span, to: shown.to + span - 1 });
  return subject.ids.length > 0 ? new URLSearchParams({ ...stretch, instance: subject.instance ?? "" }) : filters(stretch);
}

async function reload() {
  const mine = ++turn;
  const timeline = await ask("timeline", parametersFor(view, about));
  if (mine === turn) showScene(timeline, true);
}

/** @param {Timeline} timeline @param {boolean} afresh the lanes need not stay as they are */
function showScene(timeline, afresh) {
  scene = sceneOf(timeline, view, about.ids, afresh);
  const swatch = (/** @type {string} */ kind, /** @type {string} */ text) => h("span", {}, h("i", { class: `swatch ${kind}` }), text);
  fill(
    "timeline-legend",
    scene.senders.toSorted((a, b) => a.look - b.look).map(({ name, look }) => swatch(`${lookOf(look).colour} hatching-${lookOf(look).hatching}`, name)),
    swatch("plain", "no prompt"),
    swatch("hole", "unexplained"),
    scene.lives.length < scene.requests &&
      h("span", {}, `Drawn: ${number(scene.lives.length)} of ${counted(scene.requests, "request")} around here, those that waited or delayed most`),
    scene.engines.length < scene.allEngines && h("span", {}, `Drawn: ${scene.engines.length} of ${counted(scene.allEngines, "engine")}`),
  );
  pointAgain();
  draw();
}

/** Finds what was being read in a new scene, whose steps may be parted or merged. */
function pointAgain() {
  const { step: before, life } = pointed;
  const steps = scene.engines.flatMap((engine) => engine.steps).filter((step) => step.from <= middle() && middle() < step.to);
  const step = before && steps.toSorted((a, b) => Math.abs(a.from - before.from) - Math.abs(b.from - before.from))[0];
  const found = scene.lives.find((other) => other.id === life?.id);
  if (found) point({ life: found }, picture().x(found.start), picture().y(found));
  else if (step) point({ step }, picture().x(step.to), 60);
}

/** @param {Stretch} stretch */
function bounded({ from, to }) {
  const span = Math.min(Math.max(to - from, shortest), longest);
  return { from: (from + to - span) / 2, to: (from + to + span) / 2 };
}

/** @param {Stretch} next */
function move(next) {
  view = bounded(next);
  draw();
  clearTimeout(settling);
  turn++;
  settling = setTimeout(() => {
    settling = 0;
    note(next === home ? { start: null, end: null } : { start: iso(view.from), end: iso(view.to) });
    reload().catch(() => {}); // the next refresh tells of a proxy that does not answer
  }, 150);
}

/** @param {number} share of what is in view @param {Stretch} [from] */
function pan(share, from = view) {
  const shift = share * (from.to - from.from);
  move({ from: from.from + shift, to: from.to + shift });
}

/** That of what is being read, as far as it is in view, or else of the view. */
function middle() {
  const { from, to } = pointed.step ?? (pointed.life ? { from: pointed.life.start, to: pointed.life.start } : view);
  return Math.min(Math.max((from + to) / 2, view.from), view.to);
}

/** @param {number} factor on the span @param {number} at the time that stays in place */
function zoom(factor, at) {
  const span = view.to - view.from;
  const possible = Math.min(Math.max(factor * span, shortest), longest) / span;
  move({ from: at - possible * (at - view.from), to: at + possible * (view.to - at) });
}

/** Zooms with what is being read in the middle. @param {number} factor */
function zoomOnReading(factor) {
  const half = (factor * (view.to - view.from)) / 2;
  move({ from: middle() - half, to: middle() + half });
}

/** @param {number} sender */
function senderName(sender) {
  return scene.senders[sender]?.name ?? "a request that is not shown here";
}

/** @param {Step} step */
function stepLines(step) {
  const longestFirst = step.prompts.toSorted((a, b) => b.ms - a.ms);
  const named = longestFirst.filter((prompt, i) => i < namedPrompts || prompt === pointed.prompt);
  const rest = longestFirst.filter((prompt) => !named.includes(prompt));
  return [
    `${stepKinds[step.kind] ?? "Steps"} of ${millis(step.to - step.from)} at ${iso(step.from).slice(11, 23)}, with ${counted(step.sequences, "request")} running`,
    ...named.map(
      (prompt) => `${prompt === pointed.prompt ? "▸ " : ""}${millis(prompt.ms)} on the prompt of ${shortId(prompt.id)} (${senderName(prompt.sender)})`,
    ),
    rest.length > 0 && `${millis(rest.reduce((ms, prompt) => ms + prompt.ms, 0))} on ${counted(rest.length, "other prompt")}`,
    step.unexplained > 0 && `${millis(step.unexplained)} unexplained`,
  ];
}

/** @param {Life} life */
function lifeLines(life) {
  const wait = life.ttft_ms !== undefined ? `TTFT ${millis(life.ttft_ms)}` : streaming(life) === "not streaming" ? "Not streaming" : "No first token";
  return [`${shortId(life.id)} (${senderName(life.sender)}) at ${dated(life.start)}`, `${wait}; lasted ${duration(life.duration_ms)}. ${outcomeText(life)}.`];
}

/** @param {typeof pointed} thing @param {number} x @param {number} y of the canvas */
function point(thing, x, y) {
  pointed = thing;
  const lines = thing.life ? lifeLines(thing.life) : thing.step ? stepLines(thing.step) : [];
  const box = canvas.getBoundingClientRect();
  const rows = [...lines, tapped && "Tap again to open it"].map((line) => line && h("div", {}, line));
  canvas.classList.toggle("reading", lines.length > 0);
  showTip(box.left + x, box.top + y, rows);
  canvas.classList.toggle("pointing", pointedId() !== undefined);
  draw();
}

/** The request that a click would open: of a step, the prompt that is pointed at, or else its longest. */
function pointedId() {
  return pointed.life?.id ?? pointed.prompt?.id ?? pointed.step?.prompts.toSorted((a, b) => b.ms - a.ms)[0]?.id;
}

function leave() {
  [drag, tapped] = [undefined, ""];
  if (canvas.classList.contains("reading")) point({}, 0, 0);
}

function open(id = pointedId()) {
  leave();
  if (id) go(opening(id));
}

/** @param {number} by */
function pointAtNextLife(by) {
  const lives = scene.lives.filter((life) => inView(life, view));
  const place = lives.findIndex((life) => life.id === pointed.life?.id);
  const life = lives.at(place < 0 ? Math.min(by, 0) : (place + by) % lives.length);
  if (life) point({ life }, picture().x(life.start), picture().y(life));
}

/** @param {number} by */
function pointAtNextStep(by) {
  const steps = scene.engines.flatMap((engine) => engine.steps).sort((a, b) => a.to - b.to);
  const step = steps[pointed.step ? stepAfter(steps, pointed.step.to - 1e-3) + by : stepAfter(steps, view.from)];
  if (!step) return;
  if (step.to < view.from || step.from > view.to) pan(by / 2);
  point({ step }, picture().x(step.to), 60);
}

/** @type {Record<string, () => void>} */
const keys = {
  ArrowLeft: () => pan(-0.25),
  ArrowRight: () => pan(0.25),
  "+": () => zoomOnReading(0.5),
  "=": () => zoomOnReading(0.5),
  "-": () => zoomOnReading(2),
  Home: () => move(home),
  ArrowDown: () => pointAtNextLife(1),
  ArrowUp: () => pointAtNextLife(-1),
  ".": () => pointAtNextStep(1),
  ",": () => pointAtNextStep(-1),
  Enter: () => open(),
};

/** @param {PointerEvent} event */
function follow(event) {
  if (drag && (drag.moved || Math.abs(event.clientX - drag.x) > 3)) {
    drag.moved = true;
    hideTip();
    pan((drag.x - event.clientX) / canvas.clientWidth, drag.view);
  } else {
    const { offsetX: x, offsetY: y } = event;
    point({ life: picture().lifeAt(x, y), step: picture().stepAt(x, y), prompt: picture().promptAt(x, y) }, x, y);
  }
}

export function useTimeline() {
  canvas.addEventListener("pointermove", follow);
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    canvas.setPointerCapture(event.pointerId);
    drag = { x: event.clientX, view, moved: false };
    follow(event);
  });
  canvas.addEventListener("pointerup", (event) => {
    const id = drag && !drag.moved ? pointedId() : undefined;
    clearTimeout(clicking);
    drag = undefined;
    if (event.pointerType === "touch" && id !== tapped) {
      tapped = id ?? "";
      point(pointed, event.offsetX, event.offsetY);
    } else if (event.pointerType === "touch") {
      open(id);
    } else if (id) {
      clicking = setTimeout(() => open(id), 250); // unless it is half of a double click
    }
  });
  canvas.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && leave());
  for (const type of ["pointercancel", "blur"]) canvas.addEventListener(type, leave);
  addEventListener("pointerdown", ({ target }) => target !== canvas && leave(), true);
  canvas.addEventListener("dblclick", (event) => {
    clearTimeout(clicking);
    zoom(0.25, picture().timeAt(event.offsetX));
  });
  canvas.addEventListener("wheel", (event) => {
    const zooms = event.ctrlKey || event.metaKey;
    if (!zooms && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return; // the page scrolls
    event.preventDefault();
    if (zooms) zoom(Math.exp(Math.min(Math.max(event.deltaY / 100, -0.4), 0.4)), picture().timeAt(event.offsetX));
    else pan(event.deltaX / canvas.clientWidth);
  });
  canvas.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(keys, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    keys[event.key]();
  });
  for (const button of byId("timeline").querySelectorAll("button")) button.addEventListener("click", keys[button.dataset.key ?? ""]);
  new ResizeObserver(draw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}

/**
 * Asks for the timeline, and returns what shows it.
 * @param {Ask} get
 * @param {Stretch | undefined} stretch to show, unless the reader has moved. Without one there is no timeline
 * @param {boolean} asked
 * @param {typeof about} [subject]
 */
export async function loadTimeline(get, stretch, asked, subject = { ids: [] }) {
  const [mine, next] = [++turn, stretch && bounded(stretchIn("start", "end") ?? stretch)];
  const timeline = next && (await get("timeline", parametersFor(next, subject)));
  return () => {
    byId("timeline").hidden = !timeline;
    if (!stretch || !next || !timeline || (!asked && (mine !== turn || settling !== 0))) return;
    clearTimeout(settling);
    [home, view, about, settling] = [stretch, next, subject, 0];
    showScene(timeline, asked);
  };
}
