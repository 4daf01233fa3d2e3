// The top of the page: whether anything is wrong, who is doing it and what to change. No filter hides any of that.

import { byId, faint, fill, h, heading, section } from "./dom.js";
import { partiesText } from "./findings.js";
import { folded } from "./folding.js";
import { counted, duration, millis, number, percent, printable } from "./format.js";
import { largest, partsBar, splitOf } from "./parts.js";
import { keepingPlace } from "./stillness.js";
import { figures, meaning, problems, term, title } from "./terms.js";
import { filtering, href } from "./url.js";

/** @type {Record<string, string>} */
const engineStates = {
  up: "The engine's metrics are being read.",
  unasked: "The engine's metrics are read only when the proxy is scraped, and have not been lately.",
  balancer: "This proxy is before a balancer, and sees no engine. For the causes, open its records together with those of the replicas' proxies.",
};

/** @param {Status} status */
function ttftCard(status) {
  const { live, ttft_ms, running, requests, waiting } = status;
  const open = waiting.count + waiting.unanswered;
  const longest = waiting.longest_ms === undefined ? "" : `, the longest for ${duration(waiting.longest_ms)}`;
  return section(
    term(figures, "ttft"),
    h("p", {}, h("b", { class: "large" }, ttft_ms ? millis(ttft_ms.p50) : "No first token"), ttft_ms && [" ", term(figures, "p50")]),
    ttft_ms && h("p", {}, term(figures, "p99"), ` ${millis(ttft_ms.p99)}, of ${counted(ttft_ms.count, "stream")}`),
    meanSplit(status),
    faint(live ? `${number(running)} running; ${number(open)} waiting for output${longest}` : counted(requests + running, "request")),
  );
}

/** @param {Status} status */
function meanSplit({ ttft_ms, causes, phases_ms }) {
  const { terms, parts } = splitOf(causes?.causes_ms, phases_ms);
  const most = largest(parts);
  if (!most || !ttft_ms) return undefined;
  const words = most.code === "own_prompt" ? "Their own prompts" : title(terms, most.code);
  const share = [h("b", { "data-tip": meaning(terms, most.code) }, words), `: ${percent(most.share)} of the mean, which is ${millis(ttft_ms.mean)}`];
  return [partsBar(terms, parts), h("p", {}, share)];
}

/** @param {Status} status */
function origin({ live, window_ms, scope, engine, files, followed, tool }) {
  const whose = `${scope ? `Of ${printable(scope)}` : "Of all requests"}, ${live ? `in the last ${duration(window_ms)}` : `over ${duration(window_ms)}`}. `;
  if (!files) return whose + (engineStates[engine?.state ?? ""] ?? "");
  const answering = followed && ` Answering: ${number(followed.filter((source) => !source.error).length)} of ${number(followed.length)}.`;
  return `${whose}From ${printable(files.join(", "))}${tool ? `, as ${printable(tool)} measured it` : ""}.${answering ?? ""}`;
}

/** @param {Status} status @param {boolean} fresh @returns {[look: string, verdict: string]} */
function verdictOf({ problems: found, requests, running, untimed }, fresh) {
  if (!fresh) return ["unknown", "? Not known: ttftproxy is not answering"];
  if (found.some((p) => p.severe)) return ["severe", "✗ Something is wrong"];
  if (found.length > 0) return ["notable", "! Worth a look"];
  if (untimed) return ["unknown", "? This file does not show why requests waited"];
  return requests + running === 0 ? ["unknown", "No request lately"] : ["calm", "✓ Nothing stands out"];
}

/** @param {Status["problems"][0]} p @param {boolean} withSenders */
function problemItem(p, withSenders) {
  const replica = p.instance && [h("a", { href: href(filtering("instance", p.instance)) }, printable(p.instance)), ". "];
  const simulate = ["prefill_stalls", "queueing"].includes(p.cause) && h("a", { href: href({ view: "costs", request: null }) }, "Simulate it");
  return h(
    "li",
    {},
    h("p", {}, h("b", {}, term(problems, p.cause)), " ", replica, `${printable(p.text)} `, withSenders && partiesText("Caused", p.caused_by ?? [], "delayed")),
    p.try && h("p", {}, h("b", {}, "Try: "), `${printable(p.try)} `, simulate),
    p.command && h("p", {}, "Run ", h("code", {}, p.command)),
  );
}

/**
 * @param {Status} status
 * @param {boolean} fresh it is the answer to the latest question
 * @param {boolean} held the reader is at something, which must not move
 */
export function showNow(status, fresh, held) {
  const [look, verdict] = verdictOf(status, fresh);
  const worst = status.problems.find((p) => p.severe);
  document.title = !fresh ? "? ttftproxy" : worst ? `✗ ${title(problems, worst.cause)} · ttftproxy` : "ttftproxy";
  const items = status.problems.map((p) => problemItem(p, !status.tool));
  const reading = held && byId("health")?.querySelector("li:hover, a:focus-visible") && byId("health").className === look;
  const health = h(
    "section",
    { id: "health", class: look },
    heading(h("span", { role: "status" }, verdict)),
    folded("problems", 2, h("ul", {}, items)),
    faint(origin(status)),
  );
  if (!reading) keepingPlace(() => fill("now", health, ttftCard(status)));
}

/** @param {NonNullable<Status["first_run"]>} firstRun */
export function showFirstRun({ base_url, curl }) {
  const [opening, ending] = curl ? ["Point", ", or send one now:"] : ["Once the engine answers, point", "."];
  const advice = h("p", {}, opening, " a client's ", h("code", {}, "base_url"), " at ", h("code", {}, base_url), ending);
  fill("first-run", heading("No request has come yet"), advice, curl && h("pre", {}, curl));
}
