package prompt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

type object = map[string]any

var testKey = NewKey("test")

func message(role, content string) object { return object{"role": role, "content": content} }

func chat(messages ...object) object { return object{"model": "m", "messages": messages} }

func image(data string) object {
	return object{"type": "image_url", "image_url": object{"url": "data:image/png;base64," + data}}
}

func readIn(key *Key, body []byte, size int) (*Prompt, error) {
	r := NewReader(key, nil)
	for part := range slices.Chunk(body, size) {
		_, _ = r.Write(part)
	}
	return r.End()
}

// read takes JSON as a string, or anything to be written as JSON.
func read(t *testing.T, body any) *Prompt {
	t.Helper()
	text, isText := body.(string)
	if !isText {
		encoded, _ := json.Marshal(body)
		text = string(encoded)
	}
	p, err := readIn(testKey, []byte(text), 1000)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func same(a, b *Prompt) bool {
	return a.scope == b.scope && slices.EqualFunc(a.Pieces, b.Pieces, func(a, b Piece) bool { return a.hash == b.hash })
}

func TestBodiesWithTheSameTokensHaveTheSamePieces(t *testing.T) {
	const plain = `{"model":"m","tools":[{"type":"function","function":{"name":"f","parameters":{"a":1,"b":[2,"x"]}}}],"messages":[{"role":"user","content":"é/😀\n"}]}`
	for name, body := range map[string]string{
		"keys and spacing": ` { "messages" : [ { "content":"é/😀\n", "role":"user" } ], "temperature": 1e-1,
			"tools":[{"function":{"parameters":{"a": 1, "b": [2, "x"]},"name":"f"},"type":"function"}], "model":"m"}` + "\r\n",
		"escapes":          strings.NewReplacer(`é/😀\n`, `\u00E9\/\ud83d\ude00\u000a`, "role", `r\u006fle`).Replace(plain),
		"parts":            strings.Replace(plain, `"é/😀\n"`, `[{"text":"é/😀\n","type":"text","cache_control":{"type":"ephemeral"}}]`, 1),
		"nulls":            strings.Replace(plain, `"role"`, `"name":null,"tool_calls":[],"role"`, 1),
		"byte order mark":  "\ufeff" + plain,
		"a reply's format": strings.Replace(plain, `"model"`, `"text":{"format":{"name":"x"}},"previous_response_id":null,"model"`, 1),
	} {
		if p := read(t, body); len(p.Pieces) != 4 || !same(p, read(t, plain)) {
			t.Errorf("%s: %+v", name, p.Pieces)
		}
	}
	for name, change := range map[string][2]string{
		"adapter": {`"m"`, `"n"`}, "salt": {`"model"`, `"cache_salt":"s","model"`}, "role": {"user", "system"},
		"a schema's order": {`"a":1,"b":[2,"x"]`, `"b":[2,"x"],"a":1`}, "text": {"é", "e"},
	} {
		if same(read(t, strings.Replace(plain, change[0], change[1], 1)), read(t, plain)) {
			t.Errorf("%s: the same pieces", name)
		}
	}
	if other, _ := readIn(NewKey("other"), []byte(plain), 100); other.Pieces[0].hash == read(t, plain).Pieces[0].hash {
		t.Error("another key gives the same hash")
	}
}

func TestEachAPIsPartsAreInATemplatesOrder(t *testing.T) {
	for body, want := range map[string]string{
		`{"messages":[{"role":"system","content":"a"},{"content":"b","role":"user"}],"tools":[{"function":{"name":"f"}}]}`:                                 "tools, messages[0] system, messages[1] user",
		`{"messages":[{"role":"user","content":[{"type":"tool_result","content":[{"text":"b"}]}]}],"system":[{"text":"a"}],"tools":[{"input_schema":{}}]}`: "tools, system, messages[0] user",
		`{"input":[{"type":"function_call","name":"f","arguments":"{}"},{"type":"function_call_output","output":"a"}],"instructions":"b"}`:                 "instructions, input[0] assistant, input[1] tool",
		`{"messages":[{"role":"my secret","content":"a"}],"documents":[{"data":"b"}]}`:                                                                     "documents, messages[0]",
		`{"input":"a"}`: "input", `{"prompt":["a"]}`: "prompt", `{"prompt":[[1,2]]}`: "prompt", `{"token_ids":[1]}`: "token_ids", `{"text":"a"}`: "text",
		`{"prompt":["a","b"]}`: "", `{"prompt":[[1],[2]]}`: "", `{"input":"a","previous_response_id":"r"}`: "", `{"query":"a","documents":["b"]}`: "",
	} {
		p := read(t, body)
		var parts []string
		for i := range p.Pieces {
			parts = append(parts, strings.TrimSpace(p.placeOf(i).Part+" "+p.placeOf(i).Role))
		}
		if got := strings.Join(slices.Compact(parts), ", "); got != want {
			t.Errorf("%s: %s", body, got)
		}
	}
}

func TestAnImageIsOnePieceWhateverItsBytes(t *testing.T) {
	with := func(data string) *Prompt {
		return read(t, chat(object{"role": "user", "content": []object{image(data)}}))
	}
	data, counter := strings.Repeat("QUJD", 300_000), NewCounter()
	large := with(data)
	if len(large.Pieces) != 2 || counter.Tokens(&large.Size) != counter.Tokens(&with("QUJD").Size) {
		t.Errorf("%d pieces, and %.0f tokens", len(large.Pieces), counter.Tokens(&large.Size))
	}
	if !same(large, with(data)) || same(large, with("A"+data[1:])) || same(large, with(data[:len(data)-1]+"A")) {
		t.Error("its hash does not follow its bytes")
	}
}

func TestTokenIDsAreCounted(t *testing.T) {
	counter := NewCounter()
	if tokens := counter.Tokens(new(SizeOf(read(t, object{"prompt": make([]int, 5000)}).Pieces))); tokens != 5000 {
		t.Error(tokens)
	}
}

func TestABodyThatCannotBeReadHasNoPromptAndKeepsNoMemory(t *testing.T) {
	manyPieces := `{"messages":[` + strings.Repeat(`{"role":"a"},`, mostPieces+2000) + `{}]}`
	for body, want := range map[string]error{
		"": errNotJSON, "--boundary": errNotJSON, `["a"]`: errNotJSON, `{"prompt":"a"`: errNotJSON, `{"prompt":"\x"}`: errNotJSON, `{"a":1}{}`: errNotJSON,
		`{"a":[1,]}`: errNotJSON, `{"a":[}]`: errNotJSON, `{"a":nonsense}`: errNotJSON, `{"a":` + strings.Repeat("[", 1e6): errTooDeep, manyPieces: ErrTooLarge,
	} {
		b := budget.New(budget.Default)
		r := NewReader(testKey, b)
		_, _ = r.Write([]byte(body))
		if p, err := r.End(); p != nil || !errors.Is(err, want) || b.Used() != 0 {
			t.Errorf("%.30s: %v, with %d bytes", body, err, b.Used())
		}
	}
	full := budget.New(budget.Least)
	full.Add(budget.Least)
	r := NewReader(testKey, full)
	_, _ = r.Write([]byte(`{"prompt":"a"}`))
	if _, err := r.End(); !errors.Is(err, ErrNoMemory) || full.Refusals()["prompts"] != 1 {
		t.Errorf("without memory: %v, %v", err, full.Refusals())
	}
}

func TestTheCounterLearnsATokenizerAndShrugsOffAStrayCount(t *testing.T) {
	counter := NewCounter()
	sample := func(i int) (*Size, float64) {
		text := drawn(t, []string{"../../LICENSE", "reader.go"}[i%2], uint64(i), 500+400*(i%7))
		return &read(t, chat(message("user", text))).Size, float64(30 + len(strings.Fields(text)) + 2*strings.Count(text, "("))
	}
	for i := range 40 {
		counter.Learn(sample(i))
	}
	stray, _ := sample(40)
	counter.Learn(stray, 1e6)
	for i := 41; i < 50; i++ {
		if size, want := sample(i); math.Abs(counter.Tokens(size)/want-1) > 0.2 {
			t.Errorf("%.0f for %.0f", counter.Tokens(size), want)
		}
	}
}

// FuzzReader checks that the pieces depend neither on how a body is divided nor on its spacing, and that all JSON is read.
func FuzzReader(f *testing.F) {
	f.Add([]byte(`{"model":"m","tools":[{"function":{"parameters":{"a":[1,{"b":null}]}}}],"messages":[{"content":[{"text":"\ud83d\ude00\n"}],"role":"user"}]}`), uint8(1))
	f.Add([]byte(`{"prompt":[[1,22,333]],"input":[{"image_url":{"url":"x"}},{"arguments":"{}"}]}`), uint8(3))
	f.Add(fmt.Appendf(nil, `{"prompt":%q,"messages":[{"source":{"data":%[1]q}}]}`, strings.Repeat("some \"words\"\n", 500)), uint8(200))
	f.Fuzz(func(t *testing.T, body []byte, size uint8) {
		whole, err := readIn(testKey, body, 1<<20)
		divided, errDivided := readIn(testKey, body, 1+int(size))
		if !errors.Is(err, errDivided) || !reflect.DeepEqual(whole, divided) {
			t.Fatalf("whole: %+v, %v; divided: %+v, %v", whole, err, divided, errDivided)
		}
		var spaced bytes.Buffer
		if errors.Is(err, errTooDeep) || json.Indent(&spaced, body, "", " ") != nil || spaced.Bytes()[0] != '{' {
			return
		}
		if again, _ := readIn(testKey, spaced.Bytes(), 1<<20); err != nil || !reflect.DeepEqual(whole, again) {
			t.Fatalf("%v: %+v, and with spaces %+v", err, whole, again)
		}
	})
}

func TestWhatABodyAsksForIsNotedAndMakesNoTokens(t *testing.T) {
	plain := read(t, object{"prompt": "a text"})
	for options, want := range map[string]record.Asked{
		`"response_format":{"type":"text"},"n":1,"logprobs":null,"top_logprobs":0,"tool_choice":"auto","guided_json":null`: {},
		`"response_format":{"json_schema":{"schema":{"type":"text"}},"type":"json_schema"}`:                                {Schema: true},
		`"text":{"format":{"type":"json_schema"}}`:                                                                         {Schema: true},
		`"tool_choice":{"type":"function"},"priority":-3`:                                                                  {Schema: true, Priority: -3},
		`"guided_choice":["a","b"]`:                                                                                        {Schema: true},
		`"n":8,"logprobs":true`:                                                                                            {Choices: 8, LogProbs: true},
		`"kv_transfer_params":{"do_remote_decode":false,"do_remote_prefill":true,"remote_block_ids":[1,2]}`:                {KVTransfer: record.ReceivesKV},
	} {
		if p := read(t, json.RawMessage(`{"prompt":"a text",`+options+`}`)); p.Asked != want || !same(p, plain) {
			t.Errorf("%s: %+v", options, p)
		}
	}
	linked := object{"type": "image_url", "image_url": object{"url": "https://example.com/a.png"}}
	if p := read(t, chat(object{"role": "user", "content": []object{image("QUJD"), linked, linked}})); p.Asked != (record.Asked{InlineMedia: 1, LinkedMedia: 2}) {
		t.Errorf("%+v", p.Asked)
	}
}
