package report

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Explanation is one request's, and the way to show it. In JSON it is that explanation.
type Explanation struct {
	*analysis.Explanation
	Phases bool `json:"-"` // are shown beside the causes, and not just in their place
}

// WriteText prints the explanation for a terminal.
func (e Explanation) WriteText(w io.Writer) error {
	var out strings.Builder
	r := e.Request
	wrap(&out, "", "", printable(e.heading()))
	for _, paragraph := range e.Paragraphs() {
		out.WriteString("\n")
		wrap(&out, "", "", paragraph)
	}
	causes, phases := table{{"Cause (inferred)", "ms"}}, table{{"Phase", "ms"}}
	for c, ms := range r.Causes.Values() {
		if ms != nil {
			causes = append(causes, []string{strings.ToLower(record.CauseTerms[c].Title), show("%.1f", ms)})
		}
	}
	for name, ms := range r.Phases.All {
		phases = append(phases, []string{phaseTitle(name), show("%.1f", &ms)})
	}
	if c := r.Causes; !e.Phases && c != nil && c.OwnPrompt != nil {
		phases = nil
	}
	writeTables(&out, e.halvesTable(), causes, phases, othersTable("Waited for", e.WaitedFor), othersTable("Delayed", e.Delayed))
	if len(e.AlsoMatching) > 0 {
		out.WriteString("\n")
		wrap(&out, "", "", printable("Earlier requests have that id too: "+strings.Join(e.AlsoMatching, ", ")))
	}
	return finish(w, &out, e.Warnings)
}

// Paragraphs tell the request's story.
func (e Explanation) Paragraphs() (paragraphs []string) {
	for _, text := range []string{e.firstToken(), e.hops(), e.reuse(), e.afterwards() + e.silence(), e.unread(), e.effect()} {
		if text != "" {
			paragraphs = append(paragraphs, printable(strings.TrimSpace(text)))
		}
	}
	return paragraphs
}

func (e Explanation) heading() string {
	r := e.Request
	facts := []string{store.LabelText(r.Labels), r.Model, r.Endpoint, cmp.Or(string(r.Outcome), "running")}
	if r.Outcome == record.HTTPError && r.Status != 0 {
		facts = append(facts, fmt.Sprint("status ", r.Status))
	}
	facts = slices.DeleteFunc(facts, func(fact string) bool { return fact == "" })
	return fmt.Sprintf("%s at %s (%s)", r.ID, r.Time.UTC().Format(time.RFC3339), strings.Join(facts, ", "))
}

func (e Explanation) firstToken() string {
	r := e.Request
	lasted := millis(stats.ValueOf(r.Duration).Or(0))
	switch {
	case r.TTFT != nil:
	case r.IsSession():
		return "It is a WebSocket session, whose messages are not read, so it has no TTFT. It lasted " + lasted + "."
	case r.Unmeasured != "":
		return "It has no TTFT. It took " + lasted + "."
	case r.Outcome == "":
		return "It has had no token for " + lasted + "."
	case r.Outcome == record.OK && e.half() == record.SendsKV:
		return "It took " + lasted + "."
	case r.Outcome == record.OK && !r.Stream:
		return "It did not stream, so it has no TTFT. It took " + lasted + "."
	default:
		return "It ended after " + lasted + " without a token."
	}
	text, c := "TTFT "+millis(*r.TTFT)+".", r.Causes
	switch {
	case r.Dialect == engine.BalancerKind:
		return text
	case e.Lost["buffering"] > 0 && r.Phases.Values()[record.Buffering] == nil:
		return text + " Something between the proxy and the engine held its output for " + millis(e.Lost["buffering"]) + "."
	case c == nil && r.Tool != "":
		return text + " It has no causes, which take the start of each request and the time of each token."
	case c == nil && r.RequestBytes == nil:
		return text + " Its record has no causes: it is from a release without the ledger."
	case c == nil && !engine.OfKind(r.Dialect).Ledger:
		return text + e.ownAccount() + " It has no causes: " + analysis.ClockReason(r.StepClock) + "."
	case c == nil:
		return text + " Its causes are worked out a few seconds after its first token."
	case c.OwnPrompt == nil:
		return fmt.Sprintf("%s %s of it is unexplained: %s.", text, millis(c.Unexplained), analysis.ClockReason(r.StepClock)) + e.ownAccount()
	}
	if e.half() != record.ReceivesKV {
		text += " Its own prompt took " + millis(*c.OwnPrompt) + "."
	}
	text += e.waitSentence(stats.ValueOf(c.OtherPrompts).Or(0))
	notable := func(ms float64) bool { return ms >= max(10, *r.TTFT/10) }
	for _, loss := range lossSentences {
		if ms := e.Lost[loss.cause]; notable(ms) {
			text += " " + fmt.Sprintf(loss.format, millis(ms))
		}
	}
	if ms := e.phase(record.Withheld); notable(ms) && r.Tokens != nil && r.Tokens.Hidden != nil {
		text += " Its last " + millis(ms) + " were hidden reasoning."
	} else if notable(ms) {
		text += " For the last " + millis(ms) + " a parser was holding its output back."
	}
	if outside := c.OutsideEngine - e.phase(record.Router) - e.phase(record.RemotePrefill) - e.phase(record.Buffering); notable(outside) && outside > 30 {
		text += " It spent " + millis(outside) + " outside the engine" + e.mostOutside() + "."
	}
	return text
}

// mostOutside says where, if one phase had most of that.
func (e Explanation) mostOutside() string {
	places := map[record.Phase]string{record.Receive: "being uploaded", record.Forward: "on its way there", record.Frontend: "in the API server", record.Deliver: "on its way back"}
	for p, place := range places {
		if e.phase(p) > e.Request.Causes.OutsideEngine/2 {
			return ", most of that " + place
		}
	}
	return ""
}

// lossSentences are for the causes that the ledger's own figures do not name.
var lossSentences = []struct{ cause, format string }{
	{"queueing", "It waited %s for room in the engine."},
	{"kv_pressure", "It waited %s for room in the KV cache."},
	{"structured_output", "It waited %s for its schema to be compiled."},
	{"kv_transfer", "It waited %s for its KV blocks from another engine."},
	{"adapter_load", "It waited %s while an adapter was loaded."},
	{"cold_start", "It lost %s because the engine had just started."},
	{"api_server", "It lost %s in the engine's API server."},
	{"heavy_requests", "It lost %s in steps that some other requests made slow."},
	{"low_throughput", "It lost %s in steps that were slower than the engine's usual ones."},
	{"unexplained", "Nothing that was seen explains %s."},
}

// ownAccount stands in for the causes, where the engine timed the request itself.
func (e Explanation) ownAccount() string {
	p := e.Request.Phases
	if p == nil || p.Queue == nil || p.Prefill == nil {
		return ""
	}
	return fmt.Sprintf(" By %s's own timings it was queued for %s, and its prompt took %s.", engine.OfKind(e.Request.Dialect).Name, millis(*p.Queue), millis(*p.Prefill))
}

func (e Explanation) waitSentence(total float64) string {
	// The rest are in the table.
	named := slices.DeleteFunc(slices.Clone(e.WaitedFor), func(o analysis.Other) bool { return o.Ms < total/20 })
	switch {
	case total < 1 || len(e.WaitedFor) == 0:
		return " It waited for no other prompt."
	case len(named) == 0:
		return " It waited " + millis(total) + " for many short prompts."
	}
	var sum float64
	for _, o := range named {
		sum += o.Ms
	}
	if sum < 0.99*total-0.5 {
		return fmt.Sprintf(" It waited %s for other prompts, most for %s.", millis(total), othersText(named))
	}
	return fmt.Sprintf(" It waited %s for %s: %s.", millis(total), counted(len(named), "other prompt"), othersText(named))
}

func othersText(others []analysis.Other) string {
	var items []string
	for _, o := range others {
		facts := slices.DeleteFunc([]string{store.LabelText(o.Labels), tokensText(o), millis(o.Ms)}, func(fact string) bool { return fact == "" })
		items = append(items, fmt.Sprintf("%s (%s)", cmp.Or(shortID(o.ID), "a request"), strings.Join(facts, ", ")))
	}
	return listed(items)
}

func tokensText(o analysis.Other) string {
	switch {
	case !o.Found:
		return "not in these records"
	case o.Tokens == nil:
		return ""
	case o.Estimated:
		return "about " + thousands(*o.Tokens) + " tokens"
	default:
		return thousands(*o.Tokens) + " tokens"
	}
}

func othersTable(title string, others []analysis.Other) table {
	t := table{{title, "ms", "prompt", "labels"}}
	for _, o := range others {
		t = append(t, []string{printable(o.ID), show("%.1f", &o.Ms), tokensText(o), printable(store.LabelText(o.Labels))})
	}
	return t
}

// reuse says what the prefix cache did for the prompt, unless that is all new.
func (e Explanation) reuse() string {
	u := e.Request.Reuse
	if u == nil || u.Cached+u.Changed+u.Evicted+u.Unexplained+u.Elsewhere == 0 {
		return ""
	}
	count := func(tokens int) string { return thousands(float64(tokens)) }
	about := "About "
	if t := e.Request.Tokens; u.Cached == 0 || (t != nil && t.Cached != nil) {
		about = ""
	}
	text := fmt.Sprintf("%s%s of its %s prompt tokens were cached, and %s were new.", about, count(u.Cached), count(u.Cached+u.New+u.Changed+u.Evicted+u.Unexplained+u.Elsewhere), count(u.New))
	if c := u.ChangedAt; c != nil {
		text += fmt.Sprintf(" It stops matching %s %s, though %s tokens after that were sent before.", cmp.Or(shortID(c.Like), "an earlier prompt"), analysis.PlaceText(c), count(u.Changed))
	}
	if u.Elsewhere > 0 {
		text += fmt.Sprintf(" %s were in the cache of another replica, %s.", count(u.Elsewhere), e.CachedOn)
	}
	if u.Evicted > 0 {
		text += fmt.Sprintf(" %s had been sent before, and had left the cache.", count(u.Evicted))
	}
	if u.Unexplained > 0 {
		text += fmt.Sprintf(" %s should have been in the cache, and missed for a reason that the proxy cannot see.", count(u.Unexplained))
	}
	return text
}

// afterwards describes the stream after its first token.
func (e Explanation) afterwards() string {
	r := e.Request
	if r.TPOT == nil || r.Stall == nil {
		return ""
	}
	pace := "It then got a token every %.1f ms."
	if r.Tokens.InChunks() {
		pace = "It then got a chunk, of one token or more, every %.1f ms."
	}
	if float64(e.lastSilence()) > max(r.Stall.Length, longSilence) {
		return fmt.Sprintf(pace, *r.TPOT)
	}
	text := fmt.Sprintf(pace+" Its longest gap was %s", *r.TPOT, millis(r.Stall.Length))
	switch {
	case r.ITL != nil && r.Stall.Length < 2*r.ITL.P50:
	case r.Stall.Cause == "engine" && len(e.StalledFor) > 0:
		text += ", while the engine worked on " + othersText(e.StalledFor)
	case r.Stall.Cause == "engine":
		text += ", and the other streams stood still too"
	case r.Stall.Cause == "request":
		text += ", while the engine went on without it: it was preempted, or a parser held its output back"
	case r.Stall.Cause != "":
		text += ", while the " + r.Stall.Cause + " was not reading"
	}
	return text + "."
}

// longSilence is one that is worth telling, in milliseconds.
const longSilence = 1000

// lastSilence is the time from the last token of a stream that has not ended well.
func (e Explanation) lastSilence() stats.Value {
	switch r := e.Request; {
	case r.TTFT == nil || r.Outcome == record.OK || r.Opaque() || r.Unmeasured != "":
		return stats.Unknown
	case r.Outcome == "":
		return analysis.Silence(r)
	case r.ITL == nil:
		return stats.ValueOf(r.Duration) - stats.Value(*r.TTFT)
	default:
		return stats.ValueOf(r.Duration) - stats.Value(*r.TTFT+r.ITL.Mean*float64(r.ITL.Count))
	}
}

// silence tells of a stream whose tokens stopped.
func (e Explanation) silence() string {
	switch ms := float64(e.lastSilence()); {
	case !(ms >= longSilence):
		return ""
	case e.Request.Outcome == "":
		return " It has now had no token for " + millis(ms) + "."
	default:
		return " After its last token it had none for " + millis(ms) + ", until it ended."
	}
}

func (e Explanation) unread() string {
	if e.Request.Unmeasured == "" {
		return ""
	}
	return "Its reply was not read, or not all of it, since " + analysis.UnreadReason(e.Request.Unmeasured).What + "."
}

// effect describes what the request did to others.
func (e Explanation) effect() string {
	switch r := e.Request; {
	case r.DelayedOthers == nil:
		return ""
	case e.Victims == 0:
		return "Other streams waited " + millis(*r.DelayedOthers) + " in all for its prompt."
	case e.MoreVictims:
		return fmt.Sprintf("Its prompt held up more than %s, for %s in all.", counted(e.Victims, "other stream"), millis(*r.DelayedOthers))
	default:
		return fmt.Sprintf("Its prompt held up %s, for %s in all.", counted(e.Victims, "other stream"), millis(*r.DelayedOthers))
	}
}
