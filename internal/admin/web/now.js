// The top of the page: the TTFT now, what takes most of it, and what is wrong.

import { faint, h, heading, refresh, scroller, section } from "./dom.js";
import { counted, duration, millis, number, percent, printable } from "./format.js";
import { largest, partsBar } from "./parts.js";
import { causes, figures, meaning, phases, problems, term, title } from "./terms.js";

/** @type {Record<string, string>} */
const engineStates = {
  up: "The engine's metrics are being read.",
  unasked: "The engine's metrics are read only when the proxy is scraped, and have not been lately.",
  balancer: "This proxy is before a balancer, and sees no engine. For the causes, open its records together with those of the replicas' proxies.",
};

/** @param {Status} status */
function ttftCard({ live, window_ms, ttft_ms, running, requests, waiting }) {
  const open = waiting.count + waiting.unanswered;
  const longest = waiting.longest_ms === undefined ? "" : `, the longest for ${duration(waiting.longest_ms)}`;
  return section(
    [term(figures, "ttft"), live ? ` in the last ${duration(window_ms)}` : ` in ${duration(window_ms)} of records`],
    h("p", {}, h("b", { class: "large" }, ttft_ms ? millis(ttft_ms.p50) : "No first token"), ttft_ms && [" ", term(figures, "p50")]),
    h("p", {}, ttft_ms && [term(figures, "p99"), ` ${millis(ttft_ms.p99)}, of ${counted(ttft_ms.count, "stream")}`]),
    faint(live ? `${number(running)} running; ${number(open)} waiting for output${longest}` : counted(requests + running, "request")),
  );
}

/** @param {Status} status */
function causeCard(status) {
  const [terms, parts] = status.causes ? [causes, status.causes.causes_ms] : [phases, status.phases_ms ?? {}];
  const most = largest(parts);
  const name = "What takes most of it";
  if (!most) return section(name, faint("That shows once a stream has had a token."));
  const words = most.code === "own_prompt" ? "Their own prompts" : title(terms, most.code);
  return section(name, h("p", {}, h("b", { class: "large" }, words), ` ${percent(most.share)}`), partsBar(terms, parts), faint(meaning(terms, most.code)));
}

/** @param {Status} status */
function origin({ engine, files, followed }) {
  if (!files) return engineStates[engine?.state ?? ""];
  const answering = followed?.filter((source) => !source.error).length;
  return `From ${printable(files.join(", "))}${followed ? `. Answering: ${number(answering)} of ${number(followed.length)}.` : ""}`;
}

/** @param {Status} status */
function healthCard(status) {
  const { problems: found, requests, running } = status;
  const [severe, idle] = [found.some((p) => p.severe), requests + running === 0];
  const calm = idle ? "No request lately" : "✓ Nothing stands out";
  const verdict = severe ? "✗ Something is wrong" : found.length > 0 ? "! Worth a look" : calm;
  const items = found.map((p) => h("li", {}, h("b", {}, term(problems, p.cause)), ` ${printable(p.text)} `, p.command && ["Run ", h("code", {}, p.command)]));
  return h(
    "section",
    { id: "health", class: severe ? "severe" : found.length > 0 ? "notable" : "calm" },
    heading(h("span", { role: "status" }, verdict)),
    scroller("What is wrong", h("ul", {}, items), faint(origin(status))),
  );
}

/** @param {Status} status @param {boolean} asked */
export function showNow(status, asked) {
  const worst = status.problems.find((p) => p.severe);
  document.title = worst ? `✗ ${title(problems, worst.cause)} · ttftproxy` : "ttftproxy";
  refresh("now", asked, !status.unknown && [healthCard(status), ttftCard(status), causeCard(status)]);
}

/** @param {NonNullable<Status["first_run"]>} firstRun @param {boolean} asked */
export function showFirstRun({ base_url, curl }, asked) {
  const [opening, ending] = curl ? ["Point", ", or send one now:"] : ["Once the engine answers, point", "."];
  const advice = h("p", {}, opening, " a client's ", h("code", {}, "base_url"), " at ", h("code", {}, base_url), ending);
  refresh("first-run", asked, heading("No request has come yet"), advice, curl && h("pre", {}, curl));
}
