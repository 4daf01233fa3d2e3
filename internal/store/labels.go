package store

import (
	"maps"
	"slices"
	"strings"

	"ttftproxy/internal/record"
)

const (
	// mostLabels bounds the names of labels in a table. One proxy has up to eight.
	mostLabels = 32
	// manyValues is how many values of one label are listed, and kept apart in totals.
	manyValues = 100
	// fewSenders is how many can share the blame for something, and still each be told from the rest.
	fewSenders = 32
)

// column is one label's value for every row. Each label has its own, so one with many values costs no other anything.
type column struct {
	values []string // the first is ""
	ids    map[string]uint32
	// planes holds each row's id, by the row's number: its lowest byte in the first, and so on. A plane ends with
	// the last row that needs it, so a label with few values takes one byte a row.
	planes [4][]byte
}

func (c *column) set(row, id uint32) {
	for i := range c.planes {
		plane := &c.planes[i]
		if digits := id >> (8 * i); int(row) < len(*plane) {
			(*plane)[row] = byte(digits)
		} else if digits > 0 {
			*plane = append(append(*plane, make([]byte, int(row)-len(*plane))...), byte(digits))
		}
	}
}

func (c *column) get(row uint32) string {
	var id uint32
	for i := 0; i < len(c.planes) && int(row) < len(c.planes[i]); i++ {
		id |= uint32(c.planes[i][row]) << (8 * i)
	}
	return c.values[id]
}

func (t *Table) setLabel(r *Row, l label) {
	c := t.labels[l.name]
	if c == nil {
		if len(t.labels) == mostLabels {
			t.unlabelled++
			return
		}
		c = &column{values: []string{""}, ids: map[string]uint32{"": 0}}
		t.labels[strings.Clone(l.name)] = c
	}
	id, known := c.ids[l.value]
	if !known {
		value := strings.Clone(l.value) // or it would keep its whole line in memory
		id, c.values = uint32(len(c.values)), append(c.values, value)
		c.ids[value] = id
	}
	c.set(r.number, id)
}

// Value returns what a request has under a name, or "".
func (t *Table) Value(r *Row, name string) string {
	if value, builtIn := t.Kind(r).value(name); builtIn {
		return value
	}
	if c := t.labels[name]; c != nil {
		return c.get(r.number)
	}
	return ""
}

// Matches reports whether a request has all of some values.
func (t *Table) Matches(r *Row, where map[string]string) bool {
	return Query{Where: where}.matches(record.OK, func(name string) string { return t.Value(r, name) })
}

// LabelNames returns those that any request has.
func (t *Table) LabelNames() []string { return slices.Sorted(maps.Keys(t.labels)) }

// Names returns all that the requests can be filtered and grouped by.
func (t *Table) Names() []string { return append(BuiltInNames(), t.LabelNames()...) }

// Labels returns all of a request's.
func (t *Table) Labels(r *Row) map[string]string { return Senders{t, t.LabelNames()}.Of(r) }

// Senders says who is behind a request, by its values under some names.
type Senders struct {
	table *Table
	Names []string
}

// Senders goes by the query's groups, or else by the labels that have few values, or else by model.
func (s *Selection) Senders() Senders {
	for _, names := range [][]string{s.Query.By, s.senders()} {
		if len(names) > 0 {
			return Senders{s.Table, names}
		}
	}
	return Senders{s.Table, []string{ByModel}}
}

// senderLabels takes the labels with the fewest values first, for as long as they make few senders between them. The
// first that tells any apart may have many, and the very first any number.
func (t *Table) senderLabels() (names []string) {
	byWidth := t.LabelNames()
	slices.SortStableFunc(byWidth, func(a, b string) int { return len(t.labels[a].values) - len(t.labels[b].values) })
	most := manyValues
	for _, name := range byWidth {
		wider, distinct := Senders{t, append(slices.Clip(names), name)}, map[string]bool{}
		for _, r := range t.All.Each() {
			if distinct[wider.Key(r)] = true; len(distinct) > most {
				break
			}
		}
		if names == nil || len(distinct) <= most {
			names = wider.Names
		}
		if len(distinct) > 1 {
			most = fewSenders
		}
	}
	return names
}

// WithModel tells the senders apart by model too.
func (s Senders) WithModel() Senders { return Senders{s.table, append(slices.Clip(s.Names), ByModel)} }

// Key is the same for all requests of one sender. That of nil, a request that is not in the table, is that of one without labels.
func (s Senders) Key(r *Row) (key string) {
	for i, name := range s.Names {
		if i > 0 {
			key += "\x00"
		}
		if r != nil {
			key += s.table.Value(r, name)
		}
	}
	return key
}

// Of returns a request's sender.
func (s Senders) Of(r *Row) map[string]string {
	labels := map[string]string{}
	for _, name := range s.Names {
		if r != nil && s.table.Value(r, name) != "" {
			labels[name] = s.table.Value(r, name)
		}
	}
	return labels
}

// LabelText writes labels as "team rag, user ann", in the order of their names.
func LabelText(labels map[string]string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		parts = append(parts, name+" "+labels[name])
	}
	return strings.Join(parts, ", ")
}
