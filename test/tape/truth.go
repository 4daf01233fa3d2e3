package tape

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"ttftproxy/internal/otlp"
	"ttftproxy/internal/record"
)

// Truth is what a tape itself says of one request. It is read with encoding/json and from the
// engine's steps, so that it shares no fault with package sse. Times are the tape's milliseconds.
type Truth struct {
	N           int
	Stream      bool
	Outcome     record.Outcome
	Start, Head float64
	FirstToken  float64 // 0 if the client saw none
	End         float64
	Output      int  // tokens, if the request ran to its end
	Computed    int  // prompt tokens that the engine computed; 0 on a tape without steps
	Cached      *int // tokens that it found cached when it took the request in; nil unless the tape says
	Prompt      int  // all of its tokens, if Cached is known
	Span        *record.Span
	Engine      int

	id        string
	maxTokens int
	finish    string
	steps     int // that made a token for it
	pending   string
}

// Truths returns the truth of each request, in order.
func (t *Tape) Truths() []*Truth {
	var all []*Truth
	byNumber := map[int]*Truth{}
	var spans []record.Span
	for _, e := range t.Events {
		switch e.Kind {
		case "request":
			r := newTruth(e)
			all, byNumber[e.N] = append(all, r), r
		case "head", "data", "end", "cancel":
			byNumber[e.N].take(e)
		case "spans":
			var batch []record.Span
			_, _ = otlp.Decode(e.Spans, func(some []record.Span) { batch = append(batch, some...) }) // playing the tape reports a bad batch
			spans = append(spans, batch...)
		}
	}
	t.countSteps(byNumber)
	for _, r := range all {
		if i := slices.IndexFunc(spans, func(s record.Span) bool { return r.id != "" && strings.HasPrefix(s.RequestID, r.id) }); i >= 0 {
			r.Span = &spans[i]
		}
		r.Output = cmp.Or(r.Output, t.outputWithoutUsage(r))
	}
	return all
}

func newTruth(e Event) *Truth {
	var body struct {
		Stream    bool `json:"stream"`
		MaxTokens int  `json:"max_tokens"`
	}
	_ = json.Unmarshal([]byte(e.Body), &body) // a body that is not JSON asks for no stream
	return &Truth{N: e.N, Stream: body.Stream, Start: e.Ms, maxTokens: body.MaxTokens, Outcome: record.Shutdown}
}

func (t *Tape) countSteps(byNumber map[int]*Truth) {
	for _, e := range t.Events {
		for n, cached := range e.Admitted {
			if r := byNumber[n]; r != nil && r.Cached == nil {
				r.Cached, r.Prompt = &cached, cached
			}
		}
		for _, p := range e.Prefill {
			if r := byNumber[p.N]; r != nil && r.steps == 0 { // after its first token, it is computing again what was preempted
				r.Computed, r.Prompt, r.Engine = r.Computed+p.Tokens, r.Prompt+p.Tokens, e.Engine
			}
		}
		for _, n := range slices.Concat(e.FirstToken, e.Decode) {
			if r := byNumber[n]; r != nil {
				r.steps++
			}
		}
	}
}

// outputWithoutUsage counts a token for each step. A step that was scheduled ahead runs even if the
// one before ends the sequence, which it cannot foresee unless that is by length.
func (t *Tape) outputWithoutUsage(r *Truth) int {
	switch {
	case r.finish == "length":
		return r.maxTokens
	case slices.Contains(t.Flags, "--no-async-scheduling"):
		return r.steps
	default:
		return r.steps - 1
	}
}

func (r *Truth) take(e Event) {
	r.End = e.Ms
	switch e.Kind {
	case "head":
		r.Head = e.Ms
		if e.Status >= 400 {
			r.Outcome, r.Stream = record.HTTPError, false
		}
	case "data":
		r.pending += e.Text
		for r.Stream && strings.Contains(r.pending, "\n") {
			var line string
			line, r.pending, _ = strings.Cut(r.pending, "\n")
			if data, ok := strings.CutPrefix(line, "data: "); ok {
				r.read(data, e.Ms)
			}
		}
	case "cancel":
		r.Outcome = record.ClientGone
	case "end":
		if !r.Stream {
			r.read(r.pending, 0)
		}
		if r.Outcome == record.Shutdown {
			r.Outcome = record.OK
		}
	}
}

// event has what matters of an event or a whole reply, in any API.
type event struct {
	ID      string `json:"id"`
	Type    string `json:"type"`
	Choices []struct {
		Text  string `json:"text"`
		Delta struct {
			Content, Reasoning string
			ToolCalls          []any `json:"tool_calls"`
		} `json:"delta"`
		Finish string `json:"finish_reason"`
	} `json:"choices"`
	Delta        any                   `json:"delta"`
	Item         struct{ Name string } `json:"item"`
	ContentBlock struct{ Name string } `json:"content_block"`
	Response     *event                `json:"response"`
	Message      *event                `json:"message"`
	Error        any                   `json:"error"`
	Usage        struct {
		Completion int `json:"completion_tokens"`
		Output     int `json:"output_tokens"`
	} `json:"usage"`
}

func (r *Truth) read(data string, ms float64) {
	var e event
	_ = json.Unmarshal([]byte(data), &e) // [DONE] is no JSON
	inner := cmp.Or(e.Response, e.Message, &e)
	r.id = cmp.Or(r.id, inner.ID)
	r.Output = cmp.Or(inner.Usage.Completion, inner.Usage.Output, r.Output)
	for _, c := range e.Choices {
		r.finish = cmp.Or(c.Finish, r.finish)
	}
	if e.Error != nil || r.finish == "abort" || r.finish == "error" {
		r.Outcome = record.StreamError
	}
	if r.FirstToken == 0 && e.showsToken() {
		r.FirstToken = ms
	}
}

func (e *event) showsToken() bool {
	for _, c := range e.Choices {
		if c.Text+c.Delta.Content+c.Delta.Reasoning != "" || len(c.Delta.ToolCalls) > 0 {
			return true
		}
	}
	if delta, ok := e.Delta.(map[string]any); ok {
		return slices.ContainsFunc([]string{"text", "thinking", "partial_json"}, func(key string) bool { return delta[key] != nil && delta[key] != "" })
	}
	return (e.Delta != nil && e.Delta != "") || e.Item.Name+e.ContentBlock.Name != ""
}
