package analysis

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"ttftproxy/internal/store"
)

const (
	// Two runs had the same load if this share of each one's requests has its like in the other.
	pairedShare = 0.9
	// onTime is how far apart, in milliseconds, the starts of a pair may be, beyond the drift so far.
	onTime = 50
	// leastInKind is how many requests of a kind each side must have for it to be compared.
	leastInKind  = 3
	listedGroups = 12
)

// runs are the requests of two sides that can be compared.
type runs struct {
	name   string
	rows   [2]store.Rows
	paired bool // each has its like at the same place on the other side
	// overloaded says that they are pairs, and that the engine did not keep up.
	overloaded bool
	kindOf     [2]func(*store.Row) string
}

// kinds returns a function that names what a request is alike in with others: its endpoint, whether it
// streams, and its values of some labels. Not its model, which a build may rename.
func (d *data) kinds(labels []string) func(*store.Row) string {
	return func(r *store.Row) (name string) {
		for _, label := range labels {
			if value := d.Value(r, label); value != "" {
				name += label + " " + value + ", "
			}
		}
		name += cmp.Or(d.Kind(r).Endpoint, "requests")
		if !r.Stream {
			name += ", not streamed"
		}
		return name
	}
}

// match pairs the requests if it can. Otherwise it keeps the kinds that both sides have.
func (c *Comparison) match(before, after *data) runs {
	labels := slices.DeleteFunc(slices.Sorted(slices.Values(before.Senders().Names)), func(name string) bool { return !slices.Contains(after.LabelNames(), name) })
	all := runs{rows: [2]store.Rows{before.Rows, after.Rows}, kindOf: [2]func(*store.Row) string{before.kinds(labels), after.kinds(labels)}}
	if pairs := all.pairInOrder(); before.ofTool() && after.ofTool() && len(pairs.rows[0]) >= leastToJudge && pairs.shareOf(all) >= pairedShare {
		c.Pairs, pairs.overloaded = len(pairs.rows[0]), queueGrew(pairs.rows[0]) || queueGrew(pairs.rows[1])
		if pairs.overloaded {
			c.warn("the queue grew for as long as a run lasted, which magnifies any difference, so TTFT and end-to-end count only from %g%%", tailFactor*c.Threshold)
		}
		return pairs
	}
	if pairs := all.pair(); len(pairs.rows[0]) >= leastToJudge && pairs.shareOf(all) >= pairedShare {
		c.Pairs = len(pairs.rows[0])
		return pairs
	}
	common := all.commonKinds()
	if common.shareOf(all) < 0.8 { // a label with a value for each user, say
		all.kindOf = [2]func(*store.Row) string{before.kinds(nil), after.kinds(nil)}
		common = all.commonKinds()
	}
	switch {
	case min(len(before.Rows), len(after.Rows)) < leastToJudge:
		return all
	case common.shareOf(all) < 0.98:
		c.warn("%d requests before and %d after are left out, since the other side has too few of their endpoint or labels",
			len(before.Rows)-len(common.rows[0]), len(after.Rows)-len(common.rows[1]))
	}
	return common
}

func (r runs) shareOf(all runs) float64 {
	return min(float64(len(r.rows[0]))/float64(len(all.rows[0])), float64(len(r.rows[1]))/float64(len(all.rows[1])))
}

func (r runs) commonKinds() runs {
	kinds := r.byKind()
	for side, rows := range r.rows {
		r.rows[side] = slices.DeleteFunc(slices.Clone(rows), func(row *store.Row) bool {
			kind := kinds[r.kindOf[side](row)]
			return min(len(kind.rows[0]), len(kind.rows[1])) < leastInKind
		})
	}
	return r
}

func (r runs) byKind() map[string]*runs {
	kinds := map[string]*runs{}
	for side, rows := range r.rows {
		for i, row := range rows {
			name := r.kindOf[side](row)
			if r.paired {
				name = r.kindOf[0](r.rows[0][i])
			}
			if kinds[name] == nil {
				kinds[name] = &runs{name: name, paired: r.paired, kindOf: r.kindOf}
			}
			kinds[name].rows[side] = append(kinds[name].rows[side], row)
		}
	}
	return kinds
}

// groups returns the largest kinds that can be judged alone, if there is more than one kind.
func (r runs) groups() []*runs {
	groups := slices.SortedFunc(maps.Values(r.byKind()), func(a, b *runs) int {
		return cmp.Or(len(b.rows[0])-len(a.rows[0]), strings.Compare(a.name, b.name))
	})
	if len(groups) < 2 {
		return nil
	}
	groups = slices.DeleteFunc(groups, func(g *runs) bool { return min(len(g.rows[0]), len(g.rows[1])) < leastToJudge })
	return groups[:min(len(groups), listedGroups)]
}

// pair matches the requests that came at the same time into each run, with prompts of the same size.
// Either run may begin with a few that the other lacks, such as a warm-up.
func (r runs) pair() (best runs) {
	const leading = 4
	for _, a := range r.rows[0][:min(len(r.rows[0]), leading)] {
		for _, b := range r.rows[1][:min(len(r.rows[1]), leading)] {
			if !r.alike(a, b) || best.shareOf(r) > 0.99 {
				continue
			}
			if pairs := r.pairAt(b.Start - a.Start); len(pairs.rows[0]) > len(best.rows[0]) {
				best = pairs
			}
		}
	}
	return best
}

// isOneRun reports whether a benchmark's requests are all of one file, and of one run in it.
func (d *data) isOneRun() bool {
	first := d.Rows[0]
	return !slices.ContainsFunc(d.Rows, func(r *store.Row) bool {
		return d.Server(r) != d.Server(first) || d.Value(r, "run") != d.Value(first, "run")
	})
}

// ofTool reports whether the records are from a benchmark's own file.
func (d *data) ofTool() bool { return len(d.Rows) > 0 && d.Kind(d.Rows[0]).Tool != "" }

// pairInOrder is for two runs of one benchmark, which sends the same requests in the same order, though not at the same times.
func (r runs) pairInOrder() runs {
	pairs := runs{paired: true, kindOf: r.kindOf}
	for i := 0; i < len(r.rows[0]) && len(r.rows[0]) == len(r.rows[1]); i++ {
		if a, b := r.rows[0][i], r.rows[1][i]; r.alike(a, b) {
			pairs.rows[0], pairs.rows[1] = append(pairs.rows[0], a), append(pairs.rows[1], b)
		}
	}
	return pairs
}

// alike allows for sizes that are estimates, and for a request that failed or was cancelled too early to show its kind.
func (r runs) alike(a, b *store.Row) bool {
	size := func(r *store.Row) float64 { return float64(r.Size()) }
	unlike := math.Abs(size(a)-size(b)) > 0.15*size(a)+30
	if a.Prompt.Known() && b.Prompt.Known() {
		unlike = math.Abs(size(a)-size(b)) > 0.05*size(a)+30
	}
	return !a.OK || !b.OK || (!unlike && r.kindOf[0](a) == r.kindOf[1](b))
}

func (r runs) pairAt(offset float64) runs {
	pairs, later := runs{paired: true, kindOf: r.kindOf}, slices.Clone(r.rows[1])
	for i, a := range r.rows[0] {
		for len(later) > 0 && (later[0] == nil || later[0].Start < a.Start+offset-onTime) {
			later = later[1:]
		}
		best, off := -1, math.Inf(1)
		for j := 0; j < min(len(later), 256) && (later[j] == nil || later[j].Start <= a.Start+offset+onTime); j++ {
			if b := later[j]; b != nil && r.alike(a, b) && math.Abs(b.Start-a.Start-offset) < math.Abs(off) {
				best, off = j, b.Start-a.Start-offset
			}
		}
		if best >= 0 {
			pairs.rows[0], pairs.rows[1] = append(pairs.rows[0], a), append(pairs.rows[1], later[best])
			later[best], offset = nil, offset+off/8
		} else if i > 1000 && len(pairs.rows[0]) < i/2 {
			break
		}
	}
	return pairs
}
