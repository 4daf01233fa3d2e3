package analysis

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

func found(d *store.Selection) (names []string) {
	for _, f := range Analyze(d, Targets{}).Findings {
		names = append(names, f.Cause)
	}
	return names
}

func long(m *made, cached int) {
	m.prompt, m.cached, m.phases["prefill"] = 2000, cached, 27+0.4*float64(2000-cached)
}

func TestEachCauseIsRankedFirstWithEvidenceAndAdvice(t *testing.T) {
	for cause, c := range map[string]struct {
		change func(i int, m *made)
		engine func(*record.Engine)
	}{
		"cold_prefix_cache": {change: func(i int, m *made) { long(m, 1984*min(1, i/50)) }},
		"long_prompts":      {change: func(_ int, m *made) { long(m, 0) }},
		"prefill_stalls": {change: func(i int, m *made) {
			if i%4 == 0 {
				m.prompt, m.phases["prefill"] = 70_000, 7000
			} else {
				m.phases["step_wait"] += 7000 - 2000*float64(i%4)
			}
		}},
		"queueing": {
			func(_ int, m *made) { m.phases["queue"] = 900 },
			func(r *record.Engine) { r.Running, r.Waiting = new(8.0), new(3.0) },
		},
		"unexplained": {change: func(_ int, m *made) { m.phases["frontend"] = 230 }},
		"slow_decode": {change: func(_ int, m *made) { m.tpot = 120 }},
		"api_server": {
			func(_ int, m *made) { m.phases["frontend"] = 230 },
			func(r *record.Engine) { r.TTFT = &record.Mean{Count: 100, Mean: 275} },
		},
		"withheld_output": {change: func(_ int, m *made) { m.phases["withheld"] = 300 }},
		"slow_clients":    {change: func(i int, m *made) { m.blocked = float64(i%2) * 3000 }},
		"proxy_overload":  {change: func(_ int, m *made) { m.phases["deliver"], m.delay = 12, 12 }},
		"errors": {change: func(i int, m *made) {
			if i%10 == 0 {
				m.outcome = record.StreamError
			}
		}},
		"kv_pressure": {
			func(_ int, m *made) { m.phases["queue"], m.stall = 900, &record.Stall{Length: 500, Cause: "request"} },
			func(r *record.Engine) { r.KVUsage, r.Preemptions = new(0.99), new(30.0) },
		},
		"cold_start": {
			func(i int, m *made) { m.phases["prefill"] += float64(1-min(1, i)) * 330 },
			func(r *record.Engine) { r.Time, r.Served = epoch.Add(-1e9), new(0) },
		},
	} {
		d := run(1, 100, c.change)
		if c.engine != nil {
			d.AddEngine(engineLine(c.engine))
		}
		found := Analyze(d, Targets{All: SLO{TPOT: 50}}).Findings
		if len(found) == 0 || found[0].Cause != cause || len(found[0].Evidence) < 2 || found[0].Try == "" || strings.Contains(found[0].Summary, "%!") {
			t.Errorf("want %s first, got %+v", cause, found)
		}
	}
}

func TestHealthyTrafficHasNoFinding(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		d := run(seed, 5+int(seed), func(_ int, m *made) {
			m.phases["prefill"] += 27 // async scheduling
			m.phases["withheld"] = 27 // a reasoning parser
			if m.prompt = 200; random.IntN(2) == 0 {
				m.cached = 192
			} else {
				m.phases["prefill"] += 15
			}
		})
		if names := found(d); names != nil {
			t.Errorf("seed %d: %v", seed, names)
		}
	}
}

func TestACacheIsColdOnlyIfItsHitRateRisesLater(t *testing.T) {
	for name, cached := range map[string]func(i int) int{"never warm": func(int) int { return 0 }, "cooling": func(i int) int { return 1984 * (1 - min(1, i/50)) }} {
		if names := found(run(1, 100, func(i int, m *made) { long(m, cached(i)) })); !slices.Equal(names, []string{"long_prompts"}) {
			t.Errorf("%s: %v", name, names)
		}
	}
}

func TestASlowFirstRequestIsNoColdStartOnAnEngineThatHasServedOthers(t *testing.T) {
	d := run(1, 100, func(i int, m *made) { m.phases["prefill"] += float64(1-min(1, i)) * 330 })
	d.AddEngine(engineLine(func(r *record.Engine) { r.Time = epoch.Add(-1e9) }))
	if names := found(d); slices.Contains(names, "cold_start") {
		t.Error(names)
	}
}

func TestNonStreamingTrafficIsJudgedByVLLMsQueueAndByE2E(t *testing.T) {
	d, random := store.NewTable(store.Query{}), rand.New(rand.NewPCG(1, 1))
	for i := range 100 {
		r := healthy(random).record(i)
		unstream(r)
		*r.Duration = float64(1000 + 10*i)
		d.AddRequest(r)
	}
	d.AddEngine(engineLine(func(r *record.Engine) { r.Queue = &record.Mean{Count: 100, Mean: 500} }))
	if names := found(d.Finish().Select(d.Scope)); !slices.Equal(names, []string{"queueing"}) {
		t.Error(names)
	}
	if g := Analyze(d.Select(d.Scope), Targets{All: SLO{TTFT: 100, E2E: 1495}}).Goodput; g.Met != 50 || g.Judged != 100 {
		t.Errorf("%+v", g)
	}
}

func TestTheTableTheWaterfallAndGoodput(t *testing.T) {
	d := run(1, 100, func(i int, m *made) {
		if m.tpot, m.phases = 20, map[string]float64{"frontend": 10, "engine": float64(10 * i)}; i == 0 {
			m.outcome = record.StreamError
		}
	})
	d.AddEngine(engineLine(func(r *record.Engine) { r.TTFT, r.Version = &record.Mean{Count: 100, Mean: 495}, "0.10.2" }))
	given, _ := plan.ParseTargets("ttft=500ms, tpot=0.2s")
	slo := NewTargets(given)
	r := Analyze(d, slo)
	if l := r.TTFT; l.Mean != 505 || l.P50 != 505 || l.P99 != 990.1 || *l.EngineMean != 495 || r.TPOT.EngineMean != nil || r.E2E.Count != 99 {
		t.Errorf("TTFT %+v, end to end %+v", l, r.E2E)
	}
	if w := r.Waterfall; w.Mean.Phases["engine"] != 495 || w.Slowest.Requests != 5 || w.Slowest.Phases["engine"] != 970 || len(w.Mean.Phases) != 2 {
		t.Errorf("%+v", w)
	}
	if r.Goodput.Met != 49 || r.Goodput.Judged != 100 || math.Abs(*r.Throughput.OutputTokens-4100/199.8) > 0.001 {
		t.Errorf("goodput %+v, %v tokens/s", r.Goodput, *r.Throughput.OutputTokens)
	}
	if len(r.Missing) != 2 || !strings.Contains(r.Missing[0].Fix, "ledger") || !strings.Contains(r.Missing[1].Fix, "--otlp-traces-endpoint") {
		t.Errorf("missing %+v", r.Missing)
	}
}

func TestPhasesThatOnlySomeRequestsHaveStillAddUp(t *testing.T) {
	w := Analyze(run(1, 100, func(i int, m *made) {
		m.phases = map[string]float64{"frontend": 5, "engine": 50.5}
		if i < 63 {
			m.phases["step_wait"], m.phases["engine"] = 20.5, 30
		}
	}), Targets{}).Waterfall.Mean
	if w.Phases["step_wait"] != 12.915 || w.Coverage["step_wait"] != 0.63 || w.Phases["engine"] != 37.585 || w.TTFT != 55.5 {
		t.Errorf("%+v", w)
	}
}

func TestWaitingForATransferIsNotAnsweredWithMoreSequences(t *testing.T) {
	d := run(1, 100, func(_ int, m *made) { m.phases["queue"] = 900 })
	d.AddEngine(engineLine(func(r *record.Engine) { r.Waiting, r.Deferred = new(9.0), new(9.0) }))
	if f := Analyze(d, Targets{}).Findings[0]; strings.Contains(f.Try, "--max-num-seqs") || !strings.Contains(f.Try, "KV connector") {
		t.Errorf("%+v", f)
	}
}

func TestHitsInAConnectorsCacheAreHits(t *testing.T) {
	d := run(1, 10, nil)
	d.AddEngine(engineLine(func(r *record.Engine) {
		r.PrefixQueries, r.PrefixHits, r.ExternalQueries, r.ExternalHits = new(1000.0), new(100.0), new(900.0), new(700.0)
	}))
	if rate := Compare(d, d, 5).After.CacheHitRate; *rate != 0.8 {
		t.Error(*rate)
	}
}

func TestHiddenReasoningIsNotBlamedOnTools(t *testing.T) {
	d := run(1, 100, func(_ int, m *made) { m.phases["withheld"], m.hidden = 1000, new(50) })
	if f := Analyze(d, Targets{}).Findings[0]; !strings.Contains(f.Summary, "hidden reasoning") || strings.Contains(f.Try, "tool") {
		t.Errorf("%+v", f)
	}
}

func TestThePageHasWordsForEveryCause(t *testing.T) {
	terms, err := os.ReadFile("../admin/web/terms.js")
	if err != nil {
		t.Fatal(err)
	}
	for _, code := range causeNames {
		if !strings.Contains(string(terms), "\n  "+code+": [") {
			t.Errorf("terms.js lacks %s", code)
		}
	}
}
