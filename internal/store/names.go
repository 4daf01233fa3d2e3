package store

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"ttftproxy/internal/engine"
	"ttftproxy/timing"
)

// Other stands for the values beyond a bound.
const Other = "other"

// Source returns what a row has in common with others.
func (t *Table) Source(r *Row) *Source { return &t.sources[r.source].Source }

// Server returns the server that a row's request went to.
func (t *Table) Server(r *Row) *Server { return t.sources[r.source].server }

// Outcome returns how a row's request ended, or "" if it had not.
func (t *Table) Outcome(r *Row) timing.Outcome { return t.outcomes[r.outcome] }

// Groups returns the selected requests by their value under one of the query's names. Those that
// have none are under "".
func (t *Table) Groups(name string) map[string]*Selection { return t.groups[name] }

// Grouped returns the names that the table has groups for.
func (t *Table) Grouped() []string { return slices.Sorted(maps.Keys(t.groups)) }

// groupByLabel begins grouping by a label at its first sight, if the query asks for all. The requests
// so far had none.
func (t *Table) groupByLabel(name string) {
	const mostLabels = 8
	if t.Query.ByLabels && t.groups[name] == nil && len(t.groups) < mostLabels {
		t.groups[name] = map[string]*Selection{}
		if len(t.Rows)+len(t.Running) > 0 {
			t.group(name, "").Merge(&t.Selection)
		}
	}
}

func (t *Table) group(name, value string) *Selection {
	groups := t.groups[name]
	if groups[value] == nil && len(groups) >= maxNames {
		value = Other
	}
	if groups[value] == nil {
		groups[value] = newSelection()
	}
	return groups[value]
}

// sourceKey is a Source that can be compared.
type sourceKey struct{ model, endpoint, instance, labels string }

func (t *Table) internSource(s Source) uint16 {
	server := t.server(s.Instance)
	s.Instance = server.Instance
	key := sourceKey{s.Model, s.Endpoint, s.Instance, LabelText(s.Labels)}
	i, known := t.sourceAt[key]
	if !known && len(t.sources) >= maxSources {
		s, key = Source{Model: Other, Endpoint: Other, Instance: s.Instance}, sourceKey{Other, Other, s.Instance, ""}
		i, known = t.sourceAt[key]
	}
	if !known {
		i = uint16(len(t.sources))
		t.sources, t.sourceAt[key] = append(t.sources, source{s, server}), i
	}
	return i
}

// LabelText writes labels as "team rag, user ann", in the order of their names.
func LabelText(labels map[string]string) string {
	parts := make([]string, 0, 4)
	for name, value := range labels {
		parts = append(parts, name+" "+value)
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}

// Names returns all that the table's requests can be filtered and grouped by.
func (t *Table) Names() []string {
	labels := map[string]bool{}
	for _, s := range t.sources {
		for name := range s.Labels {
			labels[name] = true
		}
	}
	return append(BuiltInNames(), slices.Sorted(maps.Keys(labels))...)
}

func (t *Table) internOutcome(o timing.Outcome) uint16 {
	if !slices.Contains(t.outcomes, o) && len(t.outcomes) >= maxNames {
		o = Other
	}
	if !slices.Contains(t.outcomes, o) {
		t.outcomes = append(t.outcomes, o)
	}
	return uint16(slices.Index(t.outcomes, o))
}

func (t *Table) server(instance string) *Server {
	instance = cmp.Or(instance, t.origin)
	if t.serverAt[instance] == nil && len(t.Servers) >= maxSources {
		instance = Other
	}
	if t.serverAt[instance] == nil {
		t.serverAt[instance] = &Server{Instance: instance, Dialect: engine.OfKind(engine.UnknownKind), Models: map[string]bool{}, Sources: map[string]bool{}}
		t.Servers = append(t.Servers, t.serverAt[instance])
	}
	return t.serverAt[instance]
}
