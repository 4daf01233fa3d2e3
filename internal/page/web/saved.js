// Answers the routes from the data in a saved report, as the proxy would. A text in place of an answer says why there is none.

import { failed } from "./terms.js";

/** A stream's TTFT, or how long it went without a token. @param {RequestRecord} r */
export function waited(r) {
  return r.ttft_ms ?? (r.stream && r.outcome !== "ok" && !r.unmeasured ? r.duration_ms : undefined);
}

/** @type {Record<string, (r: RequestRecord) => number | undefined>} */
const sortKeys = {
  time: (r) => Date.parse(r.time),
  ttft: waited,
  tpot: (r) => r.tpot_ms,
  duration: (r) => r.duration_ms,
  delayed: (r) => r.delayed_others_ms,
  prompt: (r) => r.tokens?.prompt ?? r.tokens?.prompt_estimate,
};

/** @param {Saved} saved @param {URLSearchParams} parameters @returns {Labels} */
function whereOf(saved, parameters) {
  const named = [...parameters].filter(([name]) => Object.hasOwn(saved.whole.values, name));
  const conditions = parameters.getAll("where").map((condition) => condition.split(/=(.*)/s, 2));
  return Object.fromEntries([...named, ...conditions]);
}

/** @param {URLSearchParams} parameters @returns {Stretch} */
function windowOf(parameters) {
  return { from: Date.parse(parameters.get("since") ?? "") || -Infinity, to: Date.parse(parameters.get("until") ?? "") || Infinity };
}

/** @param {Saved} saved @param {URLSearchParams} parameters */
function selected(saved, parameters) {
  const [where, outcome, { from, to }] = [Object.entries(whereOf(saved, parameters)), parameters.get("outcome"), windowOf(parameters)];
  return saved.explanations
    .map((e) => e.request)
    .filter((r) => {
      const start = Date.parse(r.time);
      /** @type {Record<string, string | undefined>} */
      const values = { ...r.labels, model: r.model, endpoint: r.endpoint, instance: r.instance };
      const mayBeAnyModel = !r.model && r.outcome !== undefined && r.outcome !== "ok";
      return (
        start < to &&
        start + (r.duration_ms ?? 0) >= from &&
        where.every(([name, value]) => (values[name] ?? "") === value || (name === "model" && mayBeAnyModel)) &&
        (!outcome || outcome === (r.outcome ?? "running") || (outcome === "failed" && failed(r.outcome)))
      );
    });
}

/** @param {RequestRecord} r @param {string} id */
function hasId(r, id) {
  const plain = id.match(/^[0-9a-f]{2}-([0-9a-f]{32})-/)?.[1] ?? id;
  const prefix = plain.replace(/[….]+$/, "");
  return [r.id, r.request_id, r.trace_id, r.response_id].includes(plain) || (prefix.length >= 4 && r.id.startsWith(prefix));
}

/** @param {Saved} saved @param {URLSearchParams} parameters @returns {Overview} */
function overview(saved, parameters) {
  /** @param {URLSearchParams} p */
  const key = (p) => JSON.stringify([Object.entries({ ...whereOf(saved, p), ...saved.whole.where }).sort(), p.get("outcome"), windowOf(p)]);
  const wanted = key(parameters);
  if (wanted === key(new URLSearchParams())) return saved.whole;
  const view = saved.views.find((v) => key(new URLSearchParams(Object.entries(v.parameters).map(([name, [value]]) => [name, value]))) === wanted);
  if (view) return view.overview;
  const [since, until] = [parameters.get("since") ?? saved.whole.since, parameters.get("until") ?? saved.whole.until];
  const { slot_ms, slots } = saved.whole.charts;
  const within = slots.filter((slot) => Date.parse(slot.time) + slot_ms > Date.parse(since) && Date.parse(slot.time) < Date.parse(until));
  const where = { ...whereOf(saved, parameters), ...saved.whole.where };
  return { ...saved.whole, since, until, where, charts: { slot_ms, slots: within.length > 0 ? within : slots }, ofWhole: true };
}

/** @param {Saved} saved @param {URLSearchParams} parameters @returns {Timeline} */
function timeline(saved, parameters) {
  const [ids, { from, to }] = [new Set(selected(saved, parameters).map((r) => r.id)), windowOf(parameters)];
  const instance = whereOf(saved, parameters).instance;
  const runs = saved.timeline.runs.filter(
    (run) => run.start < to && run.steps_ms.reduce((end, ms) => end + ms, run.start) >= from && (!instance || run.instance === instance),
  );
  return { ...saved.timeline, runs, lives: saved.timeline.lives.filter((life) => ids.has(life.id)), requests: ids.size };
}

/** @param {Saved} saved @param {URLSearchParams} parameters @returns {RequestList | string} */
function list(saved, parameters) {
  const [sort, sign, id] = [parameters.get("sort") ?? "time", parameters.get("order") === "asc" ? -1 : 1, parameters.get("id")];
  if (!Object.hasOwn(sortKeys, sort)) return `sort must be one of ${Object.keys(sortKeys).join(", ")}`;
  /** @param {RequestRecord} r */
  const rank = (r) => sign * (sortKeys[sort](r) ?? -sign * Number.MAX_SAFE_INTEGER);
  const requests = selected(saved, parameters).filter((r) => !id || hasId(r, id));
  const offset = Math.min(Math.max(0, Number(parameters.get("offset")) || 0), requests.length);
  requests.sort((a, b) => rank(b) - rank(a));
  return { total: requests.length, offset, requests: requests.slice(offset, offset + Number(parameters.get("limit"))) };
}

/** @param {Saved} saved @param {URLSearchParams} parameters @returns {Explanation | string} */
function explain(saved, parameters) {
  const id = parameters.get("id") ?? "";
  const matches = saved.explanations.filter((e) => hasId(e.request, id));
  const [latest, ...earlier] = matches.sort((a, b) => Date.parse(b.request.time) - Date.parse(a.request.time));
  if (latest) return { ...latest, also_matching: earlier.slice(0, 20).map((e) => e.request.id) };
  return `none of the ${saved.explanations.length} requests in this file has "${id}" as its timing, request, trace or response id`;
}

/** @type {{[R in keyof Routes]: (saved: Saved, parameters: URLSearchParams) => Routes[R] | string}} */
export const answerFromFile = {
  now: (saved, parameters) => ({ ...saved.now, unfiltered: parameters.size > 0 }),
  costs: (saved) => saved.costs,
  overview,
  timeline,
  list,
  explain,
};
