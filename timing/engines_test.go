package timing

import (
	"encoding/json"
	"strings"
	"testing"

	"ttftproxy/internal/record"
)

const (
	llamaTimings  = `"timings":{"cache_n":4,"prompt_n":96,"prompt_ms":200.5,"prompt_per_token_ms":2.1,"predicted_n":3,"predicted_ms":20}`
	llamaProgress = `"prompt_progress":{"total":100,"cache":4,"processed":4,"time_ms":0}`
	sglangTimings = `"queue_time":0.6,"forward_entry_time":1798216020.25,"prefill_finished_time":1798216020.5`
)

func expectInRecord(t *testing.T, name string, r *record.Request, parts ...string) {
	t.Helper()
	text, _ := json.Marshal(r)
	for _, part := range parts {
		if absent, negated := strings.CutPrefix(part, "!"); strings.Contains(string(text), absent) == negated {
			t.Errorf("%s: want %s in %s", name, part, text)
		}
	}
}

func TestOnlyVLLMsHeadersMarkTheEndOfItsFrontend(t *testing.T) {
	const split, whole = `"frontend":800,"engine":100,`, `"forward":0,"engine":900,`
	for kind, want := range map[string][2]string{ // with headers 100 ms before the first chunk, and with it
		"vllm": {split, `"frontend":900,"engine":0,`}, "unknown": {split, whole},
		"llama.cpp": {whole, whole}, "sglang": {whole, whole}, "tensorrt-llm": {whole, whole}, "other": {whole, whole},
	} {
		for i, headers := range []int{800, 900} {
			r := exchangeWith(kind, headers, `{"stream":true}`, "text/event-stream", events(900, token), events(910, finishing(0, "stop"), done))
			expectInRecord(t, kind, r, want[i], `"ttft_ms":900`)
			if kind != "vllm" && r.Causes != nil && r.Causes.OutsideEngine != 0 {
				t.Errorf("%s: %+v", kind, r.Causes)
			}
			if (r.Causes != nil) != (kind == "vllm" || kind == "unknown" || kind == "llama.cpp") || (r.Dialect == "") != (kind == "vllm") {
				t.Errorf("%s: dialect %q, causes %+v", kind, r.Dialect, r.Causes)
			}
		}
	}
}

func TestLlamaCPPsTimingsGiveThePrefillAndLeaveTheQueue(t *testing.T) {
	native := func(text, rest string) string { return `{"index":0,"content":"` + text + `","tokens":[],` + rest + `}` }
	for name, reads := range map[string][]read{
		"chat": {
			events(700, strings.TrimSuffix(role, "}")+","+llamaProgress+"}"), events(900, role, token), events(910, token),
			events(920, token, strings.TrimSuffix(finishing(0, "length"), "}")+","+llamaTimings+"}", done),
		},
		"/completion": {
			events(700, native("", `"stop":false,"tokens_predicted":57,`+llamaProgress)), events(900, native("a", `"stop":false,"tokens_predicted":1`)),
			events(910, native("b", `"stop":false,"tokens_predicted":2`)), events(920, native("c", `"stop":false,"tokens_predicted":3`),
				native("", `"stop":true,"model":"m","generation_settings":{"stop":[]},"stop_type":"limit",`+llamaTimings)),
		},
	} {
		expectInRecord(t, name, exchangeWith("llama.cpp", 700, `{"stream":true}`, "text/event-stream", reads...),
			`"outcome":"ok"`, `"finish_reason":"length"`, `"ttft_ms":900,"first_chunk_ms":900`, `"tpot_ms":10,`,
			`"tokens":{"prompt":100,"cached":4,"output":3,"source":"usage"}`, `"forward":0,"queue":699.5,"prefill":200.5,"withheld":0`,
			`"inferred":["queue"`, `"engine":{"source":"body","prefill_ms":200.5,"decode_ms":20}`)
	}
	cut := exchangeWith("llama.cpp", 9, "{}", "text/event-stream", events(9, native("a", `"stop":false`)))
	expectInRecord(t, "cut", cut, `"outcome":"truncated"`)
	whole := exchangeWith("llama.cpp", 920, "{}", "application/json", read{920, native("abc", `"stop":true,"stop_type":"eos",`+llamaTimings)})
	expectInRecord(t, "whole", whole, `"outcome":"ok"`, `"finish_reason":"stop"`, `"prompt":100,"cached":4,"output":3`, `!"ttft_ms"`)
}

func TestSGLangsOwnRouteGivesItsCountsAndTimings(t *testing.T) {
	event := func(text, tokens, rest string) string {
		return `{"text":"` + text + `","output_ids":[1],"meta_info":{"id":"r1","prompt_tokens":100,"cached_tokens":4,"completion_tokens":` + tokens + `,` + rest + `}}`
	}
	r := exchangeWith("sglang", 1, `{"stream":true}`, "text/event-stream",
		events(900, event("a", "1", `"finish_reason":null`)), events(930, event("abcd", "4", `"finish_reason":{"type":"length","length":4},`+sglangTimings), done))
	expectInRecord(t, "stream", r, `"response_id":"r1"`, `"outcome":"ok"`, `"finish_reason":"length"`, `"tpot_ms":10,`, `"step_clock":"other_engine"`,
		`"prompt":100,"cached":4,"output":4`, `"queue":600,"prefill":250,"other":50`, `!"inferred"`)
	aborted := exchangeWith("sglang", 1, "{}", "text/event-stream", events(9, event("", "0", `"finish_reason":{"type":"abort"}`), done))
	expectInRecord(t, "aborted", aborted, `"outcome":"stream_error"`)
}

func TestTextAtTheTopOfOtherAPIsEventsIsNoToken(t *testing.T) {
	r := streamOf(events(5, `{"type":"response.output_text.done","text":"a","stop":false}`, `{"text":"a"}`, `{"content":"a","stop":["x"]}`))
	expectInRecord(t, "", r, `!"ttft_ms"`)
}
