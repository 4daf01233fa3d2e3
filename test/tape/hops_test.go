package tape

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/report"
	"ttftproxy/internal/store"
)

// agentsOn deals the turns of some conversations to two simulated replicas.
func agentsOn(kvTokens int, replicaOf func(conversation, turn int) int) (tapes []*Tape) {
	random, calls := rand.New(rand.NewPCG(1, 2)), [2][]Call{}
	for conversation := range 24 {
		at, blocks, tokens := 300+2500*float64(conversation), []model.Block{{Key: 1, Length: 800}}, 800
		for turn := range 6 {
			length := 700 + random.IntN(600)
			blocks, tokens = append(slices.Clip(blocks), model.Block{Key: uint64(100*conversation + turn + 2), Length: length}), tokens+length
			to := replicaOf(conversation, turn)
			calls[to] = append(calls[to], Call{Ms: at, Team: "agents", Stream: true, Usage: true, Shared: blocks, Prompt: tokens + 10, Output: 40})
			at += 2500 + 1000*random.Float64()
		}
	}
	for i, own := range calls {
		slices.SortFunc(own, func(a, b Call) int { return cmp.Compare(a.Ms, b.Ms) })
		server := UsualServer()
		server.KVTokens = kvTokens
		tapes = append(tapes, Simulate(fmt.Sprint("replica-", i), uint64(i), server, own))
	}
	return tapes
}

func inTurn(conversation, turn int) int { return (conversation + turn) % 2 }

func together(conversation, _ int) int { return conversation % 2 }

func playAll(t *testing.T, key string, tapes ...*Tape) (results []*Result) {
	t.Helper()
	for _, tape := range tapes {
		r, err := tape.Play(Options{Key: key})
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, r)
	}
	return results
}

func readAll(t *testing.T, q store.Query, id string, results ...*Result) *store.Selection {
	t.Helper()
	table := store.NewTable(q)
	table.Keep = store.HasID(id)
	for _, r := range results {
		if err := table.Read("records", bytes.NewReader(r.File)); err != nil {
			t.Fatal(err)
		}
	}
	return table.Finish().Select(q)
}

func diagnoseAll(t *testing.T, results ...*Result) *analysis.Report {
	t.Helper()
	return analysis.Diagnose(readAll(t, store.Query{}, "", results...), analysis.Targets{})
}

func explainIn(t *testing.T, id string, results ...*Result) (*analysis.Explanation, string) {
	t.Helper()
	s := readAll(t, store.Query{}, id, results...)
	e, err := analysis.Explain(s, s.Kept, id)
	if err != nil {
		t.Fatal(err)
	}
	return e, strings.Join(report.Explanation{Explanation: e}.Paragraphs(), " ")
}

func causesIn(r *analysis.Report) (causes []string) {
	for _, f := range r.Findings {
		causes = append(causes, f.Cause)
	}
	return causes
}

func lacks(r *analysis.Report, words string) bool {
	return slices.ContainsFunc(r.Missing, func(m analysis.Missing) bool { return strings.Contains(m.What+m.Fix, words) })
}

func TestConversationsThatBounceAreOnTheWrongReplica(t *testing.T) {
	results := playAll(t, "one", agentsOn(1e6, inTurn)...)
	bounced, kept := diagnoseAll(t, results...), diagnoseAll(t, playAll(t, "one", agentsOn(1e6, together)...)...)
	if !slices.Contains(causesIn(bounced), "wrong_replica") || slices.Contains(causesIn(kept), "wrong_replica") {
		t.Fatalf("in turn %v, and together %v", causesIn(bounced), causesIn(kept))
	}
	var all float64
	for _, tokens := range bounced.Reuse {
		all += tokens
	}
	// These prompts are one message each, so no mark falls just where two part.
	if possible := *bounced.CachedShare + bounced.Reuse["elsewhere"]/all; possible > *kept.CachedShare || possible < *kept.CachedShare-0.05 {
		t.Errorf("the hit rate could be %.3f, and with conversations kept together it is %.3f", possible, *kept.CachedShare)
	}
	e, text := explainIn(t, results[1].Records[20].ID, results...)
	if e.Replica != "replica-1" || e.CachedOn != "replica-0" || e.Request.Reuse.Elsewhere < 500 || !strings.Contains(text, "another replica, replica-0") {
		t.Errorf("%+v: %s", e.Request.Reuse, text)
	}
}

func TestWhatTheOtherReplicaHasEvictedIsNotElsewhere(t *testing.T) {
	if r := diagnoseAll(t, playAll(t, "one", agentsOn(9000, inTurn)...)...); r.Reuse["elsewhere"] > 0.15*r.Reuse["new"] {
		t.Errorf("caches that hold one prompt: %v", r.Reuse)
	}
}

func TestReplicasWithDifferentKeysCannotBeCompared(t *testing.T) {
	tapes := agentsOn(1e6, inTurn)
	r := diagnoseAll(t, playAll(t, "", tapes...)...)
	if slices.Contains(causesIn(r), "wrong_replica") || r.Reuse["elsewhere"] > 0 || !lacks(r, "cannot tell") {
		t.Errorf("%v, %v", causesIn(r), r.Missing)
	}
	if r := diagnoseAll(t, playAll(t, "one", tapes...)...); lacks(r, "cannot tell") {
		t.Errorf("with one key: %v", r.Missing)
	}
}

// balancer is what lies between a front and its replicas.
type balancer struct {
	ms            float64 // before it passes a request on
	buffers, mute bool    // it holds a reply until its end; it drops the replica's headers
	skew          time.Duration
}

// frontOf makes the tape of a proxy before the balancer. Only there do requests have the team "front".
func (b balancer) frontOf(tapes []*Tape, results []*Result) *Tape {
	front := &Tape{Name: "front", Start: simulatedStart.Add(b.skew)}
	for i, tape := range tapes {
		ends := map[int]float64{}
		for _, e := range tape.Events {
			ends[e.N] = e.Ms
		}
		for _, e := range tape.Events {
			switch {
			case e.N == 0:
				continue
			case e.Kind == "request":
				e.Ms, e.Headers = e.Ms-b.ms, map[string]string{"X-Team": "front", "X-Request-Id": fmt.Sprint(e.N + 1000*i)}
			case b.buffers:
				e.Ms = ends[e.N]
			}
			if e.Kind == "head" && !b.mute {
				e.Headers = map[string]string{"X-Timing-Id": results[i].Records[e.N].ID}
			}
			e.N += 1000 * i
			front.Events = append(front.Events, e)
		}
	}
	slices.SortStableFunc(front.Events, func(a, b Event) int { return cmp.Compare(a.Ms, b.Ms) })
	return front
}

func TestAFrontsRecordsAreJoinedToTheReplicas(t *testing.T) {
	tapes := agentsOn(1e6, together)
	for i, tape := range tapes {
		for j := range tape.Events {
			tape.Events[j].Text = strings.ReplaceAll(tape.Events[j].Text, "cmpl-", fmt.Sprint("cmpl-", i, "-"))
		}
	}
	replicas := playAll(t, "one", tapes...)
	alone := diagnoseAll(t, replicas...)
	behind := func(b balancer) []*Result { return append(playAll(t, "one", b.frontOf(tapes, replicas)), replicas...) }
	for _, c := range []struct {
		balancer
		first string
	}{
		{balancer{ms: 2}, alone.Findings[0].Cause}, {balancer{ms: 2, mute: true}, alone.Findings[0].Cause}, {balancer{ms: 2, mute: true, skew: 5 * time.Second}, alone.Findings[0].Cause},
		{balancer{ms: 250}, "router"}, {balancer{ms: 2, buffers: true, skew: -5 * time.Second}, "buffering"},
	} {
		r := diagnoseAll(t, behind(c.balancer)...)
		phases, teams := r.Waterfall.Mean.Phases, r.Groups["team"]
		if r.Requests != alone.Requests || math.Abs(phases["router"]-c.ms) > 0.01 || r.Findings[0].Cause != c.first || len(teams) != 1 || teams[0].Value != "front" {
			t.Errorf("%+v: %d requests of %d, %v, %v", c, r.Requests, alone.Requests, phases, causesIn(r))
		}
		if want := alone.TTFT.Mean + c.ms + phases["buffering"]; math.Abs(r.TTFT.Mean-want) > 0.01 || (phases["buffering"] > 500) != c.buffers {
			t.Errorf("%+v: TTFT %v, want %v; %v", c, r.TTFT.Mean, want, phases)
		}
	}

	all := behind(balancer{ms: 2})
	if got := readAll(t, store.Query{Where: map[string]string{"team": "front"}}, "", all...); len(got.Rows) != alone.Requests {
		t.Errorf("the front's label selects %d requests of %d", len(got.Rows), alone.Requests)
	}
	byFront, text := explainIn(t, all[0].Records[1030].ID[:8], all...)
	byReplica, _ := explainIn(t, all[2].Records[30].ID, all...)
	parts := func(e *analysis.Explanation) string {
		text, _ := json.Marshal([]any{e.Request.ID, e.Request.TTFT, e.Request.Phases, e.Request.Causes, e.Request.Labels, e.Request.Hops, e.WaitedFor, e.Lost})
		return string(text)
	}
	if parts(byFront) != parts(byReplica) || !strings.Contains(text, "served by replica-1") || !strings.Contains(text, "2.0 ms between") {
		t.Errorf("%s\n%s\n%s", parts(byFront), parts(byReplica), text)
	}

	middle := balancer{ms: 2}.frontOf(tapes, replicas)
	outer := balancer{ms: 3}.frontOf([]*Tape{middle}, []*Result{{Records: all[0].Records}})
	outer.Name = "outer"
	for _, files := range [][]*Result{all, replicas} {
		if r := diagnoseAll(t, append(playAll(t, "one", outer), files...)...); r.Requests != alone.Requests || math.Abs(r.Waterfall.Mean.Phases["router"]-5) > 0.01 {
			t.Errorf("a chain, of which %d files were read: %d requests, %v", 1+len(files), r.Requests, r.Waterfall.Mean.Phases)
		}
	}

	front := diagnoseAll(t, all[0])
	if len(front.Findings) > 0 || front.Causes != nil || !lacks(front, "before a balancer") || bytes.Contains(all[0].File, []byte(`"kind":"ledger"`)) {
		t.Errorf("a front alone: %v, %v", causesIn(front), front.Missing)
	}
}

func TestAReplicasClockChangesNoFigure(t *testing.T) {
	tapes := agentsOn(1e6, inTurn)
	replicas := playAll(t, "one", tapes...)
	front := playAll(t, "one", balancer{ms: 2}.frontOf(tapes, replicas))[0]
	want, _ := json.Marshal(diagnoseAll(t, front, replicas[0], replicas[1]))
	tapes[1].Start = tapes[1].Start.Add(-5 * time.Second)
	if got, _ := json.Marshal(diagnoseAll(t, front, replicas[0], playAll(t, "one", tapes[1])[0])); !bytes.Equal(got, want) {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAClientThatLeavesUnansweredIsCountedOnce(t *testing.T) {
	tape := &Tape{Name: "replica", Start: simulatedStart}
	tape.Events = slices.DeleteFunc(Simulate("", 1, UsualServer(), MixedLoad(1, 40, 4)).Events, func(e Event) bool { return e.N == 7 && e.Kind != "request" })
	sent := tape.Events[slices.IndexFunc(tape.Events, func(e Event) bool { return e.N == 7 })].Ms
	tape.Events = append(tape.Events, Event{Kind: "cancel", N: 7, Ms: sent + 1500})
	slices.SortStableFunc(tape.Events, func(a, b Event) int { return cmp.Compare(a.Ms, b.Ms) })
	replica := playAll(t, "", tape)
	front := balancer{ms: 1, skew: 5 * time.Second}.frontOf([]*Tape{tape}, replica)
	for i := range front.Events {
		delete(front.Events[i].Headers, "X-Request-Id")
	}
	if r := diagnoseAll(t, replica[0], playAll(t, "", front)[0]); r.Requests != 40 || r.Outcomes[record.ClientGone] != 1 {
		t.Errorf("%d requests: %v", r.Requests, r.Outcomes)
	}
}

func TestAPrefillPodsHalfAndADecodePodsAreOneRequest(t *testing.T) {
	var prefills, decodes []Call
	for i := range 80 {
		prefills = append(prefills, Call{Ms: 300 + 700*float64(i), Team: "rag", Prompt: 3000, Output: 1, Options: `,"kv_transfer_params":{"do_remote_decode":true}`})
	}
	first := playAll(t, "one", Simulate("prefill", 1, UsualServer(), prefills))[0]
	for i, c := range prefills {
		c.Ms, c.Options = c.Ms+*first.Records[i+1].Duration+1, `,"kv_transfer_params":{"do_remote_prefill":true}`
		c.Stream, c.Usage, c.Output, c.DeferMs = true, true, 90, 400
		decodes = append(decodes, c)
	}
	server := UsualServer()
	server.Costs = model.Rates{Step: 22}.Costs()
	tape := Simulate("decode", 2, server, decodes)
	tape.Start = tape.Start.Add(5 * time.Second)
	second := playAll(t, "one", tape)[0]

	r := diagnoseAll(t, first, second)
	if r.Requests != 80 || r.Findings[0].Cause != "kv_transfer" || slices.Contains(causesIn(r), "wrong_replica") || lacks(r, "half") {
		t.Errorf("%d requests, %v, %v", r.Requests, causesIn(r), r.Missing)
	}
	for _, id := range []string{first.Records[40].ID, second.Records[40].ID} {
		e, text := explainIn(t, id, first, second)
		prefill := *first.Records[40].Duration
		if h := e.Halves; h == nil || math.Abs(h.Prefill-prefill) > 0.01 || math.Abs(h.Transfer-400) > 45 || h.FirstToken > 100 ||
			math.Abs(*e.Request.TTFT-prefill-*second.Records[40].TTFT) > 0.01 {
			t.Errorf("%+v: %s", h, text)
		}
	}
	for half, result := range map[string]*Result{"prefill half": first, "decode half": second} {
		r := diagnoseAll(t, result)
		_, text := explainIn(t, result.Records[40].ID, result)
		if !lacks(r, half) || lacks(r, `"stream": true`) || !strings.Contains(text, half) || (result == second && !slices.Equal(causesIn(r), []string{"kv_transfer"})) {
			t.Errorf("%s: %v, %v, %s", half, causesIn(r), r.Missing, text)
		}
	}
}

func TestHalvesThatAreSentAtOnceHaveThePrefillOnlyOnce(t *testing.T) {
	var prefills, decodes []Call
	for i := range 30 {
		prefills = append(prefills, Call{Ms: 300 + 900*float64(i), Prompt: 2000 + 100*i, Output: 1, Options: `,"kv_transfer_params":{"do_remote_decode":true}`})
	}
	first := playAll(t, "", Simulate("prefill", 1, UsualServer(), prefills))[0]
	for i, c := range prefills {
		decodes = append(decodes, Call{Ms: c.Ms, Prompt: 20, Stream: true, Output: 50, DeferMs: *first.Records[i+1].Duration, Options: `,"kv_transfer_params":{"do_remote_prefill":true}`})
	}
	tape := Simulate("decode", 2, UsualServer(), decodes)
	tape.Start = tape.Start.Add(400 * time.Millisecond)
	second := playAll(t, "", tape)[0]
	if both, alone := diagnoseAll(t, first, second), diagnoseAll(t, second); both.Requests != 30 || both.TTFT.Mean != alone.TTFT.Mean {
		t.Errorf("%d requests with a TTFT of %v, and the decode pod saw %v", both.Requests, both.TTFT.Mean, alone.TTFT.Mean)
	}
}

func TestEachReplicasFirstSightOfASystemPromptIsNoWrongReplica(t *testing.T) {
	var tapes []*Tape
	for replica := range 3 {
		var calls []Call
		for i := range 9 {
			system := []model.Block{{Key: uint64(1 + (i+replica)%3), Length: 5000}}
			calls = append(calls, Call{Ms: 300 + 2000*float64(i), Stream: true, Usage: true, Shared: system, Prompt: 5050 + 40*replica, Output: 100})
		}
		server := UsualServer()
		server.KVTokens = 1e6
		tapes = append(tapes, Simulate(fmt.Sprint("replica-", replica), uint64(replica), server, calls))
	}
	if r := diagnoseAll(t, playAll(t, "one", tapes...)...); r.Reuse["elsewhere"] > 0 {
		t.Errorf("%v, %v", r.Reuse, causesIn(r))
	}
}

func TestAFailedAttemptIsNotTheBalancersTime(t *testing.T) {
	line := func(id, instance string, second int, more string) string {
		return fmt.Sprintf(`{"v":1,"kind":"request","id":"%032s","instance":%q,"time":"2026-01-01T00:00:%02dZ","endpoint":"chat","stream":true,"request_id":"q",%s}`+"\n", id, instance, second, more)
	}
	file := line("a", "one", 0, `"status":503,"outcome":"http_error","duration_ms":999`) +
		line("b", "two", 1, `"status":200,"outcome":"ok","ttft_ms":50,"duration_ms":500`) +
		line("c", "front", 0, fmt.Sprintf(`"status":200,"outcome":"ok","ttft_ms":1050,"duration_ms":1500,"dialect":"balancer","labels":{"team":"a"},"upstream_id":"%032s"`, "b")) +
		line("d", "front", 30, fmt.Sprintf(`"status":200,"outcome":"ok","dialect":"balancer","upstream_id":"%032s"`, "e")) +
		line("e", "two", 30, `"status":200,"outcome":"ok"`)
	records := &Result{File: []byte(file)}
	r := analysis.Diagnose(readAll(t, store.Query{Where: map[string]string{"team": "a"}}, "", records), analysis.Targets{})
	if !slices.Equal(causesIn(r), []string{"errors"}) || r.TTFT.Mean != 1050 || diagnoseAll(t, records).Requests != 3 {
		t.Errorf("%v, TTFT %v", causesIn(r), r.TTFT.Mean)
	}
}

func TestReplicasWhoseRepliesAllHaveOneIDAreNoFronts(t *testing.T) {
	tapes := agentsOn(1e6, inTurn)
	for _, tape := range tapes {
		for i := range tape.Events {
			tape.Events[i].Text = regexp.MustCompile(`cmpl-\d+`).ReplaceAllString(tape.Events[i].Text, "cmpl-same")
		}
	}
	if r := diagnoseAll(t, playAll(t, "one", tapes...)...); r.Requests != 144 || lacks(r, "before a balancer") {
		t.Errorf("%d requests, %v", r.Requests, r.Missing)
	}
}
