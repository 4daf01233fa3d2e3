package follow

import (
	"cmp"
	"context"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/foreign"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// A fleet knows its latest seenLines one by one, in 40 MB at most. A table has at most mostLabels.
const seenLines, mostLabels = 1 << 20, 32

// holdings are the lines that a fleet has given, each once.
type holdings struct {
	*store.Shared
	memory *store.Memory

	mu       sync.Mutex
	seen     *store.Seen
	labels   map[string]bool
	gap      gap
	warnings []string
}

func newHoldings(memory *store.Memory, running func() []*record.Request, scope store.Query, now func() time.Time) *holdings {
	h := &holdings{memory: memory, seen: store.NewSeen(seenLines), labels: map[string]bool{}}
	h.Shared = store.NewShared(store.Recent{Memory: memory, Running: running, Names: h.labelNames}, scope, now)
	return h
}

// AddFile adds the records of a file, or those that another tool's makes.
func (h *holdings) AddFile(name string, file io.Reader) error {
	f, err := foreign.Open(name, file)
	if err != nil {
		return err
	}
	if err := f.CheckMeasured(); err != nil {
		return err
	}
	warnings, err := f.Lines(func(line any) { h.add(name, line, false) })
	h.mu.Lock()
	defer h.mu.Unlock()
	h.warnings = append(h.warnings, warnings...)
	return err
}

// add keeps a line, or takes it for a revision. A proxy gives all its lines again after a restart, so those that
// are too old to be told from such are left out.
func (h *holdings) add(origin string, line any, fromProxy bool) {
	request, isRequest := line.(*record.Request)
	switch l := line.(type) {
	case *record.Request:
		l.Instance = cmp.Or(l.Instance, origin)
	case *record.Engine:
		l.Instance = cmp.Or(l.Instance, origin)
	case *record.Ledger:
		l.Instance = cmp.Or(l.Instance, origin)
	default:
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case isRequest && request.Outcome == "": // it was running when a file was saved
	case fromProxy && h.seen.Doubts(line), !h.seen.Add(line):
		if isRequest {
			h.memory.Replace(request)
		}
	default:
		if h.memory.Insert(line); isRequest {
			h.noteLabels(request)
		}
	}
}

func (h *holdings) noteLabels(r *record.Request) {
	for name := range r.Labels {
		if !h.labels[name] && len(h.labels) < mostLabels {
			h.labels[strings.Clone(name)] = true
		}
	}
}

func (h *holdings) labelNames() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.labels))
}

func (h *holdings) noteGap(name string, until time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.gap.note(name, until)
}

// Select implements store.Source.
func (h *holdings) Select(ctx context.Context, q store.Query) (*store.Selection, store.Lines, error) {
	s, lines, err := h.Shared.Select(ctx, q)
	h.mu.Lock()
	defer h.mu.Unlock()
	if s.Warnings = append(s.Warnings, h.warnings...); h.gap.until.After(q.Since) {
		s.Warnings = append(s.Warnings, "some "+h.gap.String())
	}
	return s, lines, err
}
