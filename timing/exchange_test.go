package timing

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

// read is what came in one read, that many milliseconds after the request.
type read struct {
	ms   int
	text string
}

func events(ms int, data ...string) read {
	return read{ms, "data: " + strings.Join(data, "\n\ndata: ") + "\n\n"}
}

// every returns a read of the same event at each of count times.
func every(from, gap, count int, event string) (reads []read) {
	for i := range count {
		reads = append(reads, events(from+i*gap, event))
	}
	return reads
}

func exchange(request, contentType string, reads ...read) *record.Request {
	return exchangeWith("vllm", 0, request, contentType, reads...)
}

// exchangeWith is with an engine of some kind, whose headers come after that many milliseconds.
func exchangeWith(kind string, headers int, request, contentType string, reads ...read) *record.Request {
	start := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	now := start
	var r Exchange
	meter := NewMeter(start, record.Discard{}, Options{Engine: kind})
	r.Begin(meter.Start(start, "chat", true, record.Sender{}), 1<<20)
	r.Sending([]byte(request))
	r.Received(start)
	r.Watch.Forwarded(start)
	r.Responded(NewHead(start.Add(time.Duration(headers)*time.Millisecond), 200, []byte(contentType), nil))
	for _, piece := range reads {
		now = start.Add(time.Duration(piece.ms) * time.Millisecond)
		r.Deliver(r.Scan(nil, []byte(piece.text)), Delivery{Read: now, Sent: now})
	}
	r.EndBody()
	r.Finish(Ending{At: now, Outcome: r.Outcome()})
	meter.Flush()
	return r.Watch.Record()
}

func streamOf(reads ...read) *record.Request { return exchange("{}", "text/event-stream", reads...) }

const (
	firstRole     = `{"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}`
	token         = `{"choices":[{"index":0,"delta":{"content":"a"}}]}`
	done          = "[DONE]"
	messageStart  = `{"type":"message_start","message":{"stop_reason":null,"usage":{"input_tokens":9,"output_tokens":0}}}`
	messageText   = `{"type":"content_block_delta","delta":{"type":"text_delta","text":"a"}}`
	messageStop   = `{"type":"message_stop"}`
	responseDelta = `{"type":"response.output_text.delta","delta":"a"}`
)

func finishing(index int, reason string) string {
	return fmt.Sprintf(`{"choices":[{"index":%d,"delta":{},"finish_reason":%q}]}`, index, reason)
}

func messageDelta(reason, usage string) string {
	return fmt.Sprintf(`{"type":"message_delta","delta":{"stop_reason":%q},"usage":{%s}}`, reason, usage)
}

func completed(status string, tokens int) string {
	return fmt.Sprintf(`{"type":"response.completed","response":{"status":%q,"usage":{"output_tokens":%d}}}`, status, tokens)
}

func reasoningUsage(tokens, reasoning int) string {
	return fmt.Sprintf(`{"choices":[],"usage":{"completion_tokens":%d,"completion_tokens_details":{"reasoning_tokens":%d}}}`, tokens, reasoning)
}

func TestHowAStreamEnded(t *testing.T) {
	for _, c := range []struct {
		want   string
		events []string
	}{
		{"ok stop", []string{firstRole, token, finishing(0, "stop"), done}},
		{"ok ", []string{firstRole, token, done}},
		{"ok stop", []string{firstRole, finishing(0, "stop"), done}},
		{"ok other", []string{token, finishing(0, "a word of the client's"), done}},
		{"ok length", []string{finishing(0, "length"), finishing(1, "stop"), done}},
		{"stream_error abort", []string{token, finishing(0, "abort"), done}},
		{"stream_error abort", []string{finishing(0, "abort"), finishing(1, "length"), done}},
		{"stream_error ", []string{firstRole, done}},
		{"stream_error ", []string{firstRole, reasoningUsage(0, 0), done}},
		{"stream_error ", []string{done}},
		{"stream_error stop", []string{firstRole, strings.Replace(firstRole, "0", "1", 1), token, finishing(0, "stop"), done}},
		{"truncated ", []string{firstRole, token}},

		{"ok length", []string{messageStart, messageText, messageDelta("max_tokens", ""), messageStop}},
		{"ok tool_calls", []string{messageStart, messageDelta("tool_use", ""), messageStop, done}},
		{"stream_error abort", []string{messageStart, messageText, messageDelta("abort", ""), messageStop}},
		{"stream_error ", []string{messageStart, messageStop}},

		{"ok stop", []string{responseDelta, completed("completed", 2)}},
		{"ok stop", []string{completed("completed", 1)}},
		{"ok length", []string{responseDelta, completed("incomplete", 1)}},
		{"ok content_filter", []string{`{"type":"response.incomplete","response":{"incomplete_details":{"reason":"content_filter"}}}`}},
		{"stream_error abort", []string{responseDelta, completed("cancelled", 1)}},
		{"stream_error ", []string{completed("completed", 0)}},
	} {
		r := streamOf(events(10, c.events...))
		if got := string(r.Outcome) + " " + r.FinishReason; got != c.want {
			t.Errorf("%s: got %q, want %q", c.events, got, c.want)
		}
	}
}

func TestHowAWholeReplyEnded(t *testing.T) {
	for body, want := range map[string]string{
		`{"choices":[{"message":{},"finish_reason":"length","stop_reason":"abort"}]}`: "ok length",
		`{"choices":[{"message":{"content":"a"},"finish_reason":"abort"}]}`:           "stream_error abort",
		`{"type":"message","stop_reason":"end_turn"}`:                                 "ok stop",
		`{"object":"response","status":"cancelled"}`:                                  "stream_error abort",
		`{"object":"response","status":"queued"}`:                                     "ok ",
		`{"object":"list","data":[]}`:                                                 "ok ",
	} {
		r := exchange("{}", "application/json", read{10, body})
		if got := string(r.Outcome) + " " + r.FinishReason; got != want {
			t.Errorf("%s: got %q, want %q", body, got, want)
		}
	}
}

func TestAMessagesPromptIncludesWhatTheCacheReadAndWrote(t *testing.T) {
	const split = `"input_tokens":8,"cache_read_input_tokens":2000,"cache_creation_input_tokens":7992`
	for name, r := range map[string]*record.Request{
		"at the end":   streamOf(events(10, messageStart, messageText, messageDelta("end_turn", split), messageStop)),
		"at the start": streamOf(events(10, `{"type":"message_start","message":{"usage":{`+split+`}}}`, messageDelta("end_turn", `"input_tokens":8`))),
		"whole":        exchange("{}", "application/json", read{10, `{"type":"message","usage":{` + split + `}}`}),
		"both spellings": streamOf(events(10, token,
			`{"usage":{"prompt_tokens":10000,"cache_read_input_tokens":2000,"prompt_tokens_details":{"cached_tokens":2000}}}`)),
	} {
		if *r.Tokens.Prompt != 10_000 || *r.Tokens.Cached != 2000 {
			t.Errorf("%s: prompt %d, cached %d", name, *r.Tokens.Prompt, *r.Tokens.Cached)
		}
	}
}

func TestNamingAToolIsTheFirstTokenInEveryAPI(t *testing.T) {
	for opening, arguments := range map[string]string{
		`{"choices":[{"delta":{"tool_calls":[{"function":{"name":"f"}}]}}]}`:               token,
		`{"type":"content_block_start","content_block":{"type":"tool_use","name":"f"}}`:    `{"type":"content_block_delta","delta":{"partial_json":"{"}}`,
		`{"type":"response.output_item.added","item":{"type":"function_call","name":"f"}}`: `{"type":"response.function_call_arguments.delta","delta":"{"}`,
	} {
		if r := streamOf(events(100, opening), events(500, arguments)); *r.TTFT != 100 {
			t.Errorf("%s: TTFT %v", opening, *r.TTFT)
		}
	}
}

func TestTPOTIsOverTheTokensBetweenItsInstants(t *testing.T) {
	ids := func(list string) string { return `{"choices":[{"index":0,"token_ids":[` + list + `]}]}` }
	running := func(n int) string {
		return fmt.Sprintf(`{"choices":[{"text":"a"}],"usage":{"completion_tokens":%d}}`, n)
	}
	for name, c := range map[string]struct {
		reads [][]read
		want  string
	}{
		"token ids":              {[][]read{every(100, 0, 1, ids("1")), every(190, 90, 4, ids("1,2,3"))}, "13 token_ids 30"},
		"several ids at first":   {[][]read{every(100, 90, 5, ids("1,2,3"))}, "15 token_ids 30"},
		"continuous usage":       {[][]read{{events(100, running(5)), events(160, running(8))}}, "8 usage 20"},
		"a token for each delta": {[][]read{every(100, 20, 5, token), {events(180, reasoningUsage(5, 0))}}, "5 usage 20"},
		"a lone end of sequence": {
			[][]read{every(100, 20, 5, messageText), {events(200, messageDelta("end_turn", `"output_tokens":6`))}}, "6 usage 20",
		},
		"hidden reasoning":        {[][]read{{events(20, firstRole)}, every(1020, 20, 10, token), {events(1200, reasoningUsage(60, 50))}}, "60 usage 20"},
		"a swallowed first token": {[][]read{every(100, 25, 9, responseDelta), {events(300, completed("completed", 10))}}, "10 usage 25 inferred"},
		"a parser that holds both ends": {
			[][]read{{events(20, firstRole)}, every(180, 20, 10, token), {events(440, finishing(0, "tool_calls"), reasoningUsage(22, 0))}}, "22 usage 20 inferred",
		},
		"several tokens in a step": {[][]read{every(100, 30, 5, token), {events(220, reasoningUsage(13, 0))}}, "13 usage 10 inferred"},
		"no count at all":          {[][]read{every(100, 30, 5, token)}, "5 chunks 30 inferred"},
		"an empty delta after the finish": {
			[][]read{every(100, 30, 5, token), {events(220, finishing(0, "length")), events(900, `{"choices":[{"index":0,"delta":{"content":""}}]}`)}},
			"5 chunks 30 inferred",
		},
	} {
		r := streamOf(slices.Concat(c.reads...)...)
		got := fmt.Sprint(*r.Tokens.Output, " ", r.Tokens.Source, " ", *r.TPOT)
		if slices.Contains(r.Inferred, "tpot") {
			got += " inferred"
		}
		if got != c.want || (r.Tokens.Hidden != nil) != (name == "hidden reasoning") {
			t.Errorf("%s: got %q, want %q; %+v", name, got, c.want, r.Tokens)
		}
	}
}

func TestEachPieceOfATranscriptionMayFinish(t *testing.T) {
	const piece = `{"object":"transcription.chunk","choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}`
	if r := streamOf(every(100, 20, 3, piece)...); *r.Tokens.Output != 3 {
		t.Errorf("%+v", r.Tokens)
	}
}

func TestTheBodySaysWhetherAReplyIsAStream(t *testing.T) {
	const asked, whole = `{"stream":true}`, `{"model":"m","choices":[{"message":{}}]}`
	tokens := []read{{5, "\n"}, {10, "da"}, {50, "ta: " + token + "\n\n"}, events(60, done)}
	for _, c := range []struct {
		request, contentType string
		reads                []read
		stream               bool
	}{
		{asked, "application/json", tokens, true},
		{"{}", "application/json", tokens, true},
		{asked, "text/plain", tokens, true},
		{asked, "", append([]read{{1, ": ping\n\n"}}, tokens...), true},
		{asked, "application/json", []read{{10, whole}}, false},
		{asked, "text/event-stream", []read{{10, " " + whole}}, false},
		{asked, "text/plain", []read{{10, "words"}}, false},
		{asked, "application/json", nil, false},
	} {
		r := exchange(c.request, c.contentType, c.reads...)
		if r.Stream != c.stream || (r.TTFT != nil) != c.stream || r.Outcome != record.OK || (r.Unmeasured != "") {
			t.Errorf("%+v gave %+v", c, r)
		}
	}
}

func TestARequestForAStreamIsFoundAtEverySplit(t *testing.T) {
	for body, want := range map[string]bool{
		`{"model":"m","stream":true}`:             true,
		"{\"sstream\" :\n true}":                  true,
		`{"stream":false,"stream_options":true}`:  false,
		`{"prompt":"say \"stream\":true twice."}`: false,
	} {
		for i := range len(body) + 1 {
			var f streamFlag
			f.scan([]byte(body[:i]))
			f.scan([]byte(body[i:]))
			if f.found.Load() != want {
				t.Errorf("%s, cut at %d: %v", body, i, f.found.Load())
			}
		}
	}
}

func TestEveryRouteThatRunsTheModelIsAnInferenceRequest(t *testing.T) {
	for path, want := range map[string]string{
		"/v1/chat/completions/batch": "chat_batch", "/v2/embed": "embeddings", "/generative_scoring": "generative_scoring",
		"/v1/decisions": "decisions", "/v2/rerank": "rerank", "/root/v1/chat/completions/": "chat",
		"/v1/messages/count_tokens": OtherEndpoint, "/v1/chat/completions/render": OtherEndpoint, "/tokenize": OtherEndpoint,
	} {
		if got, inference := Classify(true, false, []byte(path)); got != want || inference == (want == OtherEndpoint) {
			t.Errorf("%s is %s, inference %v", path, got, inference)
		}
	}
}

func TestOnlyAValidTraceparentNamesAParent(t *testing.T) {
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	for text, want := range map[string]string{
		"00-T-00f067aa0ba902b7-01": "00f067aa0ba902b7 true a=1", "00-T-00f067aa0ba902b7-02": "00f067aa0ba902b7 false a=1",
		"01-T-00f067aa0ba902b7-03-later": "00f067aa0ba902b7 true a=1", "00-T-00f067aa0ba902b7-01-later": "", "ff-T-00f067aa0ba902b7-01": "",
		"00-T-0000000000000000-01": "", "00-T-00f067aa0ba902bx-01": "", "00-T-00f067aa0ba902b7": "", "--T-00f067aa0ba902b7-01": "", "": "",
	} {
		headers, got := map[string]string{"traceparent": strings.Replace(text, "T", trace, 1), "tracestate": "a=1"}, ""
		if p := SenderOf(func(name string) []byte { return []byte(headers[name]) }).Parent; p != nil {
			got = fmt.Sprintf("%x %t %s", p.SpanID, p.Sampled, p.State)
		}
		if got != want {
			t.Errorf("%s gave %q", text, got)
		}
	}
}

func FuzzTraceparent(f *testing.F) {
	f.Add([]byte("00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"))
	f.Fuzz(func(t *testing.T, text []byte) {
		s := SenderOf(func(string) []byte { return text })
		if s.Parent != nil && !strings.Contains(strings.ToLower(string(text)), fmt.Sprintf("-%s-%x-", s.TraceID, s.Parent.SpanID)) {
			t.Errorf("%+v", s)
		}
	})
}
