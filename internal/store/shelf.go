package store

import "ttftproxy/timing"

// shelf holds the latest lines of one kind, oldest first.
type shelf[T any] struct {
	lines []T
	bytes int
	first int // how many have left, which is the number of the oldest
	size  func(T) int
}

func (s *shelf[T]) push(line T) { s.lines, s.bytes = append(s.lines, line), s.bytes+s.size(line) }

func (s *shelf[T]) pop() T {
	oldest := s.lines[0]
	clear(s.lines[:1])
	s.lines, s.bytes, s.first = s.lines[1:], s.bytes-s.size(oldest), s.first+1
	return oldest
}

func (s *shelf[T]) replace(number int, line T) {
	place := &s.lines[number-s.first]
	s.bytes += s.size(line) - s.size(*place)
	*place = line
}

// RequestBytes is at least the memory that a record takes, with its place in an index.
func RequestBytes(r *timing.Record) int {
	const fixed, choice, wait, labelMap, label = 1500, 96, 80, 340, 48
	n := fixed + len(r.ID) + len(r.ResponseID) + len(r.Model) + len(r.RequestID) + len(r.FinishReason) + len(r.Instance) +
		choice*cap(r.Choices) + wait*cap(r.WaitedFor)
	if r.Stall != nil && r.Stall.WaitedFor != nil {
		n += wait * cap(*r.Stall.WaitedFor)
	}
	if r.Parent != nil {
		n += label + len(r.Parent.State)
	}
	if r.Labels != nil {
		n += labelMap
	}
	for name, value := range r.Labels {
		n += label + len(name) + len(value)
	}
	return n + gapBytes(r.ITL)
}

func gapBytes(itl *timing.ITL) int {
	if itl == nil {
		return 0
	}
	return 8 * cap(itl.Buckets)
}

// EngineBytes is the same for an engine line.
func EngineBytes(r *timing.EngineRecord) int {
	n := 700 + gapBytes(r.EdgeITL)
	for _, model := range r.Models {
		n += 32 + len(model)
	}
	return n
}

// LedgerBytes is the same for a ledger line.
func LedgerBytes(r *timing.LedgerRecord) int {
	return 256 + len(r.Kinds) + 8*(cap(r.Steps)+cap(r.Sequences)) + 64*(cap(r.Prompts)+cap(r.Unexplained))
}
