package store

// shelf holds the latest lines of one kind, oldest first.
type shelf[T interface{ Bytes() int }] struct {
	lines []T
	bytes int
	first int // how many have left, which is the number of the oldest
}

func (s *shelf[T]) push(line T) { s.lines, s.bytes = append(s.lines, line), s.bytes+line.Bytes() }

func (s *shelf[T]) pop() T {
	oldest := s.lines[0]
	clear(s.lines[:1])
	s.lines, s.bytes, s.first = s.lines[1:], s.bytes-oldest.Bytes(), s.first+1
	return oldest
}

func (s *shelf[T]) replace(number int, line T) {
	place := &s.lines[number-s.first]
	s.bytes += line.Bytes() - (*place).Bytes()
	*place = line
}
