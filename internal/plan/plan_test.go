package plan

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// oneAtATime serves a request in 100 ms: 20 for its first token, and 10 for each of eight more. So it can bear ten a second.
var oneAtATime = model.Fleet{Server: model.Server{Settings: model.Settings{TokenBudget: 1000, MaxSequences: 1}, Costs: model.Rates{Step: 10, PromptToken: 0.1}.Costs()}}

// eachSecond is half a minute of such requests, each of which had that TTFT.
func eachSecond(ttft float64) *workload {
	table := store.NewTable(store.Query{})
	for i := range 30 {
		table.AddRequest(&record.Request{
			ID: fmt.Sprint(i), Time: time.Unix(int64(i), 0), Stream: true, Outcome: record.OK, TTFT: &ttft, Duration: new(ttft + 80),
			Phases: &record.Phases{Engine: &ttft}, Tokens: &record.Tokens{Prompt: new(100), Output: new(9), Source: "usage"},
		})
	}
	all := table.Finish().Select(store.Query{})
	return newWorkload(all, all.Servers, all.Rows, 10)
}

func TestRoutingToTheIdlestIsToldFromChance(t *testing.T) {
	for _, want := range []model.Routing{model.LeastRequests, UnknownRouting} {
		random, table := rand.New(rand.NewPCG(1, 2)), store.NewTable(store.Query{})
		var ends [3][]float64
		for i, now := 0, 0.0; i < 200; i, now = i+1, now+500*random.ExpFloat64() {
			to, duration := random.IntN(3), 4000*random.ExpFloat64()
			for replica := range ends {
				ends[replica] = slices.DeleteFunc(ends[replica], func(end float64) bool { return end <= now })
			}
			for replica := range ends {
				if want == model.LeastRequests && len(ends[replica]) < len(ends[to]) {
					to = replica
				}
			}
			ends[to] = append(ends[to], now+duration)
			table.AddRequest(&record.Request{
				ID: fmt.Sprint(i), Instance: fmt.Sprint(to), Time: store.Time(now), Outcome: record.OK, Duration: &duration, Tokens: &record.Tokens{Prompt: new(100)},
			})
		}
		all := table.Finish().Select(store.Query{})
		if got := newWorkload(all, all.Servers, all.Rows, 10).inferRouting(); got != want {
			t.Errorf("%s is taken for %s", want, got)
		}
	}
}

func targets(t *testing.T, text string) []Target {
	parsed, err := ParseTargets(text)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestTheHighestLoadIsOneThatCanGoOnHoweverLooseTheTarget(t *testing.T) {
	for _, target := range []string{"ttft.p99=50ms", "ttft.p99=1h"} {
		s := search{eachSecond(20), targets(t, target), []correction{{20, 20}}, false}
		if got := s.maxLoad(oneAtATime); got < 9.7 || got > 10 {
			t.Errorf("%s is met up to load %v, where the engine is full at 10", target, got)
		}
	}
}

func TestATargetThatTheRecordingMissedIsMetByNoLoad(t *testing.T) {
	// The simulation gives 20 ms where 35 were recorded.
	for target, want := range map[string]bool{"ttft.p99=30ms": false, "ttft.p99=40ms": true} {
		s := search{eachSecond(35), targets(t, target), []correction{{35, 20}}, false}
		if got := s.maxLoad(oneAtATime); (got > 0) != want {
			t.Errorf("%s is met up to load %v", target, got)
		}
	}
}

func TestATargetWhoseFigureIsFarFromItsSimulationIsDeclined(t *testing.T) {
	m := &simulation{workload: eachSecond(50)}
	m.asItWas = m.simulate(oneAtATime, m.pace, 1)
	var p Plan
	if corrections, err := p.correct(m, targets(t, "ttft.p99=1s")); err != nil || corrections != nil || !strings.Contains(p.Declined, "was 50 ms, and is simulated as 20") {
		t.Errorf("%v: %+v", err, p)
	}
}

func TestBeyondTheFullLoadEachRequestWaitsLongerThanTheLast(t *testing.T) {
	// They come every 50 ms, and take 100.
	latencies := eachSecond(20).simulate(oneAtATime, pace{load: 20}, 1)
	for i := range 30 {
		if l, want := latencies.at(i), 20+50*float64(i); math.Abs(float64(l.ttft)-want) > 0.01 {
			t.Fatalf("request %d has a TTFT of %v, want %v", i, l.ttft, want)
		}
	}
}

func TestTargetsAreReadInBothSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"ttft=2s, tpot=200ms":      "ttft.p99 2000; tpot.p99 200; ",
		"team=chat:TTFT.p90=500ms": "team chat ttft.p90 500; ",
		"model=a:b:e2e.mean=1m":    "model a:b e2e.mean 60000; ",
		"ttft=2":                   "is not like",
		"ttft.p95=1s":              "ttft.p95 1000; ",
		"ttft.p97=1s":              "is not like",
		"itl=1s":                   "is not like",
		"ttft=-1s":                 "is not like",
		"chat:ttft=1s":             "is not NAME=VALUE",
	} {
		parsed, err := ParseTargets(text)
		var got string
		for _, target := range parsed {
			got += fmt.Sprint(target.Name(), " ", target.Limit, "; ")
		}
		if got != want && !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}

func TestSettingsAreReadAsVLLMSpellsThem(t *testing.T) {
	for text, want := range map[string]string{
		"--max_num_seqs=64":      "[{max-num-seqs 64 set <nil>}] 0  <nil>",
		"--no-async-scheduling":  "[{async-scheduling 0 set <nil>}] 0  <nil>",
		"async-scheduling":       "[{async-scheduling 1 set <nil>}] 0  <nil>",
		"replicas=3":             "[] 3  <nil>",
		"routing=Least_Requests": "[] 0 least-requests <nil>",
		"replicas=0":             "from 1 to 1000",
		"routing=":               "round-robin, least-requests or prefix",
		"max-num-seqs=0":         "from 1 to 65536",
		"dtype=half":             "cannot be simulated",
	} {
		var q Question
		if err := q.Change(text); !strings.Contains(fmt.Sprintln(q.Set, q.Replicas, q.Routing, err), want) {
			t.Errorf("%q gave %+v, %v", text, q, err)
		}
	}
}
