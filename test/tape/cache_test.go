package tape

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/model"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// cachedTapes are those from the lab, in which most prompts repeat an earlier one.
var cachedTapes = []string{"cached-agents", "warm-cache", "changed-prefix", "changed-parts", "small-cache", "large-cache"}

func TestEachRequestsCachedTokensAreFound(t *testing.T) {
	for _, name := range cachedTapes {
		tape := named(t, name)
		records := play(t, tape, Options{}).Records
		if s := ScoreReuse(tape.Truths(), records, nil); s.Cached.Of < 80 || !s.Cached.AtLeast(97) || math.Abs(s.HitRate-s.Stated) > 0.02 {
			t.Errorf("%s: %+v", name, s)
		}
		for n, r := range records {
			sum := 0
			for _, tokens := range r.Reuse.Values() {
				sum += tokens
			}
			if prompt := cmp.Or(r.Tokens.Prompt, r.Tokens.PromptEstimate); sum != *prompt || min(r.Reuse.New, r.Reuse.Evicted, r.Reuse.Unexplained) < 0 {
				t.Errorf("%s, request %d: %+v, of %d tokens", name, n, r.Reuse, *prompt)
			}
		}
	}
}

// parts returns the texts of a tape's request, by the names that a record has for them.
func parts(t *testing.T, body string) (names, texts []string) {
	var request struct {
		Tools    json.RawMessage
		Messages []struct{ Content string }
	}
	if err := json.Unmarshal([]byte(body), &request); err != nil {
		t.Fatal(err)
	}
	names, texts = []string{"tools"}, []string{string(request.Tools)}
	for i, m := range request.Messages {
		names, texts = append(names, fmt.Sprintf("messages[%d]", i)), append(texts, m.Content)
	}
	return names, texts
}

// firstDifference is the truth of changed_at: where two bodies part.
func firstDifference(t *testing.T, body, earlier string) (part string, at int) {
	names, texts := parts(t, body)
	_, others := parts(t, earlier)
	for i, text := range texts[:min(len(texts), len(others))] {
		if text != others[i] {
			for at < min(len(text), len(others[i])) && text[at] == others[i][at] {
				at++
			}
			return names[i], at
		}
	}
	return "", 0
}

func TestEachChangeIsPlaced(t *testing.T) {
	for team, c := range map[string]struct {
		tape, part string
		changes    func(n int, texts []string) bool // given how many of the team's came before
	}{
		"support":   {"changed-prefix", "messages[0]", func(_ int, texts []string) bool { return strings.Contains(texts[1], "It is now") }},
		"tools":     {"changed-parts", "tools", func(n int, _ []string) bool { return n > 0 }},
		"documents": {"changed-parts", "messages[1]", func(n int, _ []string) bool { return n > 0 }},
		"history":   {"changed-parts", "messages[1]", func(_ int, texts []string) bool { return len(texts) == 11 }},
	} {
		tape, bodies, sent := named(t, c.tape), map[string]string{}, 0
		records := play(t, tape, Options{}).Records
		var placed Share
		for _, e := range tape.Events {
			if e.Kind != "request" || e.Headers["X-Team"] != team {
				continue
			}
			bodies[records[e.N].ID] = e.Body
			_, texts := parts(t, e.Body)
			change := records[e.N].Reuse.ChangedAt
			if sent++; change != nil {
				part, at := firstDifference(t, e.Body, bodies[change.Like])
				placed.add(change.Part == c.part && part == c.part && math.Abs(float64(change.Byte-at)) <= 1024)
			} else if c.changes(sent-1, texts) {
				placed.add(false)
			}
		}
		if t.Logf("%s: %v", team, placed); placed.Of < 15 || !placed.AtLeast(90) {
			t.Errorf("%s: %v", team, placed)
		}
	}
}

func TestUniquePromptsAndGrowingConversationsNeverChange(t *testing.T) {
	eachTape(t, func(t *testing.T, tape *Tape) {
		for n, r := range play(t, tape, Options{}).Records {
			if r.Reuse != nil && r.Reuse.Changed > 0 && (!strings.HasPrefix(tape.Name, "changed") || r.Labels["team"] == "chat") {
				t.Errorf("request %d: %+v", n, r.Reuse.ChangedAt)
			}
		}
	})
}

// waitedFor is the truth of how long some teams' streams waited for one team's prompts.
func waitedFor(tape *Tape, culprits string, victims func(team string) bool) (ms float64) {
	teams := map[int]string{}
	for _, e := range tape.Events {
		teams[e.N] = cmp.Or(teams[e.N], e.Headers["X-Team"])
	}
	steps := slices.DeleteFunc(slices.Clone(tape.Events), func(e Event) bool { return e.Kind != "step" })
	for _, truth := range tape.Truths() {
		for n, work := range (judge{steps: steps, truth: truth}).promptWork() {
			if teams[n] == culprits && victims(teams[truth.N]) {
				ms += work
			}
		}
	}
	return ms
}

func TestATimestampIsNamedWithWhoWhereSinceWhenAndItsCost(t *testing.T) {
	tape, f := named(t, "changed-prefix"), analyze(t, "changed-prefix", store.Query{}).Findings[0]
	first := tape.Events[slices.IndexFunc(tape.Events, func(e Event) bool { return strings.Contains(e.Body, "It is now") })]
	if f.Cause != "prefix_changed" || f.CausedBy[0].Labels["team"] != "support" || f.ChangedAt.Part != "messages[0]" || f.ChangedAt.Role != "system" ||
		f.ChangedAt.Byte < 50 || f.ChangedAt.Byte > 220 || f.Since.Sub(tape.At(first.Ms)).Abs() > time.Millisecond || f.Advice.Gain.After > f.Advice.Gain.Before/3 {
		t.Errorf("%+v, at %+v", f, f.ChangedAt)
	}
	within(t, "what it cost others", 1e3*f.Evidence["others_s"], waitedFor(tape, "support", func(team string) bool { return team != "support" }), 20)

	victims := analyze(t, "changed-prefix", store.Query{Where: map[string]string{"team": "chat"}}).Findings[0]
	if victims.Cause != "prefix_changed" || victims.ChangedAt != nil || strings.Contains(victims.Summary, "messages") {
		t.Errorf("a report of the victims tells of the culprit's prompts: %+v", victims)
	}
}

func TestASmallCachePredictsALargeOne(t *testing.T) {
	large := planOf(t, table(t, named(t, "large-cache")), plan.Question{Load: 1})
	p := planOf(t, table(t, named(t, "small-cache")), plan.Question{Load: 1, Set: []plan.Setting{{Flag: plan.KVTokens, Value: large.Settings.Get(plan.KVTokens)}}})
	truth := ScoreReuse(named(t, "large-cache").Truths(), play(t, named(t, "large-cache"), Options{}).Records, nil).HitRate
	if math.Abs(*p.Predicted.CachedShare-truth) > 0.03 || *p.Recorded.CachedShare > truth-0.3 {
		t.Errorf("from a hit rate of %v it predicts %v, and the truth is %v", *p.Recorded.CachedShare, *p.Predicted.CachedShare, truth)
	}
	within(t, "the mean TTFT", p.Predicted.TTFT.Mean, large.Recorded.TTFT.Mean, 15)
}

// agentsAndRAG has an agent send 30,000 tokens, 99% of them cached, every 0.7 s, and team rag 7,000 new ones every 3.5 s, beside chat.
// The agent's very first prompt is done before that begins.
func agentsAndRAG(seed uint64, change func(*Call)) (calls []Call) {
	random := rand.New(rand.NewPCG(seed, 0))
	add := func(every float64, c Call) {
		for c.Ms, c.Stream = 6000+every*random.Float64(), true; c.Ms < 66_000; c.Ms += every * (0.5 + random.Float64()) {
			own := c
			change(&own)
			calls = append(calls, own)
		}
	}
	agent := Call{Ms: 300, Team: "agent", Stream: true, Prompt: 30_000, Output: 40, Shared: []model.Block{{Key: 1, Length: 29_700}}}
	add(700, agent)
	change(&agent)
	calls = append(calls, agent)
	add(3500, Call{Team: "rag", Prompt: 7000, Output: 40})
	add(400, Call{Team: "chat", Prompt: 100, Output: 60})
	slices.SortFunc(calls, func(a, b Call) int { return cmp.Compare(a.Ms, b.Ms) })
	return calls
}

func asItIs(*Call) {}

func TestCachedPromptsAreNotTakenForWork(t *testing.T) {
	for name, change := range map[string]func(*Call){
		"default flags":                     asItIs,
		"cached_tokens, after long replies": func(c *Call) { c.Usage, c.TellsCached, c.Output = true, true, 200 },
		"an image": func(c *Call) {
			if c.Team == "agent" {
				*c = Call{Ms: c.Ms, Team: "vision", Stream: true, Prompt: 330, Output: 40, ImageTokens: 300, ImageBytes: 1_200_000}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tape := Simulate(name, 1, UsualServer(), agentsAndRAG(1, change))
			var forecast *timing.Expected
			result := play(t, tape, Options{Before: func(e *Event, now time.Time, m *timing.Meter) {
				if e == &tape.Events[len(tape.Events)-1] {
					forecast = m.Predict(now, 20_000).TTFT
				}
			}})
			if s := tape.ScoreSchedule(tape.Truths(), result.Records, nil); !s.Prompts.AtLeast(90) || !s.Culprit.AtLeast(90) || s.Culprit.Of < 40 {
				t.Errorf("prompts %v, culprits %v", s.Prompts, s.Culprit)
			}
			r := analysis.Analyze(tableOf(t, store.NewTable(store.Query{}), result), analysis.Targets{})
			i := slices.Index(causesOf(r), "prefill_stalls")
			if i < 0 || r.Findings[i].CausedBy[0].Labels["team"] != "rag" || slices.Contains(causesOf(r), "low_throughput") {
				t.Errorf("%+v", r.Findings)
			}
			_, prefill := tape.TrueCosts()
			within(t, "the prefill cost", r.Costs.PrefillPerToken.Value, prefill, 10)
			alone := Simulate("alone", 1, UsualServer(), []Call{{Prompt: 20_000, Output: 2, Stream: true}}).Truths()[0]
			within(t, "the forecast for 20,000 tokens", forecast.P50, alone.FirstToken, 25)
		})
	}
}

func TestAThresholdDoesNotChangeTheCostsOfCachedTraffic(t *testing.T) {
	shorter := UsualServer()
	shorter.LongPrefill = 512
	tapes := []*Tape{Simulate("a", 1, UsualServer(), agentsAndRAG(1, asItIs)), Simulate("b", 2, shorter, agentsAndRAG(2, asItIs))}
	compare := func(o Options) *analysis.Comparison {
		selected := func(tape *Tape) *store.Selection { return tableOf(t, store.NewTable(store.Query{}), play(t, tape, o)) }
		return analysis.CompareCosts(selected(tapes[0]), selected(tapes[1]), 5)
	}
	if c := compare(Options{}); c.Verdict != analysis.NoChange {
		t.Errorf("%+v", c)
	}
	if c := compare(Options{Unread: true}); c.Verdict != analysis.Inconclusive || c.Metrics[0].Low != nil {
		t.Errorf("with prompts unread: %+v", c)
	}
}

func TestEachDataParallelEngineHasItsOwnCache(t *testing.T) {
	server := UsualServer()
	server.Engines = 2
	conversation := 0
	tape := Simulate("two", 1, server, agentsAndRAG(1, func(c *Call) {
		if c.Team == "agent" { // each is sent three times
			conversation++
			c.Prompt, c.Shared = 3000, []model.Block{{Key: uint64(1 + conversation/3), Length: 2900}}
		}
	}))
	records := play(t, tape, Options{}).Records
	var missed record.Reuse
	for _, r := range records {
		if r.Reuse != nil {
			missed.Evicted, missed.Unexplained = missed.Evicted+r.Reuse.Evicted, missed.Unexplained+r.Reuse.Unexplained
		}
	}
	if s := ScoreReuse(tape.Truths(), records, nil); !s.Cached.AtLeast(90) || missed.Evicted > 0 || missed.Unexplained == 0 {
		t.Errorf("%+v; missed %+v", s, missed)
	}
}
