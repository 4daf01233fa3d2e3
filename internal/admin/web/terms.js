// The words for each code in a reply, and what they mean.

import { byId, fill, h } from "./dom.js";
import { printable } from "./format.js";

/** @typedef {Record<string, [title: string, meaning: string]>} Terms */

/** @type {Terms} */
export const figures = {
  ttft: ["TTFT", "Time to first token: from a request's first byte to its first token being handed to the client."],
  itl: ["ITL", "Inter-token latency: the time between two pieces of one stream."],
  tpot: [
    "TPOT",
    "Time per output token: a request's time from its first token to its last, over the tokens between. Without usage, chunks are counted, each of which may hold several.",
  ],
  p50: ["median", "Half of the values are below this."],
  p99: ["p99", "99 values in 100 are below this."],
  kv: ["KV cache", "The engine's memory for the tokens of running requests. When it is full, new requests wait."],
  cache: ["Prefix cache", "The starts of earlier prompts, which the engine need not compute again. Only a start that is exactly the same counts."],
  incident: ["Incidents", "Stretches of 2 s or more in which many streams waited three times as long as usual."],
  finding: ["Findings", "The causes that took a real part of the requests' time, the largest first."],
  causes: ["Causes", "Why the time passed, inferred from the engine's steps. They add up to TTFT."],
  phases: ["Phases", "Where the request was meanwhile, in order. They add up to TTFT."],
  delayed: ["Delayed others", "How long other streams waited while the engine worked on these prompts, summed over them."],
  suffered: ["Was delayed", "How long these streams waited while the engine worked on other prompts, in all."],
  decode: ["Plain step", "A step gives each running request a token. A plain one works on no prompt."],
  prefill: ["Prefill", "The engine's work on a prompt, which makes the steps that hold it longer."],
  odd: ["odd", "Far worse than the other replicas in TTFT, TPOT, failures or hit rate, and so for more of the time than chance would give."],
  load: ["Load", "How many times as fast the same requests are sent."],
};

/** The parts of TTFT are named by the proxy, as they are in the terminal. @param {string} kind @returns {Terms} */
function parts(kind) {
  /** @type {{name: string, title: string, meaning: string}[]} */
  const terms = JSON.parse(byId("terms").textContent ?? "")[kind];
  return Object.fromEntries(terms.map((term) => [term.name, [term.title, term.meaning]]));
}

export const causes = parts("causes");
export const phases = parts("phases");

/** What became of a prompt's tokens. @type {Terms} */
export const fates = {
  cached: ["Cached", "The engine had them, and did not compute them."],
  new: ["New", "They had never been sent."],
  changed: ["Changed", "They had been sent before, but something before them differs."],
  evicted: ["Evicted", "They had been sent just so, and the cache had dropped them for room."],
  elsewhere: ["Elsewhere", "They were in another replica's cache."],
  unexplained: ["Unexplained", "They should have been cached, and missed for a reason that the proxy cannot see."],
};

/** @type {Terms} */
export const outcomes = {
  running: ["Running", "It has not ended."],
  ok: ["Succeeded", "The whole reply came."],
  failed: ["Any failure", "Every ending that is known to be neither a success nor a client that left."],
  http_error: ["Error status", "The engine answered with a status of 400 or more."],
  stream_error: ["Error in the reply", "The status was good, but the reply said that it failed, or had no output."],
  truncated: ["Broke off", "The engine's reply stopped before its end."],
  client_gone: ["Client left", "The client closed the connection first."],
  unreachable: ["Engine unreachable", "No reply could be had from the engine."],
  timeout: ["Timed out", "The engine or the client was silent for too long."],
  refused: ["Refused", "The proxy turned the request down."],
  unread: ["Not read", "The stream passed whole, but the proxy could not read how it ended."],
  shutdown: ["Cut by shutdown", "The proxy stopped before the request ended."],
};

/** @type {Terms} */
export const problems = {
  prefill_stalls: ["Waiting for others' prompts", "Prompts make the engine's steps long, and every request that comes meanwhile waits."],
  long_prompts: ["Long prompts", "Requests spend long on their own prompts."],
  cold_prefix_cache: ["Cold prefix cache", "Early requests computed the starts of prompts that later ones found cached."],
  cold_start: ["Cold start", "The first requests after the engine started were slow."],
  queueing: ["Queueing", "The engine had no room for more requests."],
  kv_pressure: ["Full KV cache", "The engine's memory for running requests was full."],
  slow_decode: ["Slow tokens", "Each step took longer than the target for a token."],
  api_server: ["Busy API server", "Requests waited in the engine's HTTP server before the engine had them."],
  withheld_output: ["Output held back", "A parser or hidden reasoning kept the first tokens from the stream."],
  slow_clients: ["Slow clients", "Clients were slow to send or to read."],
  proxy_overload: ["Overloaded proxy", "This proxy was short of CPU."],
  errors: ["Failures", "Requests ended without a whole reply."],
  adapter_load: ["Adapter loading", "The engine stood still to load a LoRA adapter."],
  low_throughput: ["Underperforming engine", "By its own figures too, steps took longer than they usually do."],
  stuck: ["Stuck", "Requests have had no token for far longer than is usual."],
  prefix_changed: ["Changed prefix", "Prompts repeat earlier text after a change, so the prefix cache cannot serve it."],
  cache_evicted: ["Evicted from the cache", "Prompts came again after the prefix cache had dropped them for room."],
  structured_output: ["Schemas", "Requests waited for their schema or grammar to be compiled."],
  kv_transfer: ["KV transfer", "Requests waited for their prompts' KV blocks from another engine."],
  heavy_requests: ["Heavy requests", "Steps were slow just while some requests were in them."],
  buffering: ["Buffering", "Something on the way from the engine held replies back."],
  wrong_replica: ["Wrong replica", "Prompts went to one replica while their start was in another's cache."],
  router: ["Balancer", "Requests spent long between the proxy before the balancer and the replica's."],
  unexplained: ["Unexplained", "Time was lost, and the evidence bears out no cause."],
  engine_down: ["Engine down", "The proxy gets no answer from the engine."],
  no_metrics: ["No engine metrics", "Without them the engine's own figures and the causes of TTFT are missing."],
  source_down: ["Source down", "A proxy that this page follows gives no records, so its latest requests are missing."],
  odd_replica: ["Odd replica", "One replica is far worse than the others, beyond chance."],
  slow_now: ["Slow just now", "Streams are waiting far longer than is usual. Causes are worked out a few seconds later."],
  silence: ["No tokens", "Requests are waiting, and none has had a token lately."],
};

/** A code from a later release is shown as words too. @param {Terms} terms @param {string} code */
export function title(terms, code) {
  return Object.hasOwn(terms, code) ? terms[code][0] : printable(code.replaceAll("_", " "));
}

/** @param {Terms} terms @param {string} code */
export function meaning(terms, code) {
  return Object.hasOwn(terms, code) ? terms[code][1] : "";
}

/** A term that explains itself on hover or touch. Tab passes it by, since the glossary has it too. @param {Terms} terms @param {string} code */
export function term(terms, code) {
  return h("button", { type: "button", class: "term", tabindex: -1, "data-tip": meaning(terms, code) }, title(terms, code));
}

/** How a request ended, with its status if that was an error. @param {{outcome?: string, status?: number}} request */
export function outcomeText({ outcome = "running", status = 0 }) {
  return title(outcomes, outcome) + (status >= 400 ? ` (${status})` : "");
}

/** @param {string | undefined} outcome */
export function failed(outcome) {
  return outcome !== undefined && !["ok", "client_gone", "unread"].includes(outcome);
}

export function showGlossary() {
  const entries = [figures, fates, problems].flatMap(Object.values).map(([name, text]) => [h("dt", {}, name), h("dd", {}, text)]);
  fill("glossary", h("summary", {}, "What the terms mean"), h("dl", {}, entries));
}
