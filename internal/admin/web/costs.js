// What the engine's steps cost, and how much more load it could take.

import { isSaved } from "./api.js";
import { valueTicks } from "./axes.js";
import { byId, faint, h, heading, section, table, update } from "./dom.js";
import { findingItem } from "./findings.js";
import { millis, number, pace, printable } from "./format.js";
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

/** @param {Plan} plan */
function headroom({ max_load, max_load_range, loads, recorded_requests_per_s: rate, error_percent, declined, warnings }) {
  const check = `Simulated as it was, the mean TTFT is off by ${number(error_percent.ttft, 1)}%.`;
  if (declined || max_load === undefined || !max_load_range) return h("p", {}, `${check} ${declined ?? ""}`);
  const range = `That is ${number(max_load * rate, 1)} requests a second. The costs' doubt allows ${number(max_load_range.low, 2)} to ${number(max_load_range.high, 2)} times.`;
  const rows = (loads ?? []).map((l) => [
    `${number(l.load, 2)}×`,
    number(l.load * rate, 1),
    millis(l.ttft_ms?.p50),
    pace(l.tpot_ms?.mean, l.tpot_ms?.in_chunks),
    l.slo_ms.map((ms) => millis(ms)).join(", "),
    l.meets ? "✓ yes" : "✗ no",
  ]);
  return [
    h("p", {}, h("b", { class: "large" }, max_load > 0 ? `Up to ${number(max_load, 2)} times this load` : "No load meets the target")),
    h("p", {}, max_load > 0 && `${range} `, check),
    table(
      [term(figures, "load"), "Requests/s", [term(figures, "ttft"), " median"], [term(figures, "tpot"), " mean"], "The target's figure", "Meets it"],
      rows,
      "cards",
    ),
    warnings.map((warning) => faint(`Note: ${printable(warning)}.`)),
  ];
}

/** @param {NonNullable<Costs["costs"]>} costs */
function costsTable({ decode_step_ms, prefill_us_per_token, fit_error_percent }) {
  /** @param {Child} name @param {Interval} cost @param {number} error */
  const row = (name, cost, error) => [name, number(cost.value, 1), `${number(cost.low, 1)} to ${number(cost.high, 1)}`, `${number(error, 1)}%`];
  const rows = [
    row([term(figures, "decode"), ", ms"], decode_step_ms, fit_error_percent.decode),
    row([term(figures, "prefill"), ", µs a token"], prefill_us_per_token, fit_error_percent.prefill),
  ];
  return table(["Cost", "Value", "95% interval", "A step's usual distance from the fit"], rows, "cards");
}

export function showCostsPending() {
  if (!byId("costs").hasChildNodes()) update(byId("costs"), h("section", {}, faint("Fitting the costs, and simulating…")));
  byId("costs").setAttribute("aria-busy", "true");
}

/** @param {Costs} answer */
export function showCosts({ costs, prompt_steps = [], plain_steps = [], advice, slo = "", slo_error, plan, lacking }) {
  const lack = faint(`Not known: ${printable(lacking ?? "")}.`);
  const target = h("form", {}, h("label", {}, "Target", h("input", { name: "slo", value: slo, readonly: isSaved })), !isSaved && h("button", {}, "Simulate"));
  const values =
    advice.length > 0
      ? h("ul", {}, advice.map(findingItem))
      : faint("No finding calls for one of the engine's flags, or the traffic cannot be simulated closely enough.");
  const simulated = slo_error ? h("p", { class: "bad", role: "alert" }, printable(slo_error)) : plan ? headroom(plan) : lack;
  const sections = [
    h("section", {}, heading("Headroom (simulated)", target), simulated),
    section("The engine's costs (inferred)", costs ? costsTable(costs) : lack, heading("What to set (simulated)"), values),
    costs && scatter("A step's length by its prompt tokens, ms", "prompt tokens", prompt_steps),
    costs && scatter("A plain step's length, ms", "running requests", plain_steps),
  ];
  byId("costs").removeAttribute("aria-busy");
  update(byId("costs"), h("div", { class: "pair" }, sections));
}
