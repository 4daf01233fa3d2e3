package sse

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestTheEndOfALargeEventIsReadFromLittleMemory(t *testing.T) {
	for name, bulk := range map[string][3]string{
		"text":      {`"text":"`, `é\"\u00e9\\`, `"`},
		"token ids": {`"text":"a","prompt_token_ids":[1`, `,123456`, `]`},
		"logprobs":  {`"text":"a","prompt_logprobs":[null`, `,{"7":{"logprob":-0.5,"decoded_token":"]}\""}}`, `]`},
		"spaces":    {`"text":"a"`, "  \t ", ``},
	} {
		r, most := NewReader(16<<20), 0
		r.Feed(nil, []byte(`data: {"model":"m","choices":[{`+bulk[0]))
		for piece := []byte(strings.Repeat(bulk[1], 32<<10/len(bulk[1]))); r.parser.size < 10<<20; most = max(most, r.Held()) {
			r.Feed(nil, piece)
		}
		outputs := r.Feed(nil, []byte(bulk[2]+`,"token_ids":[1,2,3]},{"text":"b"}],"usage":{"prompt_tokens":9}}`+"\n\n"))
		if got := spell(outputs); got != "A0 A1" || outputs[0].IDs != 3 || r.Reply.PromptTokens != 9 || r.Reply.Unread != "" || most > 32<<10 {
			t.Errorf("%s: %q and %+v from %d bytes", name, got, r.Reply, most)
		}
	}
}

func FuzzSqueezer(f *testing.F) {
	for _, stream := range fixtures(f) {
		for _, event := range slices.Compact(strings.Split(stream, "data: "))[1:3] {
			f.Add(strings.Split(event, "\n")[0], uint64(1))
		}
	}
	f.Add(`{"id":"`+strings.Repeat(`\ud83d\ude00`, 200)+`","choices":[{"delta":{"tool_calls":[{},[2]]}},{"token_ids":[1,2]}],"error":[0,1]}`, uint64(2))
	f.Fuzz(func(t *testing.T, document string, seed uint64) {
		var q squeezer
		var short []byte
		for _, piece := range splitRandomly(rand.New(rand.NewPCG(seed, 0)), document) {
			short = q.append(short, []byte(piece))
		}
		if atOnce := new(squeezer).append(nil, []byte(document)); string(short) != string(atOnce) || len(short) > len(document) {
			t.Fatalf("in pieces %q, and at once %q", short, atOnce)
		}
		want, got := NewReader(1<<20), NewReader(1<<20)
		want.read(event{data: []byte(document)})
		got.read(event{data: short})
		// A type or a finish reason of kilobytes means nothing, but its end could have been read as something.
		if comparable := json.Valid([]byte(document)) && want.Reply.Unread == "" && !strings.Contains(document, ".delta"); comparable &&
			(!json.Valid(short) || got.Reply != want.Reply || !slices.Equal(got.outputs, want.outputs)) {
			t.Errorf("%q gave %+v %v, want %+v %v", short, got.Reply, got.outputs, want.Reply, want.outputs)
		}
	})
}
