package sse

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func parse(limit int, pieces ...string) (events []string) {
	s := parser{limit: limit}
	for _, piece := range pieces {
		for ev, rest, ok := s.next([]byte(piece)); ok; ev, rest, ok = s.next(rest) {
			events = append(events, fmt.Sprintf("%s|%s|%v", ev.name, ev.data, ev.cut))
		}
	}
	return events
}

func splitRandomly(random *rand.Rand, text string) (pieces []string) {
	for longest := 1 + random.IntN(200); text != ""; {
		n := min(len(text), 1+random.IntN(longest))
		pieces, text = append(pieces, text[:n]), text[n:]
	}
	return pieces
}

var formats = map[string][]string{
	"data: a\n\n":                              {"|a|false"},
	"data:a\r\n\r\ndata: b\r\r":                {"|a|false", "|b|false"},
	"data:  a \n\n":                            {"| a |false"},
	"\xef\xbb\xbfdata: a\n\n":                  {"|a|false"},
	"data: a\n\n\xef\xbb\xbfdata: b\n\n":       {"|a|false"},
	"data: a\ndata\ndata: b\n\n":               {"|a\n\nb|false"},
	"event: e\nid: 1\nretry: 5\ndata: a:b\n\n": {"e|a:b|false"},
	"event: e\n\ndata: a\n\n":                  {"|a|false"},
	": data: no\n\ndata: a\n: note\n\n":        {"|a|false"},
	"database: no\n\nData: no\n\n":             nil,
	"data: unfinished\n":                       nil,
	"data: 0123456789abc\n\ndata: a\n\n":       {"|0123456789|true", "|a|false"},
}

func TestParserReadsTheWholeFormatAtEverySplit(t *testing.T) {
	for text, want := range formats {
		for i := range len(text) + 1 {
			if got := parse(10, text[:i], text[i:]); !slices.Equal(got, want) {
				t.Errorf("%q cut at %d: got %q, want %q", text, i, got, want)
			}
		}
	}
}

func fixtures(t testing.TB) (streams []string) {
	names, _ := filepath.Glob("testdata/*/*.sse")
	for _, name := range names {
		streams = append(streams, fixture(t, strings.TrimPrefix(filepath.ToSlash(name), "testdata/")))
	}
	if len(streams) == 0 {
		t.Fatal("no fixtures")
	}
	return streams
}

func fixture(t testing.TB, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestAnySplitAndLineEndGivesTheSameEvents(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, stream := range fixtures(t) {
		want := parse(1<<20, stream)
		for range 100 {
			text := strings.ReplaceAll(stream, "\n", []string{"\n", "\r\n", "\r"}[random.IntN(3)])
			text = strings.ReplaceAll(text, "data: ", []string{"data: ", "data:"}[random.IntN(2)])
			if pieces := splitRandomly(random, text); !slices.Equal(parse(1<<20, pieces...), want) {
				t.Fatalf("other events from %q", pieces)
			}
		}
	}
}

func TestAHugeEventTakesBoundedMemoryAndReadingResumes(t *testing.T) {
	r := NewReader(1 << 20)
	outputs := r.Feed(nil, []byte(`data: {"pad":"`))
	for range 20 << 5 {
		if r.Feed(nil, bytes.Repeat([]byte("x"), 32<<10)); cap(r.parser.data) > 2<<20 {
			t.Fatalf("holding %d bytes", cap(r.parser.data))
		}
	}
	outputs = r.Feed(outputs, []byte("\"}\n\n"+`data: {"choices":[{"text":"a"}]}`+"\n\n"))
	if got := spell(outputs); got != "? A0" || r.Reply.Unread != "event_too_large" || cap(r.parser.data) > keptBuffer {
		t.Errorf("got %q, %q, and %d bytes kept", got, r.Reply.Unread, cap(r.parser.data))
	}
}

func FuzzReader(f *testing.F) {
	for text := range formats {
		f.Add(text, uint64(0))
	}
	for _, stream := range fixtures(f) {
		f.Add(stream, uint64(1))
	}
	f.Add(`data: {"index":0,"content":"a","stop":true,"stop_type":"limit","prompt_progress":{},"timings":{"cache_n":1,"prompt_n":2,"prompt_ms":3}}`+"\n\n", uint64(7))
	f.Add(`data: {"text":"a","meta_info":{"id":"r","completion_tokens":1,"queue_time":0.5,"finish_reason":{"type":"stop"}}}`+"\n\n", uint64(7))
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		limit := 16 << (seed % 8)
		whole, cut := NewReader(limit), NewReader(limit)
		want, got := whole.Feed(nil, []byte(text)), []Output(nil)
		pieces := splitRandomly(rand.New(rand.NewPCG(seed, 0)), text)
		for _, piece := range pieces {
			got = cut.Feed(got, []byte(piece))
		}
		if !slices.Equal(got, want) || whole.Reply != cut.Reply || !slices.Equal(parse(limit, text), parse(limit, pieces...)) {
			t.Errorf("whole: %v %+v\ncut: %v %+v", want, whole.Reply, got, cut.Reply)
		}
	})
}
