package store

import (
	"slices"
	"sort"
)

// shelf holds the latest lines of one kind, in order of time.
type shelf[T interface{ Bytes() int }] struct {
	places []entry[T]
	head   int // the places before it are free
	bytes  int
}

type entry[T any] struct {
	line   T
	at     float64
	change uint64 // the number of the Memory's change that put it there
}

func (s *shelf[T]) entries() []entry[T] { return s.places[s.head:] }

// after returns the place of the first entry that is later than a time.
func (s *shelf[T]) after(at float64) int {
	held := s.entries()
	return sort.Search(len(held), func(i int) bool { return held[i].at > at })
}

// last returns a time that puts a line after all others, even if the clock has been set back.
func (s *shelf[T]) last(at float64) float64 {
	if held := s.entries(); len(held) > 0 {
		return max(at, held[len(held)-1].at)
	}
	return at
}

// insert moves the entries on the shorter side, so it is quick near either end.
func (s *shelf[T]) insert(e entry[T]) {
	place, count := s.after(e.at), len(s.entries())
	s.bytes += e.line.Bytes()
	if place >= count/2 {
		if len(s.places) == cap(s.places) {
			s.places, s.head = s.entries(), 0
		}
		s.places = slices.Insert(s.places, s.head+place, e)
		return
	}
	if s.head == 0 {
		s.head = count/4 + 1
		s.places = slices.Concat(make([]entry[T], s.head), s.places)
	}
	s.head--
	held := s.entries()
	copy(held, held[1:place+1])
	held[place] = e
}

func (s *shelf[T]) pop() entry[T] {
	oldest := s.places[s.head]
	s.places[s.head] = entry[T]{}
	s.head, s.bytes = s.head+1, s.bytes-oldest.line.Bytes()
	return oldest
}

// since returns the lines that came or changed after a change; with 0, all.
func (s *shelf[T]) since(change uint64) (lines []T) {
	if change == 0 {
		lines = make([]T, 0, len(s.entries()))
	}
	for _, e := range s.entries() {
		if e.change > change {
			lines = append(lines, e.line)
		}
	}
	return lines
}
