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
  const { values, where } = saved.views[0].overview;
  const named = [...parameters].filter(([name]) => Object.hasOwn(values, name));
  const conditions = parameters.getAll("where").map((condition) => condition.split(/=(.*)/s, 2));
  return { ...Object.fromEntries([...named, ...conditions]), ...where };
}

/** @param {URLSearchParams} parameters @returns {Stretch} */
function windowOf(parameters) {
  return { from: Date.parse(parameters.get("since") ?? "") || -Infinity, to: Date.parse(parameters.get("until") ?? "") || Infinity };
}

/** The requests that started in the window, or that were open in it. @param {Saved} saved @param {URLSearchParams} parameters */
function selected(saved, parameters, whileOpen = false) {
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
        start + (whileOpen ? (r.duration_ms ?? 0) : 0) >= from &&
        where.every(([name, value]) => (values[name] ?? "") === value || (name === "model" && mayBeAnyModel)) &&
        (!outcome || outcome === (r.outcome ?? "running") || (outcome === "failed" && failed(r.outcome)))
      );
    });
}

/** @param {RequestRecord} r @param {string} id */
function hasId(r, id) {
  const plain = id.match(/^[0-9a-f]{2}-([0-9a-f]{32})-/)?.[1] ?? id;
  const prefix = plain.replace(/[….]+$/, "");
  const timingIds = [r.id, ...(r.hops ?? []).map((hop) => hop.id)];
  const ids = [...timingIds, r.request_id, r.trace_id, r.response_id, r.upstream_id];
  return ids.includes(plain) || (prefix.length >= 4 && timingIds.some((own) => own.startsWith(prefix)));
}

/** What was worked out ahead for a selection, if anything. @param {Saved} saved @param {URLSearchParams} parameters */
function viewOf(saved, parameters) {
  /** @param {URLSearchParams} p */
  const key = (p) => JSON.stringify([Object.entries(whereOf(saved, p)).sort(), p.get("outcome"), windowOf(p)]);
  return saved.views.find((view) => key(new URLSearchParams(Object.entries(view.parameters).map(([name, [value]]) => [name, value]))) === key(parameters));
}

/** A stretch that was not worked out ahead has only its part of the charts. @param {Saved} saved @param {URLSearchParams} parameters @returns {Overview} */
function overview(saved, parameters) {
  const [whole, { from, to }] = [saved.views[0].overview, windowOf(parameters)];
  const always = new URLSearchParams([...parameters].filter(([name]) => name !== "since" && name !== "until"));
  const { slot_ms, slots } = viewOf(saved, always)?.overview.charts ?? { ...whole.charts, slots: [] };
  return (
    viewOf(saved, parameters)?.overview ?? {
      since: parameters.get("since") ?? whole.since,
      until: parameters.get("until") ?? whole.until,
      where: whereOf(saved, parameters),
      values: whole.values,
      charts: { slot_ms, slots: slots.filter((slot) => Date.parse(slot.time) + slot_ms > from && Date.parse(slot.time) < to) },
      delays: [],
    }
  );
}

/** @param {Saved} saved @param {URLSearchParams} parameters @returns {Timeline} */
function timeline(saved, parameters) {
  const [ids, { from, to }] = [new Set(selected(saved, parameters, true).map((r) => r.id)), windowOf(parameters)];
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
  now: (saved) => saved.now,
  costs: (saved, parameters) =>
    viewOf(saved, parameters) === saved.views[0] ? saved.costs : { advice: [], lacking: "a saved report has them only for all its requests" },
  overview,
  timeline,
  list,
  explain,
};
