package store

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

// fillAll gives every field that is stored a value, so that a field of a new sort cannot go unnoticed.
func fillAll(v reflect.Value, random *rand.Rand) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int, reflect.Int64:
		v.SetInt(1 + random.Int64N(1000))
	case reflect.Uint8:
		v.SetUint(random.Uint64N(256))
	case reflect.Float64:
		scale := math.Pow10(random.IntN(18))
		v.SetFloat(math.Round(1+random.Float64()*1e3*scale) / scale)
	case reflect.String:
		v.SetString(fmt.Sprint("é", random.IntN(20)))
	case reflect.Map:
		v.Set(reflect.ValueOf(map[string]string{"team": fmt.Sprint(random.IntN(50)), fmt.Sprint("l", random.IntN(4)): ""}))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fillAll(v.Elem(), random)
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 3, 3))
		for i := range 3 {
			fillAll(v.Index(i), random)
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.UnixMicro(1e15 + random.Int64N(1e9)).UTC()))
			return
		}
		for field, value := range v.Fields() {
			if field.Tag.Get("json") != "-" {
				fillAll(value, random)
			}
		}
	default:
		panic(v.Type())
	}
}

// fullLines returns one of each kind.
func fullLines(random *rand.Rand) (lines [][]byte) {
	request, engine, ledger := new(record.Request), new(record.Engine), new(record.Ledger)
	for _, line := range []any{request, engine, ledger} {
		fillAll(reflect.ValueOf(line).Elem(), random)
	}
	request.V, request.Kind, engine.V, engine.Kind, ledger.V, ledger.Kind = 1, record.RequestKind, 1, record.EngineKind, 1, record.LedgerKind
	request.ID, ledger.Kinds = fmt.Sprintf("%032x", random.Uint64()), "sse"
	for i := range ledger.Steps {
		ledger.Prompts[i].Step, ledger.Unexplained[i].Step = i, i
	}
	for _, line := range []any{request, engine, ledger} {
		text, _ := json.Marshal(line)
		lines = append(lines, text)
	}
	return lines
}

// readBothWays fails if a line is read quickly, and otherwise than the library reads it.
func readBothWays(t *testing.T, q *quickReader, text []byte) (quick bool) {
	t.Helper()
	q.stocks.reset()
	l := line{text: text}
	if !l.decodeQuickly(q) {
		return false
	}
	if want, err := decodeLine(text); fmt.Sprint(err) != fmt.Sprint(l.err) || !reflect.DeepEqual(l.record, want) {
		t.Errorf("%s\ngave %+v, %v\nwant %+v, %v", text, l.record, l.err, want, err)
	}
	return true
}

func TestEveryFieldAndEveryStoredLineIsReadQuickly(t *testing.T) {
	random, q := rand.New(rand.NewPCG(1, 1)), new(quickReader)
	lines := bytes.Split(bytes.TrimSpace([]byte(sample(t))), []byte("\n"))
	for range 200 {
		lines = append(lines, fullLines(random)...)
	}
	for _, text := range lines {
		if !readBothWays(t, q, text) {
			t.Fatalf("left to the library: %s", text)
		}
	}
}

func FuzzALineIsReadQuicklyAsTheLibraryReadsIt(f *testing.F) {
	stored, _ := os.ReadFile("testdata/format-1.jsonl")
	first, _, _ := bytes.Cut(stored, []byte("\n"))
	for _, text := range append(fullLines(rand.New(rand.NewPCG(1, 1))), first) {
		f.Add(text)
	}
	for _, more := range []string{
		`"ttft_ms":-0`, `"ttft_ms":01`, `"ttft_ms":1.`, `"ttft_ms":.5`, `"ttft_ms":1e3`, `"ttft_ms":-`, `"ttft_ms":null`, `"ttft_ms":1,"ttft_ms":2`,
		`"ttft_ms":0.1234567890123456789012`, `"status":1.0`, `"status":99999999999999999999`, `"model":"a\"b"`, "\"model\":\"\xff\"", `"Model":"a"`,
		`"labels":{}`, `"labels":{"a":"b",}`, `"labels":{"a":"b","a":"c"}`, `"inferred":[]`, `"inferred":["a",]`, `"marks":""`, `"marks":"AAA"`, `"tokens":{}`,
		`"itl_ms":{"buckets":{}}`, `"itl_ms":{"buckets":{"-3":1}}`, `"itl_ms":{"buckets":{"3":-0}}`, `"stream":truefalse`, `"kind":"engine"`, `"status":1}`,
		`"inferred":[` + strings.Repeat(`"a",`, 100) + `"b"]`,
	} {
		f.Add([]byte(`{"v":1,"kind":"request","time":"2026-01-01T00:00:00+01:00","outcome":"ok",` + more + `}`))
	}
	f.Fuzz(func(t *testing.T, text []byte) { readBothWays(t, new(quickReader), text) })
}

func TestATableKeepsNothingThatItHasOnlyBorrowed(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	var file bytes.Buffer
	for file.Len() < (mostDecoders+4)*batchBytes {
		file.Write(append(bytes.Join(fullLines(random), []byte("\n")), '\n'))
	}
	borrowing, owning := NewTable(Query{}), NewTable(Query{})
	borrowing.Keep = func(r *record.Request) bool { return r.Status < 100 }
	owning.Keep, owning.origin = borrowing.Keep, "f"
	_, err := ReadLines("f", bytes.NewReader(file.Bytes()), func(line any, _ []byte) error {
		owning.AddLine(line)
		return nil
	})
	if failure := borrowing.Read("f", &file); err != nil || failure != nil {
		t.Fatal(err, failure)
	}
	describe := func(table *Table) string {
		all := []any{table.Finish().Kept}
		for _, s := range table.Servers {
			all = append(all, s.Instance, s.Version, s.Models, s.TimedBy, s.Events, s.Ledger)
		}
		for _, r := range table.All {
			all = append(all, table.Kind(r), table.Labels(r), table.ChangedAt(r))
		}
		text, _ := json.Marshal(all)
		return string(text)
	}
	if got, want := describe(borrowing), describe(owning); got != want || len(owning.Kept) == 0 || len(owning.Servers[0].Ledger) == 0 {
		t.Errorf("the tables differ, in %d and %d bytes", len(got), len(want))
	}
}

func TestOnlyARequestWithTheSameIDAndTimeIsARepeat(t *testing.T) {
	table := NewTable(Query{})
	for range 2 {
		for i := range 3000 {
			table.AddRequest(&record.Request{ID: fmt.Sprint("id", i%1000), Time: time.Unix(int64(i), 0), Outcome: record.OK})
		}
	}
	if table.Finish(); len(table.All) != 3000 || table.twice != 3000 || table.Find("id999").Start != 999e3 || table.Find("id1000") != nil {
		t.Errorf("%d rows, and %d repeats", len(table.All), table.twice)
	}
}
