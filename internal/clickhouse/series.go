package clickhouse

import (
	"maps"
	"slices"
	"strconv"

	"ttftproxy/internal/store"
)

// A name is wide once one proxy has had more than mostValues of it in a day, or it has the most when that proxy has more
// than mostSeries. Series leave wide names out, or the totals would be as many as the lines.
const mostValues, mostSeries = 100, 256

// series is the lines that the totals do not tell apart.
type series struct {
	traits
	id   uint64
	day  uint32
	wide []string
}

func (s *series) columns() []any { return append([]any{s.day, s.id, s.wide}, s.traits.columns()...) }

// sorter puts each line in a series.
type sorter map[proxyDay]*daySeries

type proxyDay struct {
	instance string
	day      uint32
}

type daySeries struct {
	values map[string]map[string]bool // of each name that is not wide
	wide   []string
	series map[string]*series
}

func (all sorter) seriesOf(r *row) *series {
	of := proxyDay{r.instance, r.day()}
	if all[of] == nil {
		maps.DeleteFunc(all, func(other proxyDay, _ *daySeries) bool { return other.day+1 < of.day })
		all[of] = &daySeries{values: map[string]map[string]bool{}, series: map[string]*series{}}
	}
	d := all[of]
	if len(d.series) > mostSeries && len(d.values) > 0 {
		d.widen(slices.MaxFunc(sortedKeys(d.values), func(a, b string) int { return len(d.values[a]) - len(d.values[b]) }))
	}
	narrow := r.traits
	narrow.labelNames, narrow.labelValues = nil, nil
	for i, name := range r.labelNames {
		if d.admit(name, r.labelValues[i]) {
			narrow.labelNames, narrow.labelValues = append(narrow.labelNames, name), append(narrow.labelValues, r.labelValues[i])
		}
	}
	if !d.admit(store.ByModel, r.model) {
		narrow.model = ""
	}
	if !d.admit(store.ByEndpoint, r.endpoint) {
		narrow.endpoint = ""
	}
	text := narrow.text(d.wide)
	if d.series[text] == nil {
		d.series[text] = &series{narrow, hash(text), of.day, slices.Clone(d.wide)}
	}
	return d.series[text]
}

// admit reports whether a name is not wide, with one more value.
func (d *daySeries) admit(name, value string) bool {
	if slices.Contains(d.wide, name) {
		return false
	}
	if d.values[name] == nil {
		d.values[name] = map[string]bool{}
	}
	if d.values[name][value] = true; len(d.values[name]) > mostValues {
		d.widen(name)
		return false
	}
	return true
}

func (d *daySeries) widen(name string) {
	d.wide = append(d.wide, name)
	delete(d.values, name)
	clear(d.series)
}

// text differs for any two series.
func (t *traits) text(wide []string) string {
	var text []byte
	for _, list := range [][]string{{t.kind, t.hop, t.instance, t.model, t.endpoint, t.outcome}, t.labelNames, t.labelValues, wide} {
		for _, item := range list {
			text = append(append(strconv.AppendInt(text, int64(len(item)), 10), ':'), item...)
		}
		text = append(text, ';')
	}
	return string(text)
}
