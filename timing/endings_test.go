package timing

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// underBudget plays a stream whose pieces come a millisecond apart, with so many bytes left for measuring it.
func underBudget(t *testing.T, left int, coding string, pieces ...string) *record.Request {
	now := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	r := Exchange{Budget: budget.New(budget.Least)}
	r.Budget.Add(budget.Least)
	r.Budget.Add(-r.Budget.OverSpare() - left)
	before := r.Budget.Used()
	r.Begin(NewMeter(now, record.Discard{}, Options{}).Start(now, "chat", true, record.Sender{}), 1<<20)
	r.Responded(NewHead(now, 200, []byte("text/event-stream"), []byte(coding)))
	for _, piece := range pieces {
		now = now.Add(time.Millisecond)
		r.Deliver(r.Scan(nil, []byte(piece)), Delivery{Read: now, Sent: now})
	}
	r.EndBody()
	record := r.Finish(Ending{At: now, Outcome: r.Outcome()})
	if r.Budget.Used() != before {
		t.Errorf("%d bytes were not given back", r.Budget.Used()-before)
	}
	return record
}

func TestAStreamLeftUnreadForMemoryIsStillJudgedByItsEnd(t *testing.T) {
	half := `data: {"choices":[{"index":0,"delta":{"content":"` + strings.Repeat("a", 5000)
	for ending, want := range map[string]record.Outcome{
		events(0, finishing(0, "stop"), done).text:                    record.OK,
		events(0, `{"error":{"message":"`+half[50:]+`"}}`, done).text: record.StreamError,
		events(0, finishing(0, "abort"), done).text:                   record.StreamError,
		events(0, token).text:                                         record.Truncated,
	} {
		if r := underBudget(t, 0, "", events(0, token).text, half, "\"}}]}\n\n", ending); r.Outcome != want || r.Unmeasured != "memory" {
			t.Errorf("%.60q: %s, %s", ending, r.Outcome, r.Unmeasured)
		}
	}
}

func TestAStreamWithABadEventIsNotOKWithoutItsClosingEvent(t *testing.T) {
	if r := streamOf(events(1, token), events(2, "{not JSON")); r.Outcome != record.Truncated {
		t.Error(r.Outcome)
	}
}

func TestAnErrorFieldFailsTheStream(t *testing.T) {
	const failure = `error: {"code":500,"message":"context shift is disabled"}` + "\n\n"
	for _, reads := range [][]read{
		{events(1, token, token), {2, failure}, events(3, done)},
		{events(1, token), {2, failure[:3]}, {3, failure[3:]}},
		{{1, failure}, events(2, done)},
	} {
		if r := streamOf(reads...); r.Outcome != record.StreamError {
			t.Errorf("%v: %s", reads, r.Outcome)
		}
	}
}

func TestReasoningInPartsIsNoAnswer(t *testing.T) {
	delta := func(members string) string { return `{"choices":[{"index":0,"delta":{` + members + `}}]}` }
	for _, reasoning := range []string{
		`"content":[{"type":"thinking","thinking":"hm"}]`,
		`"content":[{"thinking":[{"type":"text","text":"hm"}],"type":"thinking"}]`,
		`"content":[{"type":"reasoning","text":"hm"}]`,
		`"content":"","reasoning_details":[{"type":"reasoning.text","text":"hm","index":0}]`,
	} {
		r := streamOf(events(50, delta(`"content":[{"type":"text","text":""}]`)), events(100, delta(reasoning)), events(200, delta(reasoning)),
			events(700, delta(`"content":[{"type":"text","text":"a"}]`), done))
		expectInRecord(t, reasoning, r, `"ttft_ms":100,`, `"first_answer_ms":700,`)
	}
}

func zipped(events ...string) (pieces []string) {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	for _, event := range events {
		fmt.Fprintf(w, "data: %s\n\n", event)
		_ = w.Flush()
		pieces = append(pieces, string(out.Next(out.Len())))
	}
	_ = w.Close()
	return append(pieces, out.String())
}

func TestAGzippedStreamIsMeasuredWithinTheBudget(t *testing.T) {
	pieces := zipped(firstRole, token, token, token, done)
	expectInRecord(t, "flushed", underBudget(t, 1<<20, "gzip", pieces...), `"outcome":"ok"`, `"ttft_ms":2,`, `"tpot_ms":1,`)
	expectInRecord(t, "a byte at a time", underBudget(t, 1<<20, "GZip", bytewise(strings.Join(pieces, ""))...), `"outcome":"ok"`, `"output":3`)
	expectInRecord(t, "without memory", underBudget(t, 0, "gzip", pieces...), `"outcome":"unread"`, `"unmeasured":"memory"`)
	expectInRecord(t, "cut", underBudget(t, 1<<20, "gzip", pieces[:3]...), `"outcome":"truncated"`)
	expectInRecord(t, "a bomb", underBudget(t, 1<<20, "gzip", zipped(token, strings.Repeat(" ", 20<<20), done)...), `"outcome":"unread"`, `"unmeasured":"compressed"`)
}

func bytewise(text string) (pieces []string) {
	for i := range len(text) {
		pieces = append(pieces, text[i:i+1])
	}
	return pieces
}

func TestSGLangsReasoningTokensAreRead(t *testing.T) {
	r := streamOf(events(1, token), events(2, token, `{"choices":[],"usage":{"prompt_tokens":5,"completion_tokens":42,"reasoning_tokens":40}}`, done))
	expectInRecord(t, "SGLang", r, `"hidden":40`)
}

func TestCoheresChatIsMeasured(t *testing.T) {
	if endpoint, inference := Classify(true, false, []byte("/cohere/v2/chat")); endpoint != "cohere_chat" || !inference {
		t.Error(endpoint)
	}
	content := func(kind, members string) string {
		return `{"type":"content-` + kind + `","index":0,"delta":{"message":{"content":{` + members + `}}}}`
	}
	const usage = `"usage":{"billed_units":{"input_tokens":3,"output_tokens":2},"tokens":{"input_tokens":70,"output_tokens":2},"cached_tokens":64}`
	for reason, want := range map[string]string{"COMPLETE": `"outcome":"ok"`, "MAX_TOKENS": `"finish_reason":"length"`, "ERROR": `"outcome":"stream_error"`} {
		r := streamOf(events(10, `{"id":"c1","type":"message-start","delta":{"message":{"role":"assistant","content":[],"tool_plan":"","tool_calls":[]}}}`),
			events(15, content("start", `"type":"text","text":""`)), events(20, content("delta", `"thinking":"hm"`)), events(30, content("delta", `"text":"a"`)),
			events(31, `{"type":"content-end","index":0}`, `{"type":"message-end","delta":{"finish_reason":"`+reason+`",`+usage+`}}`))
		expectInRecord(t, reason, r, want, `"response_id":"c1"`, `"ttft_ms":20,`, `"first_answer_ms":30,`, `"prompt":70,"cached":64,"output":2`)
	}
	whole := exchange("{}", "application/json", read{9, `{"id":"c1","finish_reason":"COMPLETE","message":{"role":"assistant","content":[{"type":"text","text":"a"}]},` + usage + `}`})
	expectInRecord(t, "whole", whole, `"finish_reason":"stop"`, `"prompt":70`)
}
