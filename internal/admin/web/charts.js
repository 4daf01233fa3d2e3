// Which charts there are.

import { Chart } from "./chart.js";
import { byId, h } from "./dom.js";
import { figures, term } from "./terms.js";

const chunkMark = h("span", {}, " (chunks)");

/** A few moments of a slot say little of its rate. @param {number} count @param {Slot} slot @param {number} length in milliseconds */
function rate(count, slot, length) {
  return slot.watched_ms >= length / 4 ? (1e3 * count) / slot.watched_ms : undefined;
}

/** @type {import("./chart.js").Kind[]} */
const kinds = [
  {
    name: "Time to first token",
    title: [term(figures, "ttft"), ", ms"],
    unit: " ms",
    leastTop: 10,
    tall: true,
    lines: [
      { name: "p99", look: "tail", value: (s) => s.ttft_ms?.p99 },
      { name: "p90", look: "high", value: (s) => s.ttft_ms?.p90 },
      { name: "median", look: "main", value: (s) => s.ttft_ms?.p50 },
      { name: "mean", look: "mean", value: (s) => s.ttft_ms?.mean },
      { name: "engine's mean", look: "theirs", value: (s) => s.engine.ttft_ms },
    ],
  },
  {
    name: "Inter-token latency of all streams",
    title: [term(figures, "itl"), " of all streams, ms"],
    unit: " ms",
    leastTop: 10,
    tall: true,
    lines: [
      { name: "p99", look: "tail", value: (s) => s.itl_ms?.p99 },
      { name: "median", look: "main", value: (s) => s.itl_ms?.p50 },
      { name: "mean", look: "mean", value: (s) => s.itl_ms?.mean },
      { name: "engine's mean", look: "theirs", value: (s) => s.engine.itl_ms },
    ],
  },
  {
    name: "Time per output token",
    title: [term(figures, "tpot"), ", ms", chunkMark],
    unit: " ms",
    leastTop: 10,
    lines: [
      { name: "p99", look: "tail", value: (s) => s.tpot_ms?.p99 },
      { name: "median", look: "main", value: (s) => s.tpot_ms?.p50 },
      { name: "mean", look: "mean", value: (s) => s.tpot_ms?.mean },
    ],
  },
  {
    name: "Requests a second",
    unit: " a second",
    leastTop: 1,
    lines: [
      { name: "started", look: "main", value: (s, length) => rate(s.ended + s.running, s, length) },
      { name: "failed", look: "failing", value: (s, length) => (s.ended > 0 ? rate(s.failed, s, length) : undefined) },
    ],
  },
  {
    name: "Requests in the engine",
    unit: "",
    leastTop: 2,
    lines: [
      { name: "waiting", look: "tail", value: (s) => s.engine.waiting },
      { name: "running", look: "main", value: (s) => s.engine.running },
    ],
  },
  {
    name: "KV cache in use",
    title: [term(figures, "kv"), ", %"],
    unit: "%",
    leastTop: 100,
    lines: [{ name: "in use", look: "main", value: (s) => s.engine.kv_usage && 100 * s.engine.kv_usage }],
  },
];

const charts = kinds.map((kind) => new Chart(kind));
byId("charts").append(...charts.map((chart) => chart.element));

/** @param {Overview} overview @param {Stretch | undefined} selection @param {Status} now */
export function showCharts(overview, selection, now) {
  const mayFill = now.live && now.engine?.state !== "balancer";
  byId("charts").hidden = overview.charts.slots.length === 0 || now.untimed === true;
  const [from, to] = [Date.parse(overview.since), Date.parse(overview.until)];
  chunkMark.toggleAttribute("hidden", !overview.charts.slots.some((slot) => slot.tpot_ms?.in_chunks));
  for (const [i, chart] of charts.entries()) {
    chart.data = overview.charts;
    chart.element.toggleAttribute("hidden", !mayFill && i > 0 && chart.lines().length === 0);
    chart.incidents = (overview.report?.incidents ?? []).filter((incident) => Date.parse(incident.to) > from && Date.parse(incident.from) < to);
    chart.selection = selection;
    chart.draw();
  }
}
