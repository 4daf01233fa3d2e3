// The requests, as a list that sorts, filters and pages.

import { faint, fill, h, heading, table } from "./dom.js";
import { dated, duration, millis, number, pace, printable, sender } from "./format.js";
import { largest, partsBar, splitOf } from "./parts.js";
import { waited } from "./saved.js";
import { failed, figures, meaning, outcomes, outcomeText, title } from "./terms.js";
import { href, parameter, pausing, requestLink } from "./url.js";

const pageSize = 25;

/** A selection is there to be looked into, so its slowest requests come first. */
function sortedBy() {
  return parameter("sort") || (parameter("since") ? "ttft" : "time");
}

export function listParameters() {
  return { sort: sortedBy(), order: parameter("order"), offset: parameter("offset"), id: parameter("id"), limit: String(pageSize) };
}

/** @param {string} key @param {string} text @param {string} tip */
function sortable(key, text, tip) {
  const [chosen, ascending] = [key === sortedBy(), parameter("order") === "asc"];
  const link = h("a", { href: href({ sort: key, order: chosen && !ascending ? "asc" : null, offset: null }), "data-tip": tip }, text);
  return h("th", { scope: "col", "aria-sort": chosen && (ascending ? "ascending" : "descending") }, link);
}

/** @param {RequestRecord["tokens"]} tokens */
export function promptText(tokens) {
  return tokens?.prompt === undefined && tokens?.prompt_estimate !== undefined ? `about ${number(tokens.prompt_estimate)}` : number(tokens?.prompt);
}

/** @param {RequestRecord} r @param {number} longest the TTFT that fills a bar @param {boolean} inFleet */
function row(r, longest, inFleet) {
  const { terms, parts } = splitOf(r.causes_ms, r.phases_ms);
  const most = largest(parts);
  const noToken = waited(r) === undefined ? "–" : `none in ${duration(waited(r))}`;
  return [
    requestLink(r.id),
    dated(r.time),
    h("span", { class: "name" }, r.labels && h("span", {}, sender(r.labels)), h("small", {}, printable(r.model ?? ""))),
    ...(inFleet ? [h("span", { class: "name" }, printable(r.instance ?? ""))] : []),
    h("span", { class: failed(r.outcome) && "bad", title: meaning(outcomes, r.outcome ?? "running") }, outcomeText(r)),
    promptText(r.tokens),
    r.ttft_ms === undefined ? noToken : millis(r.ttft_ms),
    most ? h("span", { class: "mostly", title: meaning(terms, most.code) }, title(terms, most.code), partsBar(terms, parts, longest)) : "–",
    pace(r.tpot_ms, r.tokens?.source === "chunks"),
    duration(r.duration_ms),
    duration(r.delayed_others_ms),
  ];
}

/** @param {RequestList} list */
function pager({ total, offset, requests }) {
  /** @param {string} text @param {number} to @param {boolean} possible */
  const link = (text, to, possible) => h("a", { href: href(possible ? { ...pausing(), offset: String(to) } : {}), "aria-disabled": !possible && "true" }, text);
  return h(
    "nav",
    { class: "buttons", "aria-label": "Pages of requests" },
    link("Previous", Math.max(0, offset - pageSize), offset > 0),
    link("Next", offset + pageSize, offset + pageSize < total),
    h("span", {}, requests.length > 0 ? `${number(offset + 1)} to ${number(offset + requests.length)} of ${number(total)}` : `0 of ${number(total)}`),
  );
}

/** @param {RequestList} list @param {boolean} inFleet */
export function showList(list, inFleet) {
  const longest = Math.max(...list.requests.map((r) => r.ttft_ms ?? 0));
  const titles = [
    "Timing id",
    sortable("time", "Start, UTC", "When its first byte came."),
    "Sender and model",
    ...(inFleet ? ["Replica"] : []),
    "Outcome",
    sortable("prompt", "Prompt", "Its prompt's tokens; “about” if they are estimated from its bytes."),
    sortable("ttft", "TTFT", meaning(figures, "ttft")),
    "Most of it",
    sortable("tpot", "TPOT", meaning(figures, "tpot")),
    sortable("duration", "Lasted", "From its first byte to its end, or until now."),
    sortable("delayed", "Delayed others", meaning(figures, "delayed")),
  ];
  const byId = h("input", {
    name: "id",
    type: "search",
    value: parameter("id"),
    placeholder: "Only this id",
    "aria-label": "List only the requests with this id",
  });
  const rows = list.requests.map((r) => row(r, longest, inFleet));
  const content = [table(titles, rows, "cards sortable"), list.total === 0 && faint("No request is in this selection.")];
  fill("list", heading("Requests", h("form", {}, byId), pager(list)), content);
}
