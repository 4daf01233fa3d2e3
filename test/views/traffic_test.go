// Package views checks that the terminal, the API, the live page, the served page and the saved one agree.
package views

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/test/tape"
)

var midnight = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// played are the record files of a calm tape, one with a queue, and one with a burst of long prompts.
var played = sync.OnceValues(func() (files [][]byte, _ error) {
	for _, name := range []string{"incident", "chat", "queue"} {
		recording, err := tape.Named(name)
		if err != nil {
			return nil, err
		}
		result, err := recording.Play(tape.Options{})
		if err != nil {
			return nil, err
		}
		files = append(files, bytes.ReplaceAll(result.File, []byte(`"instance":"`+name), []byte(`"instance":"a`)))
	}
	return files, nil
})

// traffic is the lines of a record file.
type traffic struct {
	requests []*record.Request
	engine   []*record.Engine
	ledger   []*record.Ledger
	end      time.Time
}

// newTraffic joins tapes, the first with an incident and the rest at random, until there are that many requests.
func newTraffic(t *testing.T, count int) *traffic {
	files, err := played()
	check(t, err)
	all, random := &traffic{end: midnight}, rand.New(rand.NewPCG(1, uint64(count)))
	for next := 0; len(all.requests) < count; next = random.IntN(len(files)) {
		all.add(t, files[next])
	}
	slices.SortFunc(all.requests, func(a, b *record.Request) int { return a.End().Compare(b.End()) })
	all.requests = all.requests[:count]
	return all
}

// add appends a record file, with new ids.
func (all *traffic) add(t *testing.T, file []byte) {
	var shift time.Duration
	prefix := fmt.Sprintf(`"id":"%06x`, len(all.requests))
	parts := strings.Split(string(file), `"id":"`)
	for i := 1; i < len(parts); i++ {
		parts[i] = prefix + parts[i][6:]
	}
	for line := range strings.Lines(strings.Join(parts, "")) {
		var at *time.Time
		switch {
		case strings.Contains(line, `"kind":"request"`):
			all.requests = append(all.requests, decoded[record.Request](t, line))
			at = &all.requests[len(all.requests)-1].Time
		case strings.Contains(line, `"kind":"engine"`):
			all.engine = append(all.engine, decoded[record.Engine](t, line))
			at = &all.engine[len(all.engine)-1].Time
		default:
			all.ledger = append(all.ledger, decoded[record.Ledger](t, line))
			at = &all.ledger[len(all.ledger)-1].Time
		}
		if shift == 0 {
			shift = all.end.Add(5 * time.Second).Sub(*at)
		}
		if *at = at.Add(shift); at.After(all.end) {
			all.end = *at
		}
	}
}

func decoded[T any](t *testing.T, text string) *T {
	t.Helper()
	v := new(T)
	if err := json.Unmarshal([]byte(text), v); err != nil {
		t.Fatalf("%v in %.500s", err, text)
	}
	return v
}

// withUsers returns the same traffic, with a second label.
func (all *traffic) withUsers(user func(i int, r *record.Request) string) *traffic {
	labelled := *all
	labelled.requests = nil
	for i, r := range all.requests {
		own := *r
		own.Labels = maps.Clone(r.Labels)
		own.Labels["user"] = user(i, r)
		labelled.requests = append(labelled.requests, &own)
	}
	return &labelled
}

func (all *traffic) write(t *testing.T) (path string) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	for _, r := range all.requests {
		check(t, encoder.Encode(r))
	}
	for _, r := range all.engine {
		check(t, encoder.Encode(r))
	}
	for _, r := range all.ledger {
		check(t, encoder.Encode(r))
	}
	path = filepath.Join(t.TempDir(), "records.jsonl")
	check(t, os.WriteFile(path, text.Bytes(), 0o600))
	return path
}
