package export

import (
	"cmp"
	"strings"
	"sync"

	"ttftproxy/internal/store"
)

const (
	unknownValue = "unknown"
	// setsPerValue bounds the combinations of labels, as a multiple of the values that one may have.
	// Each combination has several histograms.
	setsPerValue = 8
)

// cappedValues admits the first values of one label, and calls later ones "other".
type cappedValues struct {
	limit    int
	admitted map[string]bool
}

func (c *cappedValues) admit(value string) string {
	switch {
	case value == "":
		return unknownValue
	case c.admitted[value]:
	case len(c.admitted) < c.limit:
		c.admitted[value] = true
	default:
		return store.Other
	}
	return value
}

// labelSets holds the series of each combination of model, endpoint and the operator's labels.
type labelSets struct {
	names   []string // the operator's labels
	maxSets int
	create  func(values []string) *labelSet

	mu     sync.RWMutex
	models cappedValues
	values []cappedValues // for each of names
	sets   map[string]*labelSet
}

func newLabelSets(o Options, create func(values []string) *labelSet) *labelSets {
	limit := cmp.Or(o.MaxLabelValues, o.MaxModels)
	s := &labelSets{
		names: o.Labels, maxSets: setsPerValue * limit, create: create,
		models: cappedValues{o.MaxModels, map[string]bool{}}, sets: map[string]*labelSet{},
	}
	for range o.Labels {
		s.values = append(s.values, cappedValues{limit, map[string]bool{}})
	}
	return s
}

// get returns the series of one request.
func (s *labelSets) get(model, endpoint string, labels map[string]string) *labelSet {
	values := append(make([]string, 0, 2+len(s.names)), model, endpoint)
	for _, name := range s.names {
		values = append(values, labels[name])
	}
	s.mu.RLock()
	set := s.sets[keyOf(values)]
	s.mu.RUnlock()
	if set != nil {
		return set
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	values[0] = s.models.admit(model)
	for i := range s.names {
		values[2+i] = s.values[i].admit(values[2+i])
	}
	if s.sets[keyOf(values)] == nil && len(s.sets) >= s.maxSets {
		for i := range s.names {
			values[2+i] = store.Other
		}
	}
	key := keyOf(values)
	if s.sets[key] == nil {
		s.sets[key] = s.create(values)
	}
	return s.sets[key]
}

// keyOf gives a missing value the key of "unknown", which it becomes.
func keyOf(values []string) string {
	var key strings.Builder
	for _, value := range values {
		key.WriteString(cmp.Or(value, unknownValue))
		key.WriteByte(0)
	}
	return key.String()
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

// modelName is what a model that a reply has named is called in the outputs.
func (s *labelSets) modelName(model string) string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.models.admitted[model] {
		return model
	}
	return store.Other
}
