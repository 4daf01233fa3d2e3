// One request's page.

import { faint, fill, h, heading, joined, section, table } from "./dom.js";
import { duration, iso, millis, number, pace, printable, sender, shortId } from "./format.js";
import { promptText } from "./list.js";
import { splitTables } from "./parts.js";
import { failed, figures, meaning, outcomes, outcomeText, term } from "./terms.js";
import { noteNotHeld, requestLink } from "./url.js";

/** Its wait for a first token, with as much again around it. @param {RequestRecord} r @returns {Stretch} */
export function stretchOfRequest(r) {
  const [start, wait] = [Date.parse(r.time), Math.max(r.ttft_ms ?? r.duration_ms ?? 0, 150)];
  return { from: start - 0.6 * wait, to: start + 1.4 * wait };
}

/** Makes a link of each request that a sentence names. @param {string} text @param {Other[]} others */
function linked(text, others) {
  return text.split(/([0-9a-f]{8}…)/).map((piece) => {
    const named = others.find((other) => other.found && other.id && shortId(other.id) === piece);
    return named ? requestLink(named.id) : piece;
  });
}

/** A request that had no reply, or an error for one, may have asked for a stream. @param {{stream: boolean, outcome?: string}} r */
export function streaming(r) {
  return r.stream ? "streaming" : r.outcome === "ok" ? "not streaming" : "";
}

/** @param {RequestRecord} r */
function facts(r) {
  const output = r.tokens?.output === undefined ? "" : `, ${number(r.tokens.output)} output`;
  const cached = r.tokens?.cached === undefined ? "" : ` (${number(r.tokens.cached)} cached)`;
  const hop = (/** @type {string} */ role) => r.hops?.find((o) => o.role === role);
  const hopText = (/** @type {Hop | undefined} */ o) => o && printable(`${o.instance ?? ""}, as ${o.id}`);
  /** @type {[Child, Child][]} */
  const all = [
    ["Start", `${iso(r.time).replace("T", " ").replace("Z", "")} UTC`],
    ["Outcome", [h("b", { class: failed(r.outcome) && "bad" }, outcomeText(r)), `. ${meaning(outcomes, r.outcome ?? "running")}`]],
    ["Sender", r.labels && sender(r.labels)],
    ["Model", printable(r.model ?? "")],
    ["Endpoint", [printable(r.endpoint), streaming(r)].filter(Boolean).join(", ")],
    ["Tokens", r.tokens && `${promptText(r.tokens)} prompt${cached}${output}`],
    [term(figures, "ttft"), r.ttft_ms !== undefined && millis(r.ttft_ms)],
    [term(figures, "tpot"), r.tpot_ms !== undefined && pace(r.tpot_ms, r.tokens?.source === "chunks")],
    ["Lasted", duration(r.duration_ms)],
    ["Timing id", printable(r.id)],
    ["Request id", printable(r.request_id ?? "")],
    ["Trace id", printable(r.trace_id ?? "")],
    ["Response id", printable(r.response_id ?? "")],
    ["Next proxy's id", printable(r.upstream_id ?? "")],
    [r.tool ? "File" : "Proxy", printable(r.instance ?? "")],
    ["Front", hopText(hop("front"))],
    ["Prefill pod", hopText(hop("prefill"))],
  ];
  const known = all.map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]);
  return h("dl", {}, known);
}

/** @param {string} title @param {Other[]} others @param {string} rest what is not among them */
function othersSection(title, others, rest) {
  const rows = others.map((o) => [
    o.found && o.id ? requestLink(o.id) : `${shortId(o.id)} (not ${o.id ? "held" : "in this report"})`,
    o.found ? sender(o.labels) : "–",
    promptText(o.estimated ? { prompt_estimate: o.prompt_tokens } : { prompt: o.prompt_tokens }),
    millis(o.ms),
  ]);
  return section(title, rows.length > 0 ? [table(["Request", "Sender", "Prompt", "Waited"], rows, "cards"), rest && faint(rest)] : faint("None."));
}

/** @param {Explanation} e */
export function showRequest(e) {
  noteNotHeld(e.not_held);
  const r = e.request;
  const story = h(
    "section",
    { class: "story" },
    heading(`Request ${shortId(r.id)}`),
    e.paragraphs.map((text) => h("p", {}, linked(text, [...e.waited_for, ...(e.stalled_for ?? [])]))),
    e.also_matching?.length ? faint("Earlier requests have that id too: ", joined(e.also_matching.map(requestLink), ", ")) : null,
    e.warnings.map((warning) => faint(`Note: ${printable(warning)}.`)),
  );
  const unplaced = e.step_clock_reason && r.phases_ms?.step_wait === undefined && faint(`Its wait for the running step is not given: ${e.step_clock_reason}.`);
  const split = r.ttft_ms === undefined ? faint("It has no TTFT.") : splitTables({ causes: r.causes_ms, phases: r.phases_ms }, {}, unplaced);
  const unnamed = e.waited_for.reduce((ms, other) => ms - other.ms, r.causes_ms?.other_prompts ?? 0);
  const unlisted = e.victims - (e.delayed?.length ?? 0);
  fill("request", h("div", { class: "pair" }, story, h("section", { "aria-label": "Its record" }, facts(r))));
  fill(
    "others",
    section([term(figures, "causes"), " of its TTFT"], split),
    h(
      "div",
      {},
      othersSection("It waited for these prompts", e.waited_for, unnamed >= 1 ? `It waited ${millis(unnamed)} more for others, each of them shorter.` : ""),
      othersSection("These waited longest for its prompt", e.delayed ?? [], unlisted > 0 ? `${number(unlisted)} more waited less.` : ""),
    ),
  );
}
