// Lays a timeline out: each engine's steps in order, and the requests in lanes.

import { printable, sender } from "./format.js";

export const mostLanes = 40;
export const mostEngines = 8;

/** A request keeps its lane, where that is free. @type {Map<string, number>} */
let lanesBefore = new Map();

/** @param {Run[]} runs */
function enginesOf(runs) {
  const severalProxies = new Set(runs.map((run) => run.instance)).size > 1;
  const byName = Map.groupBy(runs, (run) => `${severalProxies ? `${printable(run.instance ?? "")}, ` : ""}engine ${run.engine + 1}`);
  const names = [...byName.keys()].sort().slice(0, mostEngines);
  return names.map((name) => ({ name, steps: (byName.get(name) ?? []).flatMap(stepsOf).sort((a, b) => a.from - b.from) }));
}

/** @param {Run} run @returns {Step[]} */
function stepsOf(run) {
  let to = run.start;
  /** @type {Step[]} */
  const steps = run.steps_ms.map((ms, i) => {
    to += ms;
    return { from: to - ms, to, kind: run.kinds[i], sequences: run.sequences[i], prompts: [], unexplained: 0 };
  });
  for (const prompt of run.prompts) steps[prompt.step].prompts.push(prompt);
  for (const { step, ms } of run.unexplained ?? []) steps[step].unexplained += ms;
  return steps;
}

/** @param {Life} life */
export function endOf(life) {
  return life.start + life.duration_ms;
}

/** @param {Life} life @param {Stretch} view */
export function inView(life, view) {
  return life.start < view.to && endOf(life) > view.from;
}

/** As many as fit in the lanes: the related ones, then those in view, each by weight. @param {Life[]} lives @param {Stretch} view @param {string[]} related */
function choose(lives, view, related) {
  const rank = (/** @type {Life} */ life) => (related.includes(life.id) ? 2 : Number(inView(life, view)));
  /** @type {Life[][]} */
  const lanes = Array.from({ length: mostLanes }, () => []);
  for (const life of lives.toSorted((a, b) => rank(b) - rank(a) || b.weight_ms - a.weight_ms)) {
    lanes.find((lane) => lane.every((other) => endOf(other) < life.start || endOf(life) < other.start))?.push(life);
  }
  return lanes.flat().sort((a, b) => a.start - b.start);
}

/** @param {Timeline} timeline @param {Stretch} view @param {string[]} related @param {boolean} afresh @returns {Scene} */
export function sceneOf(timeline, view, related, afresh) {
  const engines = enginesOf(timeline.runs);
  const worked = engines.flatMap(({ steps }) => steps.flatMap((step) => step.prompts.map(({ id }) => ({ id, from: step.from, to: step.to }))));
  const work = Map.groupBy(worked, ({ id }) => id);
  /** When each lane is free from. @type {number[]} */
  const ends = Array(mostLanes).fill(-Infinity);
  const lives = choose(timeline.lives, view, related).map((life) => {
    const before = afresh ? undefined : lanesBefore.get(life.id);
    const lane = before !== undefined && ends[before] < life.start ? before : ends.findIndex((end) => end < life.start);
    ends[lane] = endOf(life);
    return { ...life, lane, work: work.get(life.id) ?? [] };
  });
  lanesBefore = new Map(lives.map((life) => [life.id, life.lane]));

  const senders = timeline.senders.map((labels, i) => ({ name: sender(labels), look: timeline.looks[i] }));
  const allEngines = new Set(timeline.runs.map((run) => `${run.instance} ${run.engine}`)).size;
  return { engines, allEngines, lives, lanes: Math.max(0, ...lanesBefore.values()) + 1, senders, requests: timeline.requests };
}

/** The place of the first step that ends after a time. @param {Step[]} steps @param {number} at */
export function stepAfter(steps, at) {
  let [low, high] = [0, steps.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (steps[middle].to > at) high = middle;
    else low = middle + 1;
  }
  return low;
}
