package store

import (
	"cmp"
	"errors"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// leastHole is the shortest time without work in one step, in milliseconds, that is more than the
// API server's being late.
const leastHole = 50

// A table keeps about this many lines, which are enough to fit costs to, in stretches of this many seconds.
const sampledLines, sampledStretch, mostThinning = 1 << 9, 32, 20

// usualSteps is room for those of a line, on the stack.
const usualSteps = 512

// Page is what is kept of a ledger line.
type Page struct {
	From, To  float64
	Engine    int
	Plain     stats.Value // the median step without prompt work
	Sequences stats.Value // the mean, over its steps
	Prompts   stats.Value // the time spent on them
}

// Hole is a step that took longer than its work accounts for.
type Hole struct {
	From, To    float64
	Unexplained float64
}

func checkLedger(r *record.Ledger) error {
	if err := checkHead(r.V, r.Time.IsZero()); err != nil {
		return err
	}
	if len(r.Kinds) != len(r.Steps) || len(r.Sequences) != len(r.Steps) {
		return errors.New("kinds, steps_ms and sequences must have an element for each step")
	}
	if slices.ContainsFunc(r.Steps, impossible) {
		return errors.New("steps_ms holds a time that cannot be")
	}
	wrong := func(part record.StepPart) bool {
		return part.Step < 0 || part.Step >= len(r.Steps) || impossible(part.Ms)
	}
	if slices.ContainsFunc(r.Prompts, wrong) || slices.ContainsFunc(r.Unexplained, wrong) {
		return errors.New("prompts or unexplained holds a step or a time that cannot be")
	}
	return nil
}

// AddLedger adds a ledger line. It may keep the record.
func (t *Table) AddLedger(r *record.Ledger) {
	if t.repeated("ledger "+r.Instance, r.Time, float64(r.Engine)) {
		return
	}
	t.nameOrigin(&r.Instance)
	server := t.server(r.Instance)
	ends := append(make([]float64, 0, usualSteps), Millis(r.Time))
	for i, ms := range r.Steps {
		ends = append(ends, ends[i]+ms)
	}
	if t.Scope.TakesLedger(r) {
		if t.KeepLedger {
			server.Ledger = append(server.Ledger, r)
		} else if !server.drops(r) {
			server.sample(lasting(t, r), sampledLines/len(t.Servers))
		}
		if t.Copy != nil {
			t.Copy.Ledger(r)
		}
	}
	server.Pages = append(server.Pages, newPage(r, ends[0], ends[len(r.Steps)]))
	server.Engines = max(server.Engines, r.Engine+1)
	for _, part := range r.Unexplained {
		if part.Ms >= leastHole {
			server.Holes = append(server.Holes, Hole{ends[part.Step], ends[part.Step+1], part.Ms})
		}
	}
}

// TakesLedger reports whether a line is of the query's proxies and window.
func (q Query) TakesLedger(r *record.Ledger) bool {
	return q.TakesInstance(r.Instance) && q.Overlaps(Millis(r.Time), Millis(r.Time)+stats.Sum(r.Steps))
}

// LedgerSample returns an even sample of a server's lines in the window, as much as it takes to fit costs to.
func (s *Selection) LedgerSample(server *Server) []*record.Ledger {
	var sampled Server
	for _, r := range server.Ledger {
		if s.Query.TakesLedger(r) {
			sampled.sample(r, sampledLines/len(s.Servers))
		}
	}
	return sampled.Ledger
}

// sample keeps a line, unless there are so many that only every second stretch can be, or every fourth.
func (s *Server) sample(r *record.Ledger, most int) {
	if s.drops(r) || (len(s.Ledger) > most && s.thinning == mostThinning) {
		return
	}
	if s.Ledger = append(s.Ledger, r); len(s.Ledger) > most && s.thinning < mostThinning {
		s.thinning++
		s.Ledger = slices.DeleteFunc(s.Ledger, s.drops)
	}
}

func (s *Server) drops(r *record.Ledger) bool {
	return r.Time.Unix()/sampledStretch%(1<<s.thinning) != 0
}

func newPage(r *record.Ledger, from, to float64) Page {
	p := Page{From: from, To: to, Engine: r.Engine, Plain: stats.Unknown}
	worked := append(make([]bool, 0, usualSteps), make([]bool, len(r.Steps))...)
	for _, part := range r.Prompts {
		worked[part.Step], p.Prompts = true, p.Prompts+stats.Value(part.Ms)
	}
	plain := make([]float64, 0, usualSteps)
	var sequences stats.Average
	for i, ms := range r.Steps {
		if kind := r.Kinds[i]; kind == record.SeenStep || kind == record.EstimatedStep {
			sequences.Add(stats.Value(r.Sequences[i]))
			if !worked[i] {
				plain = append(plain, ms)
			}
		}
	}
	if len(plain) >= 3 {
		slices.Sort(plain)
		p.Plain = stats.Value(stats.Quantile(plain, 0.5))
	}
	p.Sequences = stats.Value(sequences.Mean())
	return p
}

// PlainAt returns the length of a step without prompt work on the last page that began by a time and has one.
func (s *Server) PlainAt(t float64) stats.Value {
	const lookBack = 8 // pages
	next, _ := slices.BinarySearchFunc(s.Pages, t, func(p Page, t float64) int { return cmp.Compare(p.From, t) })
	for _, p := range slices.Backward(s.Pages[max(0, next-lookBack):next]) {
		if p.Plain.Known() {
			return p.Plain
		}
	}
	return stats.Unknown
}
