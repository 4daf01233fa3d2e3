package sse

import (
	"fmt"
	"strings"
	"testing"
)

// spell writes each output as a letter for its kind and a digit for its choice.
func spell(outputs []Output) string {
	var words []string
	for _, out := range outputs {
		word := fmt.Sprintf("%c%d", "?PFERA"[out.Kind], out.Choice)
		if out.Kind == Lost {
			word = "?"
		} else if out.Tokens > 0 {
			word += fmt.Sprint("=", out.Tokens)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func describe(r Reply) string {
	return fmt.Sprintf("%.5s %s tokens %d/%d queue %v prefill %v done %v failed %v",
		r.ID, r.Model, r.PromptTokens, r.OutputTokens, r.QueueMs, r.PrefillMs, r.Done, r.Failed)
}

func TestEachEndpointsStream(t *testing.T) {
	const plain = " queue -1 prefill -1 done true failed false"
	for name, want := range map[string][2]string{
		"lab/chat-reasoning.sse":      {"P0 R0 R0 A0 A0 F0", "chatc lab tokens 23/7" + plain},
		"lab/chat-n2.sse":             {"P0 P1 R0=2 R1=2 A0=4 A1=4 F0=5 F1=5", "chatc lab tokens 21/10" + plain},
		"lab/chat-tool.sse":           {"P0" + strings.Repeat(" A0", 11) + " F0", "chatc lab tokens 47/31" + plain},
		"lab/completions.sse":         {"A0 A0 E0 E0 A0 A0 F0", "cmpl- lab tokens 12/7" + plain},
		"lab/completions-prompts.sse": {"A0 A1 A0 A1", "cmpl- lab tokens -1/-1" + plain},
		"lab/responses.sse":           {"P0 R0 R0 P0 A0 A0 E0 F0", "resp_ lab tokens 23/7" + plain},
		"written/chat-error.sse":      {"A0", "chatc m tokens -1/-1 queue -1 prefill -1 done true failed true"},
		"written/messages-0.19.sse":   {"P0 P0 R0 P0 A0 A0 F0", "chatc m tokens 9/3" + plain},
		"written/transcriptions.sse":  {"A0 F0", "trsc- m tokens -1/-1" + plain},
		"written/generate-0.20.sse":   {"A0 A0", "gener  tokens -1/-1" + plain},
		"written/responses-tools.sse": {"A0 A0 A0 F0", "resp_ m tokens 9/3 queue -1 prefill 20 done true failed false"},
	} {
		r := NewReader(1 << 20)
		if got := [2]string{spell(r.Feed(nil, []byte(fixture(t, name)))), describe(r.Reply)}; got != want || r.Reply.Unread != "" {
			t.Errorf("%s: unread %q\n got %q\nwant %q", name, r.Reply.Unread, got, want)
		}
	}
}

func TestNonStreamingReplies(t *testing.T) {
	for name, choices := range map[string]int{"lab/chat.json": 1, "lab/responses.json": 0} {
		r, text := NewReader(1<<20), fixture(t, name)
		r.FeedBody([]byte(text[:100]))
		r.FeedBody([]byte(text[100:]))
		r.EndBody()
		if got := r.Reply; got.Model != "lab" || got.PromptTokens != 23 || got.CachedTokens != 16 || got.OutputTokens != 7 || got.Choices != choices || got.Failed {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestALargeReplyGivesItsModelAndUsageFromLittleMemory(t *testing.T) {
	r := NewReader(16 << 20)
	r.FeedBody([]byte(`{"id":"embd-1","model":"m","data":[{"embedding":[0`))
	for range 1000 {
		r.FeedBody([]byte(strings.Repeat(",0.125", 1000)))
	}
	r.FeedBody([]byte(`]}],"usa`))
	r.FeedBody([]byte(`ge":{"prompt_tokens":9}}`))
	held := r.Held()
	if r.EndBody(); r.Reply.Model != "m" || r.Reply.PromptTokens != 9 || r.Reply.Unread != "" || held > 100<<10 {
		t.Errorf("%+v from %d bytes", r.Reply, held)
	}
}

func TestOnlyStructureHasMeaning(t *testing.T) {
	for event, want := range map[string]string{
		`{"choices":[{"delta":{"reasoning":"\",\"content\":\"x\",\"error\":{\"a\":1}"}}]}`:           "R0",
		`{"choices":[{"delta":{"content":"[DONE]"}}]}`:                                               "A0",
		`{"choices":[{"delta":{"content":"\\"},"index":3}]}`:                                         "A3",
		`{"choices":[{"delta":{},"logprobs":{"content":[{"text":"x","error":"y","index":9}]}}]}`:     "E0",
		`{"choices":[{"delta":{"role":"assistant","content":null,"tool_calls":[ ]}}],"error":null}`:  "P0",
		`{ "choices" : [ { "delta" : { "role" : "assistant" , "content" : "a" } } , {"text":"b"} ]}`: "A0 A1",
		`{"choices":null,"metadata":{"usage":{"completion_tokens":5}}}`:                              "",
		`{"choices":[{"text":"a"}]`:     "?",
		`{"choices":[{"text":"a"}]} {}`: "?",
		`ping`:                          "?",
		`{"choices":[{"index":99999999,"text":"a"}]}`:                         "",
		`{"a":` + strings.Repeat("[", 2000) + strings.Repeat("]", 2000) + `}`: "?",
	} {
		r := NewReader(1 << 20)
		if got := spell(r.Feed(nil, []byte("data: "+event+"\n\n"))); got != want || r.Reply.Done || r.Reply.Failed || r.Reply.OutputTokens != Unknown {
			t.Errorf("%.80s: got %q, want %q; %+v", event, got, want, r.Reply)
		}
	}
}

func TestErrorsInEveryAPI(t *testing.T) {
	for _, event := range []string{
		`data: {"error":"boom"}`, `data: {"object":"error","message":"boom"}`, "event: error\ndata: boom",
		`data: {"type":"response.failed","response":{}}`, `data: {"type":"error"}`, `data: {"choices":[{"finish_reason":"error"}]}`,
	} {
		r := NewReader(1 << 20)
		if r.Feed(nil, []byte(event+"\n\n")); !r.Reply.Failed {
			t.Errorf("%s is not an error", event)
		}
	}
}

func TestTheStartOfAnOversizedEventStillShowsItsToken(t *testing.T) {
	r := NewReader(100)
	if got := spell(r.Feed(nil, []byte(`data: {"choices":[{"text":"`+strings.Repeat("echo", 99)+"\"}]}\n\n"))); got != "A0" {
		t.Errorf("got %q", got)
	}
}

func TestNamesAreUnescapedValidAndBounded(t *testing.T) {
	r := NewReader(1 << 20)
	r.Feed(nil, []byte(`data: {"model":"org\/caf\u00e9","id":"`+strings.Repeat("東", 200)+"\"}\n\n"))
	if r.Reply.Model != "org/café" || r.Reply.ID != strings.Repeat("東", 85)+"?" {
		t.Errorf("%+v", r.Reply)
	}
}

const typicalEvent = `data: {"id":"chatcmpl-06f558119da3473c895cca116d5f01e7","object":"chat.completion.chunk","created":1798169434,` +
	`"model":"lab","choices":[{"index":0,"delta":{"content":"\n\"a"},"logprobs":null,"finish_reason":null,"token_ids":null}]}` + "\n\n"

func TestReadingAnEventAllocatesNothing(t *testing.T) {
	withUsage := strings.Replace(typicalEvent, "}]}", `}],"usage":{"prompt_tokens":21,"completion_tokens":123}}`, 1)
	r, event, outputs := NewReader(1<<20), []byte(typicalEvent+withUsage), make([]Output, 0, 4)
	if n := testing.AllocsPerRun(100, func() { r.Feed(r.Feed(outputs, event[:50]), event[50:]) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkEvent(b *testing.B) {
	r, event, outputs := NewReader(1<<20), []byte(typicalEvent), make([]Output, 0, 1)
	for b.Loop() {
		r.Feed(outputs, event)
	}
}
