package analysis

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// traffic is a minute of records with causes, five a second, and its ledger. All is healthy until a test changes it.
type traffic struct {
	requests []*record.Request
	pages    []*record.Ledger
	engines  []*record.Engine
}

func newTraffic(instance string) *traffic {
	t := new(traffic)
	for i := range 300 {
		r := &record.Request{
			V: 1, Kind: "request", ID: fmt.Sprintf("%028x%04x", len(instance), i), Time: epoch.Add(time.Duration(i) * 200 * time.Millisecond),
			Instance: instance, Model: "m", Stream: true, Status: 200, Outcome: record.OK, Labels: map[string]string{"team": "chat"},
			RequestBytes: new(int64(400)), TPOT: new(25.0), Tokens: &record.Tokens{Prompt: new(100), Output: new(41), Source: "usage"},
			ITL:    &record.ITL{Count: 40, Mean: 25, P50: 25, Max: 25, Buckets: record.Buckets{{Index: 76, Count: 40}}},
			Causes: &record.Causes{OwnPrompt: new(10.0), OtherPrompts: new(0.0), PlainSteps: new(55.0 + float64(i%20)), NoRoom: new(0.0), OutsideEngine: 5},
			Phases: &record.Phases{Frontend: new(5.0)},
		}
		t.requests = append(t.requests, r)
	}
	for i := range 31 {
		at := epoch.Add(time.Duration(i) * 2 * time.Second)
		t.pages = append(t.pages, &record.Ledger{
			V: 1, Kind: "ledger", Time: at, Instance: instance,
			Kinds: strings.Repeat("s", 80), Steps: slices.Repeat([]float64{25}, 80), Sequences: slices.Repeat([]int{5}, 80),
		})
		t.engines = append(t.engines, &record.Engine{
			V: 1, Kind: "engine", Time: at.Add(2 * time.Second), Instance: instance, Up: true, Interval: new(2000.0), Served: new(1 << 20),
			Models: []string{"m"}, KVUsage: new(0.1), Running: new(5.0), Waiting: new(0.0),
		})
	}
	return t
}

// burst has team rag send every fifth of some requests, and the others wait a second for those.
func (t *traffic) burst(from, to int) {
	for i := from; i < to; i++ {
		if r := t.requests[i]; (i-from)%5 == 0 {
			r.Labels, *r.Causes.OwnPrompt, *r.Tokens.Prompt = map[string]string{"team": "rag"}, 1000, 5000
		} else {
			*r.Causes.OtherPrompts, r.WaitedFor = 1000, []record.Wait{{ID: t.requests[i-(i-from)%5].ID, Ms: 1000}}
		}
	}
}

func (t *traffic) each(change func(r *record.Request)) {
	for _, r := range t.requests {
		change(r)
	}
}

func (t *traffic) eachEngine(change func(r *record.Engine)) {
	for _, r := range t.engines {
		change(r)
	}
}

// stall makes the first step of a page longer than its work, while the request that came just before it waits.
func (t *traffic) stall(page int, ms float64) *record.Request {
	p, r := t.pages[page], t.requests[10*page]
	p.Steps[0], p.Unexplained = 25+ms, []record.StepPart{{Ms: ms}}
	r.Time, r.Causes.Unexplained, *r.Causes.PlainSteps = r.Time.Add(-30*time.Millisecond), ms, 50
	return r
}

func analyzed(targets Targets, all ...*traffic) *Report {
	table := store.NewTable(store.Query{})
	for _, t := range all {
		for _, r := range t.requests {
			if r.Causes != nil {
				var ttft float64
				for _, ms := range r.Causes.All {
					ttft += ms
				}
				r.TTFT, r.FirstChunk, r.Duration, r.Phases.Engine = &ttft, &ttft, new(ttft+40**r.TPOT), new(ttft-5)
			}
			table.AddRequest(r)
		}
		for _, p := range t.pages {
			table.AddLedger(p)
		}
		for _, e := range t.engines {
			table.AddEngine(e)
		}
	}
	return Analyze(table.Finish().Select(table.Scope), targets)
}

func diagnose(change func(*traffic)) *Report {
	t := newTraffic("a")
	change(t)
	return analyzed(Targets{}, t)
}

func causesOf(r *Report) (names []string) {
	for _, f := range r.Findings {
		names = append(names, f.Cause)
	}
	return names
}

// withoutOutput leaves a request that has waited that long, and got nothing.
func withoutOutput(r *record.Request, outcome record.Outcome, ms float64) {
	r.Outcome, r.Duration, r.Causes, r.TPOT, r.ITL, r.Tokens = outcome, &ms, nil, nil, nil, nil
}

func withoutRoom(r *record.Request) { *r.Causes.NoRoom = 600 }

func inQueue(t *traffic) {
	t.each(withoutRoom)
	t.eachEngine(func(e *record.Engine) { e.Waiting = new(3.0) })
}

// slowerLater makes the last third of the steps longer, and gives the engine's own gap between tokens in them.
func slowerLater(t *traffic, ownGap float64) {
	t.eachEngine(func(e *record.Engine) { e.ITL = &record.Mean{Count: 400, Mean: 25} })
	for i, p := range t.pages[20:] {
		p.Kinds, p.Steps, p.Sequences = p.Kinds[:45], slices.Repeat([]float64{44.4}, 45), p.Sequences[:45]
		t.engines[20+i].ITL.Mean = ownGap
	}
}

func stalls(t *traffic) {
	for page := 1; page < 30; page++ {
		t.stall(page, 400)
	}
}

func slowly(t *traffic) {
	t.each(func(r *record.Request) { *r.TPOT, r.ITL.P50 = 80, 80 })
	for _, p := range t.pages {
		p.Kinds, p.Steps, p.Sequences = p.Kinds[:25], slices.Repeat([]float64{80}, 25), p.Sequences[:25]
	}
}

func TestEachRuleOfTheLedgerGivesItsFindingAlone(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*traffic)
		want   []string
	}{
		"healthy":                                {func(*traffic) {}, nil},
		"a burst":                                {func(t *traffic) { t.burst(100, 150) }, []string{"prefill_stalls"}},
		"no room":                                {inQueue, []string{"queueing"}},
		"not taken in, though none were waiting": {func(t *traffic) { t.each(withoutRoom) }, []string{"unexplained"}},
		"slow, without a target":                 {slowly, nil},
		"an adapter":                             {func(t *traffic) { t.stall(10, 400).Model = "sql" }, []string{"adapter_load"}},
		"no room in the KV cache": {func(t *traffic) {
			inQueue(t)
			t.eachEngine(func(e *record.Engine) { e.KVUsage = new(0.99) })
		}, []string{"kv_pressure"}},
		"long prompts without usage": {func(t *traffic) {
			t.each(func(r *record.Request) {
				*r.Causes.OwnPrompt, *r.TPOT, r.ITL.P50, r.Tokens = 500, 90, 90, &record.Tokens{PromptEstimate: new(3000), Output: new(41), Source: "chunks"}
			})
		}, []string{"long_prompts"}},
		"steps that no work accounts for": {stalls, []string{"unexplained"}},
		"the same through a late proxy": {func(t *traffic) {
			stalls(t)
			t.each(func(r *record.Request) { r.ProxyDelay = &record.Delay{Mean: 20} })
		}, nil},
		"the same while vLLM preempts": {func(t *traffic) {
			stalls(t)
			t.eachEngine(func(e *record.Engine) { e.Preemptions = new(1.0) })
		}, []string{"kv_pressure"}},
		"steps slower than they were":                   {func(t *traffic) { slowerLater(t, 44.4) }, []string{"low_throughput"}},
		"the same, but not by the engine's own figures": {func(t *traffic) { slowerLater(t, 25) }, []string{"api_server"}},
		"steps slower for their many sequences": {func(t *traffic) {
			for _, p := range t.pages[20:] {
				p.Kinds, p.Steps, p.Sequences = p.Kinds[:45], slices.Repeat([]float64{44.4}, 45), slices.Repeat([]int{100}, 45)
			}
		}, nil},
		"still waiting after half a minute": {func(t *traffic) { withoutOutput(t.requests[150], "", 30_000) }, []string{"stuck"}},
		"still waiting after two seconds":   {func(t *traffic) { withoutOutput(t.requests[290], "", 2000) }, nil},
		"clients that gave up": {func(t *traffic) {
			for _, r := range t.requests[:4] {
				withoutOutput(r, record.ClientGone, 5000)
			}
		}, []string{"errors"}},
	} {
		r := diagnose(c.change)
		if !slices.Equal(causesOf(r), c.want) {
			t.Errorf("%s: %v, want %v", name, causesOf(r), c.want)
		}
		for _, f := range r.Findings {
			if len(f.Evidence) < 2 || f.Try == "" || f.Summary == "" || strings.Contains(f.Summary, "%!") {
				t.Errorf("%s: %+v", name, f)
			}
		}
	}
}

func TestAFindingAndAnIncidentSayWhoCausedThemAndWhoSuffered(t *testing.T) {
	r := diagnose(func(t *traffic) { t.burst(100, 150) })
	f := r.Findings[0]
	if f.CausedBy[0].Labels["team"] != "rag" || f.CausedBy[0].Share != 1 || f.SufferedBy[0].Labels["team"] != "chat" || f.Culprits[0].Ms != 4000 {
		t.Errorf("%+v", f)
	}
	if f.TTFTShare != 0.542 || f.Requests != 40 || r.Explained.Share != 1 {
		t.Errorf("a share of %v for %d requests; explained %+v", f.TTFTShare, f.Requests, r.Explained)
	}
	if len(r.Incidents) != 1 {
		t.Fatalf("%+v", r.Incidents)
	}
	in := r.Incidents[0]
	if in.From.Sub(epoch) != 20200*time.Millisecond || in.To.Sub(epoch).Round(time.Second) != 31*time.Second ||
		in.Victims != 40 || in.Cause != "prefill_stalls" || in.CausedBy[0].Labels["team"] != "rag" {
		t.Errorf("%+v", in)
	}
}

func TestIncidentsAreApartTheWorstFirstAndNeverOneLongPrompt(t *testing.T) {
	r := diagnose(func(t *traffic) {
		t.burst(20, 40)
		t.burst(200, 260)
		for _, r := range t.requests[120:126] {
			*r.Causes.OtherPrompts = 400
		}
	})
	if len(r.Incidents) != 2 || r.Incidents[0].Victims != 48 || r.Incidents[1].Victims != 16 {
		t.Errorf("%+v", r.Incidents)
	}
}

func TestAdviceNeverContradictsOtherAdvice(t *testing.T) {
	all := newTraffic("a")
	slowly(all)
	inQueue(all)
	r := analyzed(Targets{All: SLO{TPOT: 50}}, all)
	if len(r.Findings) != 2 || strings.Contains(r.Findings[0].Try+r.Findings[1].Try, "--max-num-seqs") {
		t.Errorf("%+v", r.Findings)
	}
}

func TestPressingStopAfterATimelyTokenMeetsTheTarget(t *testing.T) {
	all := newTraffic("a")
	for _, r := range all.requests[:26] {
		r.Outcome = record.ClientGone
	}
	withoutOutput(all.requests[30], record.ClientGone, 20)  // too soon to tell
	withoutOutput(all.requests[31], record.ClientGone, 700) // it waited for longer than the target
	r := analyzed(Targets{All: SLO{TTFT: 500}}, all)
	if r.Goodput.Met != 298 || r.Goodput.Judged != 299 || len(r.Findings) > 0 {
		t.Errorf("goodput %+v, findings %v", r.Goodput, causesOf(r))
	}
}

func TestALabelValueMayHaveTargetsOfItsOwn(t *testing.T) {
	all := newTraffic("a")
	all.burst(100, 150)
	given, err := plan.ParseTargets("ttft=2s", "team=chat:ttft=500ms")
	targets := NewTargets(given)
	groups := analyzed(targets, all).Groups["team"]
	if err != nil || len(groups) != 2 || groups[0].Goodput.Met != 250 || groups[0].Goodput.Judged != 290 || groups[1].Goodput.Met != 10 {
		t.Errorf("%v: %+v", err, groups)
	}
}

func TestReplicasKeepTheirOwnEngines(t *testing.T) {
	queueing, full := newTraffic("a"), newTraffic("bb")
	inQueue(queueing)
	full.eachEngine(func(e *record.Engine) { e.KVUsage, e.Time = new(0.99), e.Time.Add(-time.Millisecond) })
	if r := analyzed(Targets{}, queueing, full); !slices.Equal(causesOf(r), []string{"queueing"}) {
		t.Error(causesOf(r))
	}
}

func TestVLLMsMeanIsOfTheSamePeriodAsTheEdges(t *testing.T) {
	withMeans := func() *traffic {
		all := newTraffic("a")
		for i, e := range all.engines {
			e.TTFT = &record.Mean{Count: 10, Mean: 1500 - 1425*float64(min(1, i/15))}
		}
		return all
	}
	// The requests of the slow half have left the ring, and the engine lines have not.
	all := withMeans()
	all.requests = all.requests[151:]
	if r := analyzed(Targets{}, all); *r.TTFT.EngineMean != 75 || len(r.Warnings) > 0 {
		t.Errorf("vLLM's mean is %v; %q", *r.TTFT.EngineMean, r.Warnings)
	}
	all = withMeans()
	all.engines = all.engines[:10]
	if r := analyzed(Targets{}, all); r.TTFT.EngineMean != nil || len(r.Warnings) != 1 {
		t.Errorf("vLLM's mean is %v; %q", r.TTFT.EngineMean, r.Warnings)
	}
}

func TestACacheOfFP8IsNotAdvisedToBe(t *testing.T) {
	for _, small := range []bool{false, true} {
		f := diagnose(func(t *traffic) {
			inQueue(t)
			t.eachEngine(func(e *record.Engine) { e.KVUsage, e.SmallKV = new(0.99), small })
		}).Findings[0]
		if f.Cause != "kv_pressure" || strings.Contains(f.Try, "fp8") == small {
			t.Errorf("%v: %+v", small, f)
		}
	}
}
