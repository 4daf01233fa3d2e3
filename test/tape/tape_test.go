package tape

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

var loaded sync.Map

func named(t *testing.T, name string) *Tape {
	t.Helper()
	load, _ := loaded.LoadOrStore(name, sync.OnceValues(func() (*Tape, error) { return Named(name) }))
	tape, err := load.(func() (*Tape, error))()
	if err != nil {
		t.Fatal(err)
	}
	return tape
}

func play(t *testing.T, tape *Tape, o Options) *Result {
	t.Helper()
	result, err := tape.Play(o)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func eachTape(t *testing.T, test func(t *testing.T, tape *Tape)) {
	paths, err := Find(Folder())
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range paths {
		name := strings.TrimSuffix(filepath.Base(path), extension)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, named(t, name))
		})
	}
}

func TestEveryTapeIsReadRight(t *testing.T) {
	eachTape(t, func(t *testing.T, tape *Tape) {
		result := play(t, tape, Options{Spans: true})
		s := ScoreReading(tape.Truths(), result.Records)
		shares := map[string]Share{"TTFT": s.TTFT, "outcome": s.Outcome, "output": s.Output, "prompt": s.Prompt, "joined": s.Joined}
		if slices.Contains(cachedTapes, tape.Name) { // with default flags there are no spans or cached tokens, and without usage only chunks are counted
			shares = map[string]Share{"TTFT": s.TTFT, "outcome": s.Outcome}
		}
		for name, share := range shares {
			if share.Of == 0 || !share.AtLeast(100) {
				t.Errorf("%s: %v", name, share)
			}
		}
		if s.Mismatch > 0 || result.Stats.Spans["unmatched"] > 0 {
			t.Errorf("%d joined wrongly; %v", s.Mismatch, result.Stats.Spans)
		}
	})
}

func TestATapeAlwaysGivesTheSameFile(t *testing.T) {
	for _, name := range []string{"mixed", "two-engines"} {
		tape := named(t, name)
		if !bytes.Equal(play(t, tape, Options{Spans: true}).File, play(t, tape, Options{Spans: true}).File) {
			t.Errorf("%s: the record files differ", name)
		}
	}
}

func TestRepliesOfCurrentVLLMGiveTheirOwnFigures(t *testing.T) {
	records := play(t, named(t, "agents"), Options{}).Records
	if chat := records[1]; chat.FinishReason != "tool_calls" || chat.Engine.Source != "body" || *chat.Engine.Prefill != 55.623 || *chat.Engine.Queue != 0.032 {
		t.Errorf("chat: %+v, %+v", chat, chat.Engine)
	}
	for n, want := range map[int][2]int{2: {348, 42}, 3: {963, 67}} {
		if r := records[n]; *r.Tokens.Prompt != want[0] || *r.Tokens.Output != want[1] || r.FinishReason != "stop" {
			t.Errorf("%s: %+v", r.Endpoint, r.Tokens)
		}
	}
}
