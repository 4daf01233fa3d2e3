// Package analysis answers an operator's questions from a table of records: where TTFT goes, what is
// wrong, and whether one run is worse than another. One analysis feeds the API, the terminal, JSON
// and the page. It imports store, and nothing that prints.
package analysis

import (
	"ttftproxy/internal/engine"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// data is a selection, with what every analysis needs beside it.
type data struct {
	*store.Selection
	intervals store.Intervals // those of the selected requests
	dialect   *engine.Dialect // of all its servers, or else Other
}

func newData(t *store.Selection) *data {
	return &data{Selection: t, intervals: t.Intervals(), dialect: commonDialect(t.SelectedServers())}
}

func commonDialect(servers []*store.Server) *engine.Dialect {
	common := engine.OfKind(engine.UnknownKind)
	for _, s := range servers {
		if common.Kind == engine.UnknownKind || (common.Kind == engine.BalancerKind && s.Dialect.Kind != engine.UnknownKind) {
			common = s.Dialect
		} else if s.Dialect != common && s.Dialect.Kind != engine.UnknownKind && !s.IsFront() {
			return engine.OfKind(engine.OtherKind)
		}
	}
	return common
}

// ended includes the requests that have no rows any more.
func (d *data) ended() int { return len(d.Rows) + d.Older.Ended }

// share is the part of the streams that have a figure.
func (d *data) share(of func(*store.Row) stats.Value) float64 {
	return d.count(func(r *store.Row) bool { return r.TTFT.Known() && of(r).Known() }) / d.Rows.Average(store.TTFT).Weight
}

// count is how many of the requests that have ended are of some sort.
func (d *data) count(is func(*store.Row) bool) (n float64) {
	for _, r := range d.Rows.Each() {
		if is(r) {
			n++
		}
	}
	return n
}
