package export

import (
	"cmp"
	"slices"
	"sync"

	"ttftproxy/internal/budget"
)

const (
	unknownValue, otherValue = "unknown", "other"
	// setsPerValue bounds the combinations of labels, as a multiple of the values that one may have.
	// Each combination has several histograms.
	setsPerValue = 8
	// setBytes is the memory of one combination's series, and of gathering them.
	setBytes = 96 << 10
)

// cappedValues admits the first values of one label, and calls later ones "other".
type cappedValues struct {
	limit    int
	admitted map[string]bool
	refused  int // how often a value was not
}

func (c *cappedValues) admit(value string) string {
	switch {
	case value == "":
		return unknownValue
	case c.admitted[value]:
	case len(c.admitted) < c.limit:
		c.admitted[value] = true
	default:
		c.refused++
		return otherValue
	}
	return value
}

// labelSets holds the series of each combination of model, endpoint and the operator's labels.
type labelSets struct {
	names   []string // the operator's labels
	maxSets int
	budget  *budget.Budget
	create  func(values []string) *labelSet

	mu     sync.RWMutex
	models cappedValues
	values []cappedValues // for each of names
	sets   map[string]*labelSet
}

func newLabelSets(o Options, create func(values []string) *labelSet) *labelSets {
	s := &labelSets{
		names: o.Labels, maxSets: setsPerValue * o.MaxLabelValues, create: create, budget: o.Budget,
		models: cappedValues{limit: o.MaxModels, admitted: map[string]bool{}}, sets: map[string]*labelSet{},
	}
	for range o.Labels {
		s.values = append(s.values, cappedValues{limit: o.MaxLabelValues, admitted: map[string]bool{}})
	}
	return s
}

// get returns the series of one request.
func (s *labelSets) get(model, endpoint string, labels map[string]string) *labelSet {
	var room [256]byte
	key := appendKey(appendKey(room[:0], model), endpoint)
	for _, name := range s.names {
		key = appendKey(key, labels[name])
	}
	s.mu.RLock()
	set := s.sets[string(key)]
	s.mu.RUnlock()
	if set != nil {
		return set
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	values := []string{s.models.admit(model), endpoint}
	for i, name := range s.names {
		values = append(values, s.values[i].admit(labels[name]))
	}
	// Labels are given up one at a time, so that one with many values costs no other its series. Each that goes
	// opens some more room, since the first combinations have taken what there was.
	most := s.maxSets
	for _, label := range s.widestFirst() {
		if s.sets[keyOf(values)] == nil && len(s.sets) >= most {
			values[2+label], most = otherValue, most+s.maxSets/len(s.names)
		}
	}
	if s.sets[keyOf(values)] == nil && !s.haveRoom() {
		values = slices.Repeat([]string{otherValue}, len(values))
	}
	if s.sets[keyOf(values)] == nil {
		s.sets[keyOf(values)] = s.create(values)
	}
	return s.sets[keyOf(values)]
}

// widestFirst returns the places of the labels, the one with the most values first.
func (s *labelSets) widestFirst() []int {
	places := make([]int, len(s.values))
	for i := range places {
		places[i] = i
	}
	width := func(i int) int { return len(s.values[i].admitted) + s.values[i].refused }
	slices.SortStableFunc(places, func(a, b int) int { return width(b) - width(a) })
	return places
}

// haveRoom takes the memory for one more combination. The first few are always let in.
func (s *labelSets) haveRoom() bool {
	const few = 8
	if s.budget != nil && len(s.sets)*setBytes > s.budget.SeriesBytes() {
		s.budget.Refuse(budget.Series)
		return false
	}
	return len(s.sets) < few || s.budget.Take(setBytes, budget.Series)
}

// appendKey gives a missing value the key of "unknown", which it becomes.
func appendKey(key []byte, value string) []byte {
	return append(append(key, cmp.Or(value, unknownValue)...), 0)
}

func keyOf(values []string) string {
	var key []byte
	for _, value := range values {
		key = appendKey(key, value)
	}
	return string(key)
}

// admitServed makes room for the models that vLLM says it serves, whatever other names replies have had.
func (s *labelSets) admitServed(models []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, model := range models {
		if len(s.models.admitted) < 2*s.models.limit {
			s.models.admitted[model] = true
		}
	}
}
