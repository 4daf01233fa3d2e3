package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
)

var restart = midnight.Add(24 * time.Hour)

func lineOf(line any) string {
	text, _ := json.Marshal(line)
	return string(text) + "\n"
}

func written(n int) *record.Request {
	r := ended(n, time.Duration(n)*100*time.Millisecond, float64(20+n*7919%400), fmt.Sprint(n%3))
	r.V, r.Kind, r.Duration = 1, record.RequestKind, new(500.0)
	return r
}

// fileOf holds the requests between two numbers.
func fileOf(from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		text.WriteString(lineOf(written(n)))
	}
	return text.String()
}

func sections(files ...string) (all []*io.SectionReader) {
	for _, text := range files {
		all = append(all, io.NewSectionReader(strings.NewReader(text), 0, int64(len(text))))
	}
	return all
}

func TestARestoredMemoryIsAsIfTheProxyHadNeverStopped(t *testing.T) {
	const count = 20_000
	running, restarted := NewMemory(500, 6<<20), NewMemory(500, 6<<20)
	for n := range count + 10 {
		if running.Ended(written(n)); n >= count { // these come before the history is back
			restarted.Ended(written(n))
		}
	}
	done, err := restarted.Restore(t.Context(), sections(fileOf(19_900, count), fileOf(7000, 19_900), fileOf(0, 7000)), restart, nil, func() {})
	if err != nil || done != (Restored{Requests: count}) {
		t.Fatal(done, err)
	}
	want, got := running.Lines(nil), restarted.Lines(nil)
	if !reflect.DeepEqual(got.Requests, want.Requests) || len(got.Slow) != len(want.Slow) || !got.Lost.Equal(want.Lost) {
		t.Errorf("%d latest from %s and %d slow, want %d from %s and %d", len(got.Requests), got.Requests[0].ID, len(got.Slow), len(want.Requests), want.Requests[0].ID, len(want.Slow))
	}
	before, after := firstHour(running, nil), firstHour(restarted, nil)
	if a, b := after.Total().TTFT.Summary(), before.Total().TTFT.Summary(); *a != *b || after.Older.Ended == 0 {
		t.Errorf("TTFT is %+v, and was %+v; %d are only in totals", a, b, after.Older.Ended)
	}
	if a, b := len(after.Unbroken(after.All)), len(before.Unbroken(before.All)); a < b*9/10 {
		t.Errorf("%d rows are of a time that lacks none, and %d were", a, b)
	}
}

func TestWhateverElseIsInTheFilesStopsNothing(t *testing.T) {
	guessable, future, open := written(50), written(51), written(52)
	guessable.ID, future.Time, open.Kind, open.Outcome = "1", restart.Add(time.Hour), record.RunningKind, ""
	newest := fileOf(20, 25) + fileOf(25, 26)[:60] + "\n" + lineOf(guessable) + lineOf(future) + lineOf(open) + `{"v":9,"kind":"request"}` + "\n" +
		`{"v":1,"kind":"later"}` + "\n" + strings.Repeat("x", 3*restoreBuffer) + "\n" + fileOf(26, 30) +
		lineOf(record.Engine{V: 1, Kind: record.EngineKind, Time: midnight}) + lineOf(record.Ledger{V: 1, Kind: record.LedgerKind, Time: midnight}) + fileOf(30, 31)[:90]
	m := NewMemory(100, ample)
	done, err := m.Restore(t.Context(), sections(newest, "\x1f\x8b\x00\x00\n\nsomething else", fileOf(0, 22)), restart, nil, func() {})
	if held := m.Lines(nil); err != nil || done.Requests != 29 || len(held.Requests) != 29 || len(held.Intervals) != 1 || len(held.Ledger) != 1 || done.Skipped < 9 {
		t.Errorf("%+v, %v; %d requests", done, err, len(held.Requests))
	}
}

func TestAFileThatWasCutMeanwhileCostsOnlyItself(t *testing.T) {
	cut := io.NewSectionReader(strings.NewReader(""), 0, 5000)
	done, err := NewMemory(100, ample).Restore(t.Context(), append([]*io.SectionReader{cut}, sections(fileOf(0, 5))...), restart, nil, func() {})
	if done.Requests != 5 || !errors.Is(err, io.EOF) {
		t.Error(done, err)
	}
}

func TestACopyOfALongFileIsNotCountedAgain(t *testing.T) {
	file := fileOf(0, 3*restoreSeen)
	if done, err := NewMemory(100, ample).Restore(t.Context(), sections(file, file), restart, nil, func() {}); err != nil || done.Requests != 3*restoreSeen {
		t.Error(done, err)
	}
}

func TestRestoringEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if done, err := NewMemory(100, ample).Restore(ctx, sections(fileOf(0, 5)), restart, nil, func() {}); done.Requests > 0 || err == nil {
		t.Error(done, err)
	}
}

func TestRestoredLinesKeepToTheMemorysBytes(t *testing.T) {
	const budget = 4 << 20
	var text strings.Builder
	for n := range 6000 {
		text.WriteString(strings.Replace(fileOf(n, n+1), "}\n", `,"later":"`+strings.Repeat("x", 2000)+"\"}\n", 1))
	}
	files := sections(text.String())
	before, m := heapBytes(), NewMemory(1000, budget)
	if done, _ := m.Restore(t.Context(), files, restart, nil, func() {}); done.Requests != 6000 {
		t.Fatal(done)
	}
	if used := heapBytes() - before; used > budget {
		t.Errorf("it takes %d bytes", used)
	}
	runtime.KeepAlive([]any{m, files})
}
