package store

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"

	"golang.org/x/text/encoding/unicode"
)

// sample was recorded from the lab and the simulator. It is frozen: every release must read it, whole.
func sample(t *testing.T) string {
	text, err := os.ReadFile("testdata/format-1.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// describe reads a file, and returns all that the table has of it.
func describe(t *testing.T, text string) (content string, notes []string) {
	t.Helper()
	table := NewTable(Query{})
	if err := table.Read("f", strings.NewReader(text)); err != nil {
		t.Fatal(err)
	}
	all := table.Finish().Select(Query{})
	total := all.Total()
	ttft := total.TTFT.Average()
	content = fmt.Sprintf("%v; %v TTFTs of %.3f; %d gaps;", total.Outcomes, ttft.Weight, ttft.Mean(), total.ITL.Count)
	for _, r := range all.Rows {
		content += fmt.Sprint(*r)
	}
	server := *table.Servers[0]
	for _, in := range server.Intervals {
		content += fmt.Sprint(*in)
	}
	server.Intervals = nil
	return content + fmt.Sprint(server), all.Notes()
}

func TestFormat1IsReadWhole(t *testing.T) {
	for line := range strings.Lines(sample(t)) {
		var target any = &record.Request{}
		if strings.Contains(line, `"kind":"engine"`) {
			target = &record.Engine{}
		}
		var before, after any
		_ = json.Unmarshal([]byte(line), &before)
		err := decode([]byte(line), target)
		again, _ := json.Marshal(target)
		if _ = json.Unmarshal(again, &after); err != nil || !reflect.DeepEqual(before, after) {
			t.Errorf("%v\nwritten %s   read %s", err, line, again)
		}
	}
	got, warnings := describe(t, sample(t))
	for _, want := range []string{"map[client_gone:1 http_error:1 ok:12]", "12 TTFTs of 118.985;", "2042 gaps"} {
		if !strings.Contains(got, want) || len(warnings) > 0 {
			t.Errorf("no %s in %s; warnings %q", want, got, warnings)
		}
	}
}

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	w.Close()
	return out.String()
}

func TestEveryFormOfAFileGivesTheSameReport(t *testing.T) {
	text := sample(t)
	want, _ := describe(t, text)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for name, c := range map[string]struct{ text, warning string }{
		"gzip":            {gzipped(text[:999]) + gzipped(text[999:]), ""},
		"from Windows":    {"\ufeff" + strings.ReplaceAll(text, "\n", "\r\n\r\n"), ""},
		"UTF-16":          {utf16, ""},
		"no last newline": {strings.TrimSpace(text), ""},
		"later additions": {`{"v":2,"kind":"new","time":5}` + "\n" + strings.ReplaceAll(text, `{"v":1,`, `{"v":1,"new":{"a":[1]},`), `the kind "new"`},
		"torn":            {text + text[:50], "skipped the last line"},
		"torn gzip":       {strings.TrimSuffix(gzipped(text), gzipped(text)[len(gzipped(text))-4:]), "breaks off"},
		"twice":           {text + text, "twice"},
	} {
		got, warnings := describe(t, c.text)
		if all := strings.Join(warnings, ""); got != want || !strings.Contains(all, c.warning) || (all == "") != (c.warning == "") {
			t.Errorf("%s: same report %v, warnings %q", name, got == want, warnings)
		}
	}
}

func TestALineTornAnywhereIsSkippedIfItIsTheLast(t *testing.T) {
	for line := range strings.Lines(sample(t)) {
		for i := 1; i < len(line)-1; i += 3 {
			if d := NewTable(Query{}); d.Read("f", strings.NewReader(line[:i])) != nil || len(d.Warnings) != 1 {
				t.Fatalf("%s gave %q", line[:i], d.Warnings)
			}
		}
	}
}

func TestWhatIsWrongIsNamedWithItsFileAndLine(t *testing.T) {
	const head = `{"v":1,"kind":"request","time":"2026-01-01T00:00:00Z","outcome":"ok"`
	for line, want := range map[string]string{
		head:                               "ends in the middle",
		head + `,}`:                        "not JSON",
		head + `}` + head + `}`:            "not JSON",
		head + `,"ttft_ms":"5"}`:           "ttft_ms cannot be a JSON string",
		head + `,"ttft_ms":-5}`:            "ttft_ms cannot be -5",
		head + `,"itl_ms":{"mean":1e300}}`: "itl_ms holds",
		head + `,"time":"today"}`:          "today",
		head + `,"v":2}`:                   "upgrade ttftproxy",
		`{"v":1,"kind":"engine"}`:          `no "time"`,
		`{"ttfts":[0.1]}`:                  `no "kind"`,
		`id,ttft`:                          "one JSON object on each line",
		head + `,"outcome":""}`:            `no "outcome"`,
		head + `,"phases_ms":[1]} `:        "phases_ms cannot be a JSON array",
	} {
		err := NewTable(Query{}).Read("f", strings.NewReader(head+"}\n\n"+line+"\n"+head+"}\n"))
		if err == nil || !strings.HasPrefix(err.Error(), "f:3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", line, err, want)
		}
	}
}

func TestAFilterThatLeavesNothingSaysSo(t *testing.T) {
	for _, f := range []Query{{Where: map[string]string{ByModel: "nope"}}, {Since: time.Date(2100, 1, 1, 0, 0, 0, 0, time.UTC)}} {
		d := NewTable(f)
		_ = d.Read("f", strings.NewReader(sample(t)))
		if err := d.Finish().Select(f).Check(); !strings.Contains(fmt.Sprint(err), "--since") {
			t.Errorf("%+v: %v", f, err)
		}
	}
}

func TestATimeMayHaveASpaceForItsT(t *testing.T) {
	table := NewTable(Query{})
	err := table.Read("f", strings.NewReader(`{"v":1,"kind":"request","id":"a","time": "2026-01-01 01:00:00.5+01:00","outcome":"ok"}
{"v":1,"kind":"engine","time":"2026-01-01 00:00:01Z","started":"2025-01-01 00:00:00Z","up":true}`))
	if table.Finish(); err != nil || !Time(table.All[0].Start).Equal(midnight.Add(500*time.Millisecond)) || len(table.Servers[0].Intervals) != 1 {
		t.Errorf("%v, at %v", err, table.All[0].Start)
	}
}
