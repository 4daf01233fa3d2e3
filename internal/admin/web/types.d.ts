// The replies of the page's routes, as docs/api.md has them. Only what the script reads is listed.

type Labels = Record<string, string>;
type Amounts = Record<string, number>;
type Child = Node | string | false | null | undefined | Child[];

/** By which the reader came to a view. */
type Way = "link" | "history";
type Ask = <R extends keyof Routes>(route: R, parameters: URLSearchParams) => Promise<Routes[R]>;

interface Stretch {
  from: number;
  to: number;
}
interface Summary {
  count: number;
  mean: number;
  p50: number;
  p90: number;
  p99: number;
  max: number;
  in_chunks?: number;
}
interface Causes {
  causes_ms: Amounts;
}
interface Party {
  labels: Labels;
  share: number;
}
interface Wait {
  id: string;
  ms: number;
}

interface Status {
  time: string;
  live: boolean;
  tool?: string;
  untimed?: boolean;
  scope?: string;
  files?: string[];
  followed?: { error?: string }[];
  window_ms: number;
  requests: number;
  running: number;
  waiting: { count: number; longest_ms?: number; unanswered: number };
  ttft_ms?: Summary;
  causes?: Causes;
  phases_ms?: Amounts;
  problems: { cause: string; severe: boolean; text: string; command?: string; caused_by?: Party[]; try?: string; instance?: string }[];
  engine?: { state: string };
  first_run?: { base_url: string; curl?: string };
}

interface Blame {
  cause: string;
  caused_by: Party[];
  suffered_by: Party[];
  culprits?: Wait[];
  events?: { time: string; call: string }[];
}
interface Finding extends Blame {
  explained_ms: number;
  ttft_share: number;
  summary: string;
  try: string;
  advice?: object;
}
interface Incident extends Blame {
  from: string;
  to: string;
  instance?: string;
  instances?: string[];
  serving?: number;
  reach?: string;
  victims: number;
  ttft_ms: Summary;
  usual_ttft_ms: number;
}
interface Goodput {
  met: number;
  judged: number;
}
interface Change {
  part: string;
  role?: string;
  byte: number;
}
interface Group {
  reuse?: Amounts;
  changed_at?: Change;
  value: string;
  requests: number;
  running: number;
  ttft_ms?: Summary;
  tpot_ms?: Summary;
  delay_caused_ms?: number;
  delay_suffered_ms?: number;
  goodput?: Goodput;
}
interface Replica {
  instance: string;
  requests: number;
  running: number;
  failed: number;
  ttft_ms?: Summary;
  tpot_ms?: Summary;
  cached_share?: number;
  engine_waiting?: number;
  last_heard: string;
  odd?: { figures: string[]; why: string };
}
interface Analysis {
  to: string;
  tool?: string;
  reuse?: Amounts;
  more_incidents?: number;
  requests: number;
  running?: number;
  outcomes: Amounts;
  ttft_ms?: Summary;
  goodput?: Goodput;
  causes?: Causes;
  slowest_causes?: Causes;
  waterfall?: { mean: { phases_ms: Amounts }; slowest_5_percent?: { phases_ms: Amounts } };
  groups?: Record<string, Group[]>;
  replicas?: Replica[];
  findings: Finding[];
  incidents: Incident[];
  missing: { what: string; fix: string }[];
  warnings: string[];
}
interface Slot {
  time: string;
  watched_ms: number;
  ended: number;
  running: number;
  failed: number;
  ttft_ms?: Summary;
  tpot_ms?: Summary;
  itl_ms?: Summary;
  engine: { ttft_ms?: number; itl_ms?: number; running?: number; waiting?: number; kv_usage?: number };
}
interface Overview {
  since: string;
  until: string;
  where: Labels;
  /** A saved report lacks it for a selection that it has not worked out ahead. */
  report?: Analysis;
  delays: { by: Labels | null; to: Labels; ms: number; streams: number; worst?: string }[];
  more_delays?: number;
  not_held?: string[];
  charts: { slot_ms: number; slots: Slot[] };
  cut?: { requests: number; slow: number; totals_before?: string };
  latest?: string;
  values: Record<string, string[]>;
  ignored_parameters?: string[];
}

interface Hop {
  role: string;
  id: string;
  instance?: string;
}
interface RequestRecord {
  id: string;
  time: string;
  response_id?: string;
  request_id?: string;
  trace_id?: string;
  upstream_id?: string;
  hops?: Hop[];
  endpoint: string;
  model?: string;
  instance?: string;
  labels?: Labels;
  stream: boolean;
  status?: number;
  outcome?: string;
  unmeasured?: string;
  tool?: string;
  ttft_ms?: number;
  tpot_ms?: number;
  duration_ms?: number;
  delayed_others_ms?: number;
  tokens?: { prompt?: number; prompt_estimate?: number; cached?: number; output?: number; source?: string };
  phases_ms?: Amounts;
  causes_ms?: Amounts;
}
interface RequestList {
  total: number;
  offset: number;
  until?: string;
  requests: RequestRecord[];
}
interface Other extends Wait {
  found: boolean;
  labels?: Labels;
  prompt_tokens?: number;
  estimated?: boolean;
}
interface Explanation {
  request: RequestRecord;
  paragraphs: string[];
  waited_for: Other[];
  stalled_for?: Other[];
  delayed?: Other[];
  victims: number;
  not_held?: string[];
  also_matching?: string[];
  step_clock_reason?: string;
  warnings: string[];
}

interface Prompt extends Wait {
  step: number;
  sender: number;
}
interface Run {
  instance?: string;
  engine: number;
  start: number;
  kinds: string;
  steps_ms: number[];
  sequences: number[];
  prompts: Prompt[];
  unexplained?: { step: number; ms: number }[];
}
interface Life {
  id: string;
  sender: number;
  start: number;
  ttft_ms?: number;
  duration_ms: number;
  stream: boolean;
  outcome?: string;
  weight_ms: number;
}
interface Timeline {
  runs: Run[];
  lives: Life[];
  requests: number;
  senders: Labels[];
  looks: number[];
}

interface Step extends Stretch {
  kind: string;
  sequences: number;
  prompts: Prompt[];
  unexplained: number;
}
/** A timeline, laid out for drawing. */
interface Scene {
  engines: { name: string; steps: Step[] }[];
  /** How many there are, drawn or not. */
  allEngines: number;
  lives: (Life & { lane: number; work: Stretch[] })[];
  lanes: number;
  senders: { name: string; look: number }[];
  /** How many requests were open. */
  requests: number;
}

interface Interval {
  value: number;
  low?: number;
  high?: number;
}
interface CostStep {
  work: number;
  ms: number;
  fit_ms: number;
}
interface Costs {
  costs?: { from: string; decode_step_ms: Interval; prefill_us_per_token: Interval; fit_error_percent: { decode: number; prefill: number } };
  prompt_steps?: CostStep[];
  plain_steps?: CostStep[];
  advice: Finding[];
  slo?: string;
  plan?: Plan;
  lacking?: string;
  slo_error?: string;
}
interface Target {
  where?: Labels;
  latency: string;
  statistic: string;
  limit_ms: number;
}
interface Plan {
  slo?: Target[];
  alternatives?: object[];
  recorded_requests_per_s: number;
  error_percent: { ttft: number; tpot?: number };
  declined?: string;
  max_load?: number;
  max_load_range?: { low: number; high: number };
  loads?: { load: number; slo_ms: number[]; meets: boolean }[];
  warnings: string[];
}

interface Routes {
  now: Status;
  overview: Overview;
  timeline: Timeline;
  list: RequestList;
  explain: Explanation;
  costs: Costs;
}
interface Saved {
  /** The first is of all requests. */
  views: { parameters: Record<string, string[]>; overview: Overview }[];
  now: Status;
  timeline: Timeline;
  explanations: Explanation[];
  costs: Costs;
}
