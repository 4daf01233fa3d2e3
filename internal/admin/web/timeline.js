// The timeline's controls. It holds three times what is in view, so that panning and zooming wait for no answer.

import { ask } from "./api.js";
import { byId, h, markPaused, update } from "./dom.js";
import { counted, dated, duration, iso, millis, number, shortId } from "./format.js";
import { lookCount, Picture } from "./picture.js";
import { inView, sceneOf, stepAfter } from "./scene.js";
import { outcomeText } from "./terms.js";
import { hideTip, showTip } from "./tip.js";
import { between, filters, go, note, opening, stretchIn } from "./url.js";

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
let scene = { engines: [], lives: [], lanes: 1, senders: [], requests: 0 };
/** What is in view, and what Reset goes back to. @type {Stretch} */
let view = { from: 0, to: 1 };
let home = view;
/** The request that the page is about and those that it waited for, and the proxy that it came through. @type {{ids: string[], instance?: string}} */
let about = { ids: [] };
/** What is being read. @type {{life?: Scene["lives"][0], step?: Step}} */
let pointed = {};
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

/** @param {boolean} afresh the lanes need not stay as they are */
async function load(afresh) {
  const [mine, span] = [++turn, view.to - view.from];
  const stretch = between({ from: view.from - span, to: view.to + span - 1 });
  const parameters = about.ids.length > 0 ? new URLSearchParams({ ...stretch, instance: about.instance ?? "" }) : filters(stretch);
  const timeline = await ask("timeline", parameters);
  if (mine !== turn) return;
  scene = sceneOf(timeline, view, about.ids, afresh);
  const swatch = (/** @type {string} */ kind, /** @type {string} */ text) => h("span", {}, h("i", { class: `swatch ${kind}` }), text);
  update(
    byId("timeline-legend"),
    scene.senders.toSorted((a, b) => a.look - b.look).map(({ name, look }) => swatch(`look-${look % lookCount}`, name)),
    swatch("plain", "no prompt"),
    swatch("hole", "unexplained"),
    scene.lives.length < scene.requests &&
      h("span", {}, `Drawn: ${number(scene.lives.length)} of ${counted(scene.requests, "request")} around here, those that waited or delayed most`),
  );
  draw();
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
  settling = setTimeout(() => {
    settling = 0;
    note(next === home ? { start: null, end: null } : { start: iso(view.from), end: iso(view.to) });
    load(true).catch(() => {}); // the next refresh tells of a proxy that does not answer
  }, 150);
}

/** @param {number} share of what is in view @param {Stretch} [from] */
function pan(share, from = view) {
  const shift = share * (from.to - from.from);
  move({ from: from.from + shift, to: from.to + shift });
}

/** @param {number} factor on the span @param {number} [at] the time that stays in place */
function zoom(factor, at = (view.from + view.to) / 2) {
  const span = view.to - view.from;
  const possible = Math.min(Math.max(factor * span, shortest), longest) / span;
  move({ from: at - possible * (at - view.from), to: at + possible * (view.to - at) });
}

/** @param {number} sender */
function senderName(sender) {
  return scene.senders[sender]?.name ?? "a request that is not shown here";
}

/** @param {Step} step */
function stepLines(step) {
  return [
    `${stepKinds[step.kind] ?? "Steps"} of ${millis(step.to - step.from)} at ${iso(step.from).slice(11, 23)}, with ${counted(step.sequences, "request")} running`,
    ...step.prompts.slice(0, 8).map((prompt) => `${millis(prompt.ms)} on the prompt of ${shortId(prompt.id)} (${senderName(prompt.sender)})`),
    step.unexplained > 0 && `${millis(step.unexplained)} unexplained`,
  ];
}

/** @param {Life} life */
function lifeLines(life) {
  const wait = life.ttft_ms !== undefined ? `TTFT ${millis(life.ttft_ms)}` : life.stream ? "No first token" : "Not streaming";
  return [`${shortId(life.id)} (${senderName(life.sender)}) at ${dated(life.start)}`, `${wait}; lasted ${duration(life.duration_ms)}. ${outcomeText(life)}.`];
}

/** @param {typeof pointed} thing @param {number} x @param {number} y of the canvas */
function point(thing, x, y) {
  pointed = thing;
  const lines = thing.life ? lifeLines(thing.life) : thing.step ? stepLines(thing.step) : [];
  const box = canvas.getBoundingClientRect();
  const rows = lines.map((line) => line && h("div", {}, line));
  showTip(box.left + x, box.top + y, rows);
  canvas.classList.toggle("pointing", pointedId() !== undefined);
  draw();
}

/** The request that a click would open: of a step, the one whose prompt took most of it. */
function pointedId() {
  return pointed.life?.id ?? pointed.step?.prompts.toSorted((a, b) => b.ms - a.ms)[0]?.id;
}

function open(id = pointedId()) {
  pointed = {};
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
  "+": () => zoom(0.5),
  "=": () => zoom(0.5),
  "-": () => zoom(2),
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
    point({ life: picture().lifeAt(x, y), step: picture().stepAt(x, y) }, x, y);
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
  canvas.addEventListener("pointerup", () => {
    const id = drag && !drag.moved ? pointedId() : undefined;
    clearTimeout(clicking);
    if (id) clicking = setTimeout(() => open(id), 250); // unless it is half of a double click
    drag = undefined;
  });
  for (const type of ["pointerleave", "pointercancel", "blur"]) {
    canvas.addEventListener(type, () => {
      drag = undefined;
      point({}, 0, 0);
    });
  }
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
 * @param {Stretch} stretch to show, unless the reader has moved
 * @param {boolean} asked
 * @param {string[]} [ids] the request that the page is about, and then those that it waited for
 * @param {string} [instance]
 */
export async function showTimeline(stretch, asked, ids = [], instance) {
  home = stretch;
  const inUse = drag !== undefined || settling !== 0 || pointed.life !== undefined || pointed.step !== undefined;
  markPaused(byId("timeline"), inUse && !asked);
  if (inUse && !asked) return;
  clearTimeout(settling);
  settling = 0;
  about = { ids, instance };
  view = bounded(stretchIn("start", "end") ?? home);
  await load(asked);
}
