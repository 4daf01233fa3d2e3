// What the engine's steps cost, and how much more load it could take.

import { isSaved } from "./api.js";
import { valueTicks } from "./axes.js";
import { faint, fill, h, heading, section, table } from "./dom.js";
import { findingItem } from "./findings.js";
import { millis, number, printable, sender } from "./format.js";
import { figures, term } from "./terms.js";

const plot = { left: 44, right: 370, top: 10, bottom: 170 };

/** @param {string} title @param {string} unit of the work @param {CostStep[]} steps in the order of their work */
function scatter(title, unit, steps) {
  const across = valueTicks(Math.max(4, ...steps.map((s) => s.work)));
  const up = valueTicks(Math.max(1, ...steps.map((s) => 1.15 * s.fit_ms)));
  const x = (/** @type {number} */ work) => plot.left + ((plot.right - plot.left) * work) / across[across.length - 1];
  const y = (/** @type {number} */ ms) => plot.bottom - (plot.bottom - plot.top) * Math.min(1, Math.max(0, ms) / up[up.length - 1]);
  // The fit also depends on what else a step held, so it is drawn through its means.
  const pieces = Map.groupBy(steps, (s) => Math.floor(x(s.work) / 14));
  const fit = [...pieces.values()].map((piece) => {
    const mean = (/** @type {"work" | "fit_ms"} */ field) => piece.reduce((total, s) => total + s[field], 0) / piece.length;
    return `${x(mean("work"))} ${y(mean("fit_ms"))}`;
  });
  const svg = h(
    "svg",
    { class: "scatter", viewBox: "0 0 390 206", role: "img", "aria-label": title },
    up.map((ms) => [
      h("line", { x1: plot.left, x2: plot.right, y1: y(ms), y2: y(ms) }),
      h("text", { x: plot.left - 5, y: y(ms) + 4, "text-anchor": "end" }, ms.toLocaleString("en")),
    ]),
    across.map((work) => h("text", { x: x(work), y: plot.bottom + 15, "text-anchor": "middle" }, work.toLocaleString("en"))),
    h("text", { x: (plot.left + plot.right) / 2, y: 202, "text-anchor": "middle" }, `${unit} in the step; dots were seen, the line is the fit`),
    h("g", { class: "line main" }, h("path", { class: "dots", d: steps.map((s) => `M${x(s.work).toFixed(1)} ${y(s.ms).toFixed(1)}h0`).join("") })),
    h("g", { class: "line tail" }, h("path", { d: `M${fit.join("L")}` })),
  );
  return section(title, svg);
}

/** @param {Target} target */
function targetName({ where, latency, statistic, limit_ms }) {
  const figure = `${statistic} ${latency === "e2e" ? "end-to-end" : latency.toUpperCase()}`;
  return `${where && Object.keys(where).length > 0 ? `${sender(where)}: ` : ""}${figure}, at most ${millis(limit_ms)}`;
}

/** @param {Plan} plan @param {boolean} filtered */
function headroom(
  { max_load, max_load_range, loads = [], slo = [], recorded_requests_per_s: rate, error_percent, declined, alternatives, warnings },
  filtered,
) {
  const tpot = error_percent.tpot === undefined ? "" : `, and the mean TPOT by ${number(error_percent.tpot, 1)}%`;
  const check = `Simulated as it was, the mean TTFT is off by ${number(error_percent.ttft, 1)}%${tpot}.`;
  if (declined || max_load === undefined || !max_load_range) return h("p", {}, `${check} ${declined ?? ""}`);
  const doubt = alternatives ? "The doubt in the costs, and in limits that were not reached," : "The doubt in the costs";
  const whose = filtered ? ", of all senders together" : "";
  const range = `That is ${number(max_load * rate, 1)} requests a second${whose}. ${doubt} allows ${number(max_load_range.low, 2)} to ${number(max_load_range.high, 2)} times.`;
  /** @param {NonNullable<Plan["loads"]>[0]} l */
  const verdict = (l) => (l.meets ? "✓ yes" : l.slo_ms.every((ms, i) => ms <= slo[i].limit_ms) ? "✗ the queue only grows" : "✗ no");
  const rows = loads.map((l) => [`${number(l.load, 2)}×`, number(l.load * rate, 1), ...l.slo_ms.map((ms) => millis(ms)), verdict(l)]);
  return [
    h("p", {}, h("b", { class: "large" }, max_load > 0 ? `Up to ${number(max_load, 2)} times this load` : "No load meets the target")),
    h("p", {}, max_load > 0 && `${range} `, check),
    table([term(figures, "load"), "Requests/s", ...slo.map(targetName), "Meets it"], rows, "cards"),
    warnings.map((warning) => faint(`Note: ${printable(warning)}.`)),
  ];
}

/** @param {NonNullable<Costs["costs"]>} costs */
function costsTable({ decode_step_ms, prefill_us_per_token, fit_error_percent }) {
  /** @param {Child} name @param {Interval} cost @param {number} error */
  const row = (name, cost, error) => [
    name,
    number(cost.value, 1),
    cost.low === undefined ? "poor fit" : `${number(cost.low, 1)} to ${number(cost.high, 1)}`,
    `${number(error, 1)}%`,
  ];
  const rows = [
    row([term(figures, "decode"), ", ms"], decode_step_ms, fit_error_percent.decode),
    row([term(figures, "prefill"), ", µs a token"], prefill_us_per_token, fit_error_percent.prefill),
  ];
  return table(["Cost", "Value", "95% interval", "Usual distance from the fit"], rows, "cards");
}

/** The answer to another question must not stand under this one. */
export function showCostsPending() {
  fill("costs", h("section", {}, faint("Fitting the costs, and simulating…")));
}

/** @param {string} slo */
function targetBox(slo) {
  if (!isSaved) return h("form", {}, h("label", {}, "Target", h("input", { name: "slo", value: slo })), h("button", {}, "Simulate"));
  return slo && faint("A saved report has only this target. For another, run ", h("code", {}, `ttftproxy plan FILE --slo ${slo}`));
}

/** @param {Costs} answer @param {Overview} overview */
export function showCosts({ costs, prompt_steps, plain_steps, advice, slo = "", slo_error, plan, lacking }, overview) {
  const lack = faint(`Not known: ${printable(lacking ?? "")}.`);
  const values =
    advice.length > 0
      ? h("ul", {}, advice.map(findingItem))
      : faint("No finding calls for one of the engine's flags, or the traffic cannot be simulated closely enough.");
  const filtered = Object.keys(overview.where).length > 0;
  const simulated = slo_error ? h("p", { class: "bad", role: "alert" }, printable(slo_error)) : plan ? headroom(plan, filtered) : lack;
  const source = costs?.from === "token_times" ? "from first and last tokens alone" : "inferred";
  const sections = [
    h("section", {}, heading("Headroom (simulated)", targetBox(slo)), simulated),
    section(`The engine's costs (${source})`, costs ? costsTable(costs) : lack, heading("What to set (simulated)"), values),
    prompt_steps && scatter("A step's length by its prompt tokens, ms", "prompt tokens", prompt_steps),
    plain_steps && scatter("A plain step's length, ms", "running requests", plain_steps),
  ];
  fill("costs", h("div", { class: "pair" }, sections));
}
