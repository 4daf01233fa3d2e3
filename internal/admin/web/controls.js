// The controls that choose what is shown, and the line that says what that is.

import { isSaved } from "./api.js";
import { byId, fill, h, joined } from "./dom.js";
import { counted, dated, millis, number, printable, stretchText } from "./format.js";
import { figures, outcomes, term, title } from "./terms.js";
import { filtering, go, href, narrowing, opening, parameter } from "./url.js";

const windows = ["1m", "5m", "15m", "1h", "1d"];

/** The server lists at most so many of a filter's values. */
const listedValues = 100;

/** @param {HTMLInputElement} input */
function apply(input) {
  go({ [input.name]: input.value.trim() || null, offset: null });
}

export function useControls() {
  addEventListener("submit", (event) => {
    event.preventDefault();
    const input = /** @type {HTMLInputElement} */ (/** @type {HTMLFormElement} */ (event.target).querySelector("input"));
    if (event.target === byId("find")) go(opening(input.value.trim()));
    else apply(input);
  });
  addEventListener("change", ({ target }) => {
    if (target instanceof HTMLSelectElement) go(filtering(target.name, target.value === "" ? null : target.value.slice(1)));
    else if (target instanceof HTMLInputElement && target.closest("main")) apply(target);
  });
  // Escape and the cross empty a box without a change event.
  addEventListener("input", ({ target }) => target instanceof HTMLInputElement && target.closest("#list") && target.value === "" && apply(target));
  for (const button of byId("skip").querySelectorAll("button")) {
    const part = byId(button.dataset.to ?? "");
    button.addEventListener("click", () => /** @type {HTMLElement | null} */ (part.querySelector("tbody a, li a, canvas"))?.focus());
  }
}

/** Makes each box show what the figures are of, whatever was typed in it before. */
export function resetInputs() {
  for (const input of document.querySelectorAll("main input")) {
    if (input instanceof HTMLInputElement) input.value = input.defaultValue;
  }
}

export function showViews() {
  const current = parameter("request") ? "request" : parameter("view");
  /** @param {string} view @param {string} text */
  const link = (view, text) =>
    h("a", { href: href({ view: view || null, request: null, start: null, end: null }), "aria-current": view === current && "page" }, text);
  fill("views", link("", "Overview"), link("costs", "Costs and headroom"));
}

/**
 * An option's value starts with =, so that "any" differs from the requests that have none.
 * @param {string} name
 * @param {string[]} values
 * @param {string | undefined} chosen
 * @param {(value: string) => string} text
 */
function filter(name, values, chosen, text) {
  const options = [...new Set(chosen === undefined ? values : [...values, chosen])].map((value) =>
    h("option", { value: `=${value}`, selected: value === chosen }, text(value)),
  );
  const cut = values.length >= listedValues && h("option", { disabled: true }, `only the ${listedValues} busiest are listed`);
  return h("label", {}, printable(name), h("select", { name }, h("option", { value: "" }, "any"), options, cut));
}

/** @param {Overview} overview @param {boolean} live */
export function showControls({ values, where }, live) {
  const chosen = parameter("zoom") ? "" : parameter("window") || "15m";
  const choices = [...new Set([...windows, parameter("window") || "15m"])].map((window) =>
    h("a", { href: href({ ...narrowing(), window, at: null }), "aria-current": window === chosen && "true" }, window),
  );
  const worthChoosing = (/** @type {string} */ name) => values[name].length > (live && !["endpoint", "instance"].includes(name) ? 0 : 1) || name in where;
  fill(
    "controls",
    live && h("nav", { class: "buttons", "aria-label": "Window" }, h("span", {}, "Last"), choices),
    filter("outcome", Object.keys(outcomes), parameter("outcome") || undefined, (code) => title(outcomes, code)),
    Object.keys(values)
      .filter(worthChoosing)
      .map((name) => filter(name, values[name], Object.hasOwn(where, name) ? where[name] : undefined, (value) => printable(value) || "(none)")),
  );
}

/** @param {string} time @returns {Stretch} */
function leadingUpTo(time) {
  return { from: Date.parse(time) - 15 * 60e3, to: Date.parse(time) + 1e3 };
}

/** @param {Overview} overview */
function caveats({ cut, report, ignored_parameters, latest }) {
  const listed = isSaved ? "are in this file" : "are still held";
  return [
    !report &&
      "A saved report cannot analyse this selection, and shows only those of its requests that are in this file. " +
        "To analyse it, run ttftproxy report FILE --serve 127.0.0.1:8082.",
    latest && ["The last request before this was at ", h("a", { href: href({ ...narrowing(leadingUpTo(latest)), zoom: "1" }) }, `${dated(latest)} UTC`), "."],
    cut?.totals_before && `Nothing is kept from before ${dated(cut.totals_before)} UTC.`,
    cut &&
      cut.requests > 0 &&
      `The figures count every request. Of ${number(cut.requests)} older ones, only the ${number(cut.slow)} slowest ${listed} to be listed.`,
    ignored_parameters && `Ignored, since no filter has that name: ${printable(ignored_parameters.join(", "))}.`,
  ];
}

/** @param {Analysis} report */
function facts({ requests, running = 0, outcomes: ended, ttft_ms, goodput }) {
  const endings = Object.entries({ ...ended, running }).map(([code, n]) => n > 0 && `${title(outcomes, code)}: ${number(n)}`);
  return [
    `${counted(requests + running, "request")}${requests + running > 0 ? ` (${endings.filter(Boolean).join(", ")})` : ""}`,
    ttft_ms && [term(figures, "ttft"), ` median ${millis(ttft_ms.p50)}, p99 ${millis(ttft_ms.p99)}`],
    goodput && `${number(goodput.met)} of ${number(goodput.judged)} met the targets`,
  ];
}

/** @param {Overview} overview @param {Stretch} [selection] */
export function showScope(overview, selection) {
  const actions = selection
    ? [
        !parameter("zoom") && !parameter("view") && h("a", { href: href({ zoom: "1" }) }, "Zoom the charts"),
        h("a", { href: href(narrowing()) }, "Clear the selection"),
      ]
    : [!parameter("view") && h("span", { class: "faint" }, "Drag over a chart to narrow everything below")];
  const stretch = stretchText({ from: Date.parse(overview.since), to: Date.parse(overview.until) });
  const filtered = Object.entries(overview.where).map(([name, value]) => `${name} ${value || "(none)"}`);
  const only = [...filtered, parameter("outcome") && title(outcomes, parameter("outcome")).toLowerCase()].filter(Boolean).join(", ");
  fill(
    "scope",
    h("p", {}, joined([h("b", {}, selection ? `Selected: ${stretch}` : stretch), only && h("b", {}, `Only ${printable(only)}`), ...actions], " · ")),
    h("p", { class: "caveat" }, joined(caveats(overview), " ")),
    h("p", {}, overview.report && joined(facts(overview.report), " · ")),
  );
}
