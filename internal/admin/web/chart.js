// One chart over time. It tells its values on hover or by the arrow keys, and a drag selects a stretch.

import { timeTicks, valueTicks } from "./axes.js";
import { h, update } from "./dom.js";
import { dated, duration, number } from "./format.js";
import { problems, title } from "./terms.js";
import { hideTip, showTip } from "./tip.js";
import { filtering, go, narrowing } from "./url.js";

/** @typedef {{name: string, look: string, value: (slot: Slot, length: number) => number | undefined}} Line look is a class */
/** @typedef {{name: string, title?: Child, unit: string, leastTop: number, tall?: boolean, lines: Line[]}} Kind */

const margin = { left: 46, right: 8, top: 18, bottom: 20 };
const fingerWidth = 12;

/** @param {Incident} incident @returns {Stretch} */
export function stretchOfIncident(incident) {
  return { from: Date.parse(incident.from), to: Date.parse(incident.to) };
}

/** What narrows the page to an incident, and to its replica if it was on only one. @param {Incident} incident */
export function selecting(incident) {
  const onOne = incident.instance && (incident.instances?.length ?? 0) < 2 && filtering("instance", incident.instance);
  return { ...narrowing(stretchOfIncident(incident)), ...onOne };
}

export class Chart {
  /** @type {Overview["charts"]} */
  data = { slot_ms: 1000, slots: [] };
  /** @type {Incident[]} */
  incidents = [];
  /** @type {Stretch | undefined} */
  selection;
  /** The start of the slot that is being read, and of the one at which a selection began. @type {number | undefined} */
  cursor;
  /** @type {number | undefined} */
  anchor;
  /** The slot that a finger has read. A second tap on it selects it. @type {number | undefined} */
  tapped;

  /** @param {Kind} kind */
  constructor(kind) {
    this.kind = kind;
    const help = "Left and right read the values. With Shift they select a stretch, and Enter narrows the page to it.";
    this.plot = h("div", { class: "plot", tabindex: 0, role: "application", "aria-label": `${kind.name}. ${help}` });
    this.legend = h("div", { class: "legend" });
    this.element = h("section", { class: kind.tall ? "chart tall" : "chart" }, h("h2", {}, kind.title ?? kind.name), this.legend, this.plot);
    this.listen(/** @type {HTMLElement} */ (this.plot));
    new ResizeObserver(() => this.draw()).observe(this.plot);
  }

  /** @param {HTMLElement} plot */
  listen(plot) {
    /** @param {PointerEvent} event */
    const point = (event) => {
      const { from, to } = this.stretch();
      const share = (event.clientX - plot.getBoundingClientRect().left - margin.left) / this.width();
      this.read(from + share * (to - from), event.clientY);
    };
    plot.addEventListener("pointermove", point);
    plot.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      plot.setPointerCapture(event.pointerId);
      point(event);
      this.anchor = this.cursor;
    });
    plot.addEventListener("pointerup", (event) => this.anchor !== undefined && this.release(event));
    plot.addEventListener("pointerleave", (event) => event.pointerType !== "touch" && this.leave());
    for (const type of ["pointercancel", "blur"]) plot.addEventListener(type, () => this.leave());
    addEventListener("pointerdown", ({ target }) => this.tapped !== undefined && target instanceof Node && !plot.contains(target) && this.leave(), true);
    plot.addEventListener("keydown", (event) => this.press(event));
  }

  /** @param {PointerEvent} event */
  release(event) {
    const near = (/** @type {number | undefined} */ at) => at !== undefined && Math.abs(this.x(at) - this.x(this.cursor ?? 0)) < fingerWidth;
    if (event.pointerType !== "touch" || !near(this.anchor)) return this.narrow();
    this.anchor = undefined;
    if (near(this.tapped)) {
      [this.cursor, this.tapped] = [this.tapped, undefined];
      return this.narrow();
    }
    this.tapped = this.cursor;
    this.read(this.cursor ?? 0, event.clientY);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { from, to } = this.stretch();
    const [at, slot] = [this.cursor ?? to, this.data.slot_ms];
    const next = { ArrowLeft: at - slot, ArrowRight: at + slot, PageUp: at - 10 * slot, PageDown: at + 10 * slot, Home: from, End: to }[event.key];
    if (next !== undefined) {
      event.preventDefault();
      this.anchor = event.shiftKey ? (this.anchor ?? this.cursor) : undefined;
      this.read(next, this.plot.getBoundingClientRect().top);
    } else if (event.key === "Enter") {
      this.narrow();
    } else if (event.key === "Escape") {
      this.leave();
    }
  }

  /** @param {number} at @param {number} y where in the window to tell of it */
  read(at, y) {
    const { slots, slot_ms } = this.data;
    const slot = slots[Math.min(Math.max(Math.floor((at - this.stretch().from) / slot_ms), 0), slots.length - 1)];
    if (!slot) return;
    this.cursor = Date.parse(slot.time);
    const incident = this.incidentAt(this.cursor);
    const values = this.lines().map((line) => {
      const value = line.value(slot, slot_ms);
      return h("div", {}, `${line.name}: `, h("b", {}, value === undefined ? "none" : `${number(value, value < 100 ? 1 : 0)}${this.kind.unit}`));
    });
    const notes = [incident && `Incident: ${title(problems, incident.cause)}`, this.tapped !== undefined && "Tap again to select it"];
    const x = this.plot.getBoundingClientRect().left + this.x(this.cursor + slot_ms / 2);
    showTip(
      x,
      y,
      `${dated(slot.time)} UTC, for ${duration(slot_ms)}`,
      values,
      notes.map((note) => note && h("div", {}, note)),
    );
    this.plot.classList.add("reading");
    this.draw();
  }

  leave() {
    this.cursor = undefined;
    this.anchor = undefined;
    this.tapped = undefined;
    if (this.plot.classList.contains("reading")) hideTip();
    this.plot.classList.remove("reading");
    this.draw();
  }

  /** A click in an incident takes all of it. */
  narrow() {
    const pending = this.pending();
    if (!pending) return;
    const incident = pending.to - pending.from <= this.data.slot_ms ? this.incidentAt(pending.from) : undefined;
    this.leave();
    go(incident ? selecting(incident) : narrowing(pending));
  }

  /** The slots from the anchor to the cursor. */
  pending() {
    if (this.cursor === undefined) return undefined;
    const ends = [this.cursor, this.anchor ?? this.cursor];
    return { from: Math.min(...ends), to: Math.max(...ends) + this.data.slot_ms };
  }

  /** @param {number} at a slot's start */
  incidentAt(at) {
    return this.incidents.find((incident) => Date.parse(incident.from) < at + this.data.slot_ms && at < Date.parse(incident.to));
  }

  stretch() {
    const from = Date.parse(this.data.slots[0]?.time ?? "1970");
    return { from, to: from + Math.max(1, this.data.slots.length) * this.data.slot_ms };
  }

  width() {
    return Math.max(1, this.plot.clientWidth - margin.left - margin.right);
  }

  /** @param {number} at */
  x(at) {
    const { from, to } = this.stretch();
    return margin.left + this.width() * Math.min(Math.max((at - from) / (to - from), 0), 1);
  }

  /** @param {Line} line */
  values(line) {
    return this.data.slots.map((slot) => line.value(slot, this.data.slot_ms));
  }

  lines() {
    return this.kind.lines.filter((line) => this.values(line).some((value) => value !== undefined));
  }

  /** @param {Line} line @param {(value: number) => number} y */
  path(line, y) {
    const { slot_ms } = this.data;
    const longestBridge = Math.max(2, 5000 / slot_ms); // in slots; across more, a line would show values that nobody had
    let [joins, dots, last] = ["", "", -Infinity];
    this.values(line).forEach((value, i) => {
      if (value === undefined) return;
      const point = `${this.x(this.stretch().from + (i + 0.5) * slot_ms).toFixed(1)} ${y(value).toFixed(1)}`;
      joins += `${i - last > longestBridge ? "M" : "L"}${point}`;
      if (i - last > longestBridge) dots += `M${point}h0`;
      last = i;
    });
    return h("g", { class: `line ${line.look}` }, h("path", { d: joins }), h("path", { class: "dots", d: dots }));
  }

  /** @param {Stretch | undefined} stretch @param {string} kind */
  band(stretch, kind) {
    const [x, height] = [this.x(stretch?.from ?? 0), this.plot.clientHeight - margin.top - margin.bottom];
    return h("rect", { class: kind, x, y: margin.top, width: stretch ? Math.max(2, this.x(stretch.to) - x) : 0, height });
  }

  /** Names the incidents, the worst first, as far as there is room. */
  incidentLabels() {
    /** @type {number[][]} */
    const taken = [];
    return this.incidents.map((incident) => {
      const text = `▼ ${title(problems, incident.cause)}`;
      const [start, width] = [this.x(Date.parse(incident.from)), 6.5 * text.length];
      const fitsRight = start + width < this.plot.clientWidth;
      const x = fitsRight ? start : this.x(Date.parse(incident.to)) - width;
      const free = x >= 0 && taken.every(([left, right]) => x > right || x + width < left);
      if (!free) return h("text", { class: "mark", x: start, y: 12 }, taken.every(([left, right]) => start > right || start + 10 < left) && "▼");
      taken.push([x, x + width]);
      return h("text", { class: "mark", x: fitsRight ? x : x + width, y: 12, "text-anchor": !fitsRight && "end" }, fitsRight ? text : `${text.slice(2)} ▼`);
    });
  }

  draw() {
    const [lines, right, bottom] = [this.lines(), margin.left + this.width(), this.plot.clientHeight - margin.bottom];
    if (bottom < margin.top) return;
    const top = Math.max(this.kind.leastTop, ...lines.flatMap((line) => this.values(line).map((value) => value ?? 0)));
    const ticks = valueTicks(top, this.kind.tall ? 4 : 2);
    const y = (/** @type {number} */ value) => bottom - ((bottom - margin.top) * value) / ticks[ticks.length - 1];
    const grid = ticks.map((value) => [
      h("line", { x1: margin.left, x2: right, y1: y(value), y2: y(value) }),
      h("text", { x: margin.left - 5, y: y(value) + 4, "text-anchor": "end" }, value.toLocaleString("en", { notation: value >= 1e5 ? "compact" : "standard" })),
    ]);
    const times = timeTicks(this.stretch(), this.width()).map(({ at, text }) => [
      h("line", { x1: this.x(at), x2: this.x(at), y1: bottom, y2: bottom + 4 }),
      this.x(at) < right - 20 && h("text", { x: this.x(at), y: bottom + 16, "text-anchor": "middle" }, text),
    ]);
    const layers = [
      this.incidents.map((incident) => this.band(stretchOfIncident(incident), "incident")),
      [this.band(this.selection, "selection"), this.band(this.pending(), "selection")],
      [grid, times, this.kind.tall && this.incidentLabels()],
      lines.map((line) => this.path(line, y)),
      lines.length === 0 && h("text", { x: (margin.left + right) / 2, y: (margin.top + bottom) / 2 - 6, "text-anchor": "middle" }, "Nothing was measured"),
    ];
    const groups = layers.map((layer) => h("g", {}, layer));
    update(this.plot, h("svg", { "aria-hidden": "true" }, groups));
    const keys = lines.map((line) => h("span", {}, h("svg", { class: `line ${line.look}`, "aria-hidden": "true" }, h("path", { d: "M1 5h18" })), line.name));
    update(this.legend, keys);
  }
}
