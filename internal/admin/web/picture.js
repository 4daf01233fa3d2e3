// Draws a scene on the timeline's canvas, and says what is at a point of it.

import { timeTicks } from "./axes.js";
import { duration, shortId } from "./format.js";
import { endOf, inView, mostLanes, stepAfter } from "./scene.js";
import { failed } from "./terms.js";

const axisHeight = 20;
/** As many as page.css has. */
const [colours, hatchings] = [12, 4];
/** Steps that are narrower than this many pixels are drawn together. */
const narrowest = 2;

/** A sender has a hatching too, so that colour is not needed to tell it apart. The first 48 all differ. @param {number} look */
export function lookOf(look) {
  return { colour: `look-${look % colours}`, hatching: (look + Math.floor(look / colours)) % hatchings };
}

/** @param {string} colour @param {string} paper @param {number} hatching */
function hatched(colour, paper, hatching) {
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (new OffscreenCanvas(6, 6).getContext("2d"));
  pen.fillStyle = colour;
  pen.fillRect(0, 0, 6, 6);
  pen.strokeStyle = paper;
  pen.globalAlpha = 0.55;
  pen.stroke(new Path2D(["", "M0 6L6 0", "M0 3h6", "M0 0l6 6"][hatching]));
  return pen.createPattern(pen.canvas, "repeat") ?? colour;
}

export class Picture {
  /** @param {HTMLCanvasElement} canvas @param {Scene} scene @param {Stretch} view */
  constructor(canvas, scene, view) {
    this.scene = scene;
    this.view = view;
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    this.strip = Math.min(72, 144 / Math.max(1, scene.engines.length));
    this.lanesTop = axisHeight + this.strip * Math.max(1, scene.engines.length) + 8;
    this.lane = (this.height - this.lanesTop) / ([16, 24, 32].find((lanes) => scene.lanes <= lanes) ?? mostLanes);
    this.pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    this.style = getComputedStyle(canvas);
    /** @type {(CanvasPattern | string)[]} */
    this.fills = [];
  }

  /** @param {string} name */
  colour(name) {
    return this.style.getPropertyValue(`--${name}`);
  }

  /** @param {number} sender */
  fill(sender) {
    const look = this.scene.senders[sender]?.look ?? -1;
    if (look < 0) return this.colour("faint");
    this.fills[look] ??= hatched(this.colour(lookOf(look).colour), this.colour("card"), lookOf(look).hatching);
    return this.fills[look];
  }

  /** It stays near the canvas, however far the time is. @param {number} at */
  x(at) {
    return Math.min(Math.max((this.width * (at - this.view.from)) / (this.view.to - this.view.from), -20), this.width + 20);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.view.from + (x / this.width) * (this.view.to - this.view.from);
  }

  /** @param {Scene["lives"][0]} life */
  y(life) {
    return this.lanesTop + life.lane * this.lane;
  }

  /** @param {number} x @param {number} y */
  stepAt(x, y) {
    const steps = this.scene.engines[Math.floor((y - axisHeight) / this.strip)]?.steps ?? [];
    const step = steps[stepAfter(steps, this.timeAt(x))];
    return step?.from <= this.timeAt(x) ? step : undefined;
  }

  /** The prompt whose part of a step's bar is at a point. @param {number} x @param {number} y */
  promptAt(x, y) {
    const step = this.stepAt(x, y);
    const height = this.strip - 3;
    let below = step ? ((height - ((y - axisHeight) % this.strip)) / height) * (step.to - step.from) : 0;
    return step?.prompts.find(({ ms }) => {
      below -= ms;
      return below <= 0;
    });
  }

  /** @param {number} x @param {number} y */
  lifeAt(x, y) {
    const lane = Math.floor((y - this.lanesTop) / this.lane);
    return this.scene.lives.find((life) => life.lane === lane && this.x(life.start) - 2 <= x && x <= this.x(endOf(life)) + 2);
  }

  /** @param {string[]} marked the ids of the requests to outline @param {Step} [markedStep] */
  draw(marked, markedStep) {
    const { pen, width, height } = this;
    const [across, down] = [Math.round(width * devicePixelRatio), Math.round(height * devicePixelRatio)];
    if (pen.canvas.width !== across || pen.canvas.height !== down) Object.assign(pen.canvas, { width: across, height: down });
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    pen.font = `11px ${this.style.fontFamily}`;
    pen.textBaseline = "middle";
    for (const { at, text } of timeTicks(this.view, width)) {
      pen.fillStyle = this.colour("rule");
      pen.fillRect(Math.round(this.x(at)), 2, 1, height);
      pen.fillStyle = this.colour("faint");
      pen.fillText(text, this.x(at) + 4, 9);
    }
    this.scene.engines.forEach(({ name, steps }, i) => {
      this.drawSteps(steps, axisHeight + i * this.strip, markedStep);
      if (this.scene.engines.length > 1) this.label(name, 2, axisHeight + i * this.strip + 8);
    });
    if (this.scene.engines.length === 0) this.label("No steps were seen, or are still held, in this stretch.", 4, axisHeight + this.strip / 2);
    const lives = this.scene.lives.filter((life) => inView(life, this.view));
    for (const life of lives) this.drawLife(life);
    for (const life of lives) if (marked.includes(life.id)) this.mark(life, life.id === marked[0]);
  }

  /** @param {string} text @param {number} x @param {number} y */
  label(text, x, y) {
    this.pen.fillStyle = this.colour("card");
    this.pen.fillRect(x, y - 6, this.pen.measureText(text).width + 4, 12);
    this.pen.fillStyle = this.colour("text");
    this.pen.fillText(text, x + 2, y + 0.5);
  }

  /** @param {Step[]} steps @param {number} top @param {Step} [marked] */
  drawSteps(steps, top, marked) {
    const pixel = (this.view.to - this.view.from) / this.width;
    for (let i = stepAfter(steps, this.view.from); steps[i]?.from < this.view.to; ) {
      const first = i++;
      while (steps[i]?.to - steps[first].from < narrowest * pixel) i++;
      const together = steps.slice(first, i);
      this.drawColumn(together, top, this.strip - 3);
      if (marked && together.includes(marked)) this.outline(this.x(marked.from), top, this.x(marked.to), this.strip - 3, 2);
    }
  }

  /** Each sender's share of the steps' time rises from the bottom. @param {Step[]} steps @param {number} top @param {number} height */
  drawColumn(steps, top, height) {
    const { pen } = this;
    const [from, to] = [steps[0].from, steps[steps.length - 1].to];
    const [left, right] = [Math.round(this.x(from)), Math.round(this.x(to))];
    const width = Math.max(1, right - left - (right - left > 3 ? 1 : 0));
    pen.fillStyle = this.colour("plain");
    pen.globalAlpha = steps.every((step) => step.kind === "-" || step.kind === "u") ? 0.4 : 1;
    pen.fillRect(left, top, width, height);
    pen.globalAlpha = 1;
    let y = top + height;
    for (const prompt of steps.flatMap((step) => step.prompts)) {
      const part = Math.min(y - top, (height * prompt.ms) / (to - from));
      y -= part;
      pen.fillStyle = this.fill(prompt.sender);
      pen.fillRect(left, y, width, part > 3 ? part - 0.5 : part);
      if (width > 66 && part > 14) this.label(shortId(prompt.id), Math.max(left, 0) + 3, y + part / 2);
    }
    const unexplained = steps.reduce((total, step) => total + step.unexplained, 0);
    pen.fillStyle = this.colour("text");
    pen.fillRect(left, top, width, unexplained > (to - from) / 4 && unexplained > 10 ? 4 : 0);
    if (width > 56 && steps.length === 1 && y > top + 16) this.label(duration(to - from), Math.max(left, 0) + 3, top + 11);
  }

  /** @param {Scene["lives"][0]} life */
  drawLife(life) {
    const { pen } = this;
    const [top, height] = [this.y(life), this.lane - 2];
    const [start, end] = [this.x(life.start), this.x(endOf(life))];
    const token = life.stream ? this.x(life.start + (life.ttft_ms ?? life.duration_ms)) : start;
    pen.fillStyle = this.fill(life.sender);
    pen.globalAlpha = 0.4;
    pen.fillRect(start, top, Math.max(1, token - start), height);
    pen.globalAlpha = 1;
    const dash = life.stream ? end - token : 4;
    for (let x = token; x < end; x += 2 * dash) pen.fillRect(x, top + height / 2 - 0.75, Math.min(dash, end - x), 1.5);
    for (const { from, to } of life.work) pen.fillRect(this.x(from), top, Math.max(1, this.x(to) - this.x(from)), height);
    pen.fillStyle = this.colour("bad");
    if (failed(life.outcome)) pen.fillText("×", end - 3, top + height / 2);
  }

  /** @param {Scene["lives"][0]} life @param {boolean} chief */
  mark(life, chief) {
    const [left, right] = [this.x(life.start), this.x(life.start + (life.ttft_ms ?? life.duration_ms))];
    this.outline(left, this.y(life), right, this.lane - 2, chief ? 2 : 1);
    const named = `${shortId(life.id)} ${this.scene.senders[life.sender]?.name ?? ""}`;
    const text = this.pen.measureText(named).width < this.width / 2 ? named : shortId(life.id);
    this.label(text, Math.max(0, Math.min(right + 4, this.width - this.pen.measureText(text).width - 6)), this.y(life) + this.lane / 2 - 1);
  }

  /** @param {number} left @param {number} top @param {number} right @param {number} height @param {number} thickness */
  outline(left, top, right, height, thickness) {
    this.pen.strokeStyle = this.colour("text");
    this.pen.lineWidth = thickness;
    this.pen.strokeRect(left, top, Math.max(2, right - left), height);
  }
}
