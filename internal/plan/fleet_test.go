package plan_test

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/model"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
	"ttftproxy/test/tape"
)

// turn is a request of a conversation.
type turn struct {
	tape.Call
	conversation int
}

// agents returns the turns of 16 conversations behind one system prompt, in order of time.
func agents() (turns []turn) {
	random := rand.New(rand.NewPCG(1, 2))
	for conversation := range 16 {
		at, blocks, tokens := 300+1500*float64(conversation), []model.Block{{Key: 1, Length: 800}}, 800
		for i := range 7 {
			length := 700 + random.IntN(600)
			blocks, tokens = append(slices.Clip(blocks), model.Block{Key: uint64(100*conversation + i + 2), Length: length}), tokens+length
			turns = append(turns, turn{tape.Call{Ms: at, Team: "agents", Stream: true, Usage: true, Shared: blocks, Prompt: tokens + 10, Output: 10 + random.IntN(60)}, conversation})
			at += 2500 + 2000*random.Float64()
		}
	}
	slices.SortFunc(turns, func(a, b turn) int { return cmp.Compare(a.Ms, b.Ms) })
	return turns
}

// fleet is two simulated replicas, and what differs about them.
type fleet struct {
	route  func(place int, t turn) int
	second func(*model.Server, []tape.Call)
	ownKey bool
	later  time.Duration // the second's tape begins
}

func inTurn(place int, _ turn) int { return place % 2 }

func together(_ int, t turn) int { return t.conversation % 2 }

func onOne(int, turn) int { return 0 }

func (f fleet) records(t *testing.T, q store.Query) *store.Selection {
	t.Helper()
	var calls [2][]tape.Call
	for place, turn := range agents() {
		to := f.route(place, turn)
		calls[to] = append(calls[to], turn.Call)
	}
	table := store.NewTable(q)
	for i, own := range calls {
		if len(own) == 0 {
			continue
		}
		server, options := tape.UsualServer(), tape.Options{Key: "shared"}
		if server.KVTokens = 500_000; i == 1 && f.second != nil {
			f.second(&server, own)
		}
		if f.ownKey {
			options.Key = ""
		}
		recording := tape.Simulate(fmt.Sprint("replica-", i), uint64(i), server, own)
		recording.Start = recording.Start.Add(time.Duration(i) * f.later)
		result, err := recording.Play(options)
		check(t, err)
		check(t, table.Read(recording.Name, bytes.NewReader(result.File)))
	}
	return table.Finish().Select(q)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// ask takes settings, and targets with a dot in them. It returns the plan, and its text with single spaces.
func ask(t *testing.T, records *store.Selection, load float64, words ...string) (*plan.Plan, string) {
	t.Helper()
	q := plan.Question{Load: load}
	for _, word := range words {
		if strings.Contains(word, ".") {
			targets, err := plan.ParseTargets(word)
			check(t, err)
			q.Targets = append(q.Targets, targets...)
		} else {
			check(t, q.Change(word))
		}
	}
	p, err := plan.Make(records, q)
	check(t, err)
	var text strings.Builder
	check(t, report.Plan{Plan: p}.WriteText(&text))
	return p, strings.Join(strings.Fields(text.String()), " ")
}

func expectIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in %s", part, text)
		}
	}
}

func TestEachRoutingIsPredictedFromTheRecordsOfAnother(t *testing.T) {
	records := map[string]*store.Selection{}
	for name, route := range map[string]func(int, turn) int{"in turn": inTurn, "together": together, "on one": onOne} {
		records[name] = fleet{route: route}.records(t, store.Query{})
	}
	for to, set := range map[string][]string{
		"in turn": {"replicas=2", "routing=round-robin"}, "together": {"replicas=2", "routing=prefix"}, "on one": {"replicas=1"},
	} {
		actual, _ := ask(t, records[to], 1)
		for from := range records {
			p, text := ask(t, records[from], 1, set...)
			if got, want := p.Predicted, actual.Recorded; math.Abs(*got.CachedShare-*want.CachedShare) > 0.04 || math.Abs(got.TTFT.Mean/want.TTFT.Mean-1) > 0.15 {
				t.Errorf("from %s to %s, want %.3f cached and %.0f ms: %s", from, to, *want.CachedShare, want.TTFT.Mean, text)
			}
		}
	}
}

func TestTheRecordedRoutingIsInferredOrUnknown(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, c := range []struct {
		fleet
		want model.Routing
	}{
		{fleet{route: inTurn}, model.RoundRobin},
		{fleet{route: together}, model.Prefix},
		{fleet{route: func(int, turn) int { return random.IntN(2) }}, plan.UnknownRouting},
		{fleet{route: together, ownKey: true}, plan.UnknownRouting},
		{fleet{route: onOne}, plan.UnknownRouting},
	} {
		p, text := ask(t, c.records(t, store.Query{}), 1, "replicas=3")
		if f := p.Fleet; f.RecordedRouting != c.want || strings.Contains(text, "do not show how requests are routed") != (c.want == plan.UnknownRouting) {
			t.Errorf("want %s: %+v: %s", c.want, f, text)
		}
	}
}

func TestUnchangedEachRequestStaysOnItsReplica(t *testing.T) {
	lopsided := fleet{route: func(_ int, t turn) int { return min(1, t.conversation%4) }}
	p, text := ask(t, lopsided.records(t, store.Query{}), 1)
	if *p.Predicted.TTFT != *p.Simulated.TTFT || math.Abs(p.Error.TTFT) > 5 || len(p.Warnings) > 0 {
		t.Error(text)
	}
	expectIn(t, text, "on 2 replicas, each with the requests that it had", "replicas 2 records")
}

func TestTheFewestReplicasMeetTheTargetAndOneFewerDoNot(t *testing.T) {
	records := fleet{route: inTurn}.records(t, store.Query{})
	const target = "ttft.mean=300ms"
	p, text := ask(t, records, 3, target, "routing=prefix")
	if p.MinReplicas <= 2 || p.MinReplicasByPrefix != 0 {
		t.Fatal(text)
	}
	expectIn(t, text, fmt.Sprintf("At load 3 they take %d replicas with prefix routing.", p.MinReplicas))
	for replicas, want := range map[int]bool{p.MinReplicas: true, p.MinReplicas - 1: false} {
		if sized, text := ask(t, records, 1, target, "routing=prefix", fmt.Sprint("replicas=", replicas)); (sized.MaxLoad >= 3) != want {
			t.Error(text)
		}
	}
	// In turn, each further replica only loses more hits.
	_, text = ask(t, records, 3, target)
	expectIn(t, text, "are missed even on", fmt.Sprintf("replicas with round-robin routing; with prefix routing, %d would do", p.MinReplicas))
	p, text = ask(t, records, 0.5, "ttft.mean=260ms")
	if expectIn(t, text, "they take 1 replica."); p.Predicted.TTFT.Mean < 260 {
		t.Errorf("two replicas were to miss what one meets: %s", text)
	}
}

func TestWithoutOneKeyNothingIsPromisedOfPrefixes(t *testing.T) {
	records := fleet{route: inTurn, ownKey: true}.records(t, store.Query{})
	if p, text := ask(t, records, 1, "routing=prefix"); p.Predicted != nil || !strings.Contains(p.Declined, "no label_key in common") {
		t.Error(text)
	}
	_, text := ask(t, records, 1, "replicas=1")
	expectIn(t, text, "taken to share nothing")
	if advice := advisor(t, records).RouteByPrefix(); advice != nil {
		t.Errorf("%+v", advice)
	}
}

func advisor(t *testing.T, records *store.Selection) *plan.Advisor {
	costs, err := plan.FitCosts(records)
	check(t, err)
	return plan.NewAdvisor(records, costs)
}

func TestAdviceQuotesWhatRoutingByPrefixWouldGain(t *testing.T) {
	actual, _ := ask(t, fleet{route: together}.records(t, store.Query{}), 1)
	gain := advisor(t, fleet{route: inTurn}.records(t, store.Query{})).RouteByPrefix().Gain
	if want := actual.Recorded.TTFT.Mean; math.Abs(gain.After/want-1) > 0.15 || gain.Before < 1.3*want {
		t.Errorf("%+v, where conversations kept together had %.0f ms", gain, want)
	}
}

func receivingKV(server *model.Server, calls []tape.Call) {
	server.Costs = model.Rates{Step: 22}.Costs()
	for i := range calls {
		calls[i].Options, calls[i].DeferMs = `,"kv_transfer_params":{"do_remote_prefill":true}`, 200
	}
}

func TestUnlikeReplicasAreNamedOrRefused(t *testing.T) {
	for want, f := range map[string]fleet{
		`the tpot.mean of "replica-1" is 1.`: {second: func(s *model.Server, _ []tape.Call) { s.Costs = s.Costs.Scaled(1.4, 1) }},
		"hold from 200000 to 500000 tokens":  {second: func(s *model.Server, _ []tape.Call) { s.KVTokens = 200_000 }},
		"on average 1 served at a time":      {later: time.Minute},
		"1 and 2 data-parallel engines":      {second: func(s *model.Server, _ []tape.Call) { s.Engines = 2 }},
		"prefill/decode pairs are not":       {second: receivingKV},
	} {
		f.route = together
		p, err := plan.Make(f.records(t, store.Query{}), plan.Question{Load: 1})
		if err == nil {
			expectIn(t, strings.Join(p.Warnings, "; "), want)
		} else {
			expectIn(t, err.Error(), want, "--where instance=")
		}
	}
}

func TestReplicasOfTwoModelsAreNoFleet(t *testing.T) {
	records := fleet{route: together}.records(t, store.Query{})
	records.Servers[1].Models = map[string]bool{"other": true}
	_, err := plan.Make(records, plan.Question{Load: 1})
	expectIn(t, fmt.Sprint(err), `"replica-1" serves "other"`, "--model")
}

func TestADecodePodsPromptsAreNoWork(t *testing.T) {
	decode := store.Query{Where: map[string]string{store.ByInstance: "replica-1"}}
	p, text := ask(t, fleet{route: together, second: receivingKV}.records(t, decode), 3)
	if p.Declined != "" || p.Fleet.Replicas != 1 || math.Abs(p.Predicted.TTFT.Mean/p.Recorded.TTFT.Mean-1) > 0.1 {
		t.Error(text)
	}
	expectIn(t, text, "a prefill pod computed prompts")
}
