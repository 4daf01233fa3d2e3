package analysis

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// A replica is compared with the median of the others that serve the same models. It is odd if it is far worse over the
// whole time, and was so in more stretches of that time than chance would give. Stretches count, and not requests,
// since the requests of one burst are all slow together. If the replicas are alike, each is as likely as any other to
// be one of those that are far worse in a stretch, whatever the shape of the traffic.
const (
	mostStretches   = 30
	shortestStretch = 2000 // milliseconds
	// A replica's figure for a stretch is of at least leastInStretch requests, and stretches are long enough for twice that.
	leastInStretch = 4
	// An odd replica was far worse in at least this many stretches, and this share of them. Anything shorter is an incident.
	leastOddStretches, leastOddShare = 4, 0.25
	// falseMarks is the chance that any replica of a fleet is marked, when all are alike.
	falseMarks = 0.01
)

// Oddity says how a replica is worse than the others.
type Oddity struct {
	Figures []string `json:"figures"` // ttft, tpot, failures or hit_rate
	Why     string   `json:"why"`
}

// member is a replica that is being compared.
type member struct {
	*store.Tally
	rows   store.Rows
	serves string
	odd    *Oddity
}

// yardstick is a figure to compare replicas by.
type yardstick struct {
	name, title string
	ofRow       func(*data, *store.Row) stats.Average
	ofAll       func(*store.Tally) float64
	farWorse    func(own, others float64) bool
	text        func(float64) string
}

func single(v stats.Value) (a stats.Average) {
	a.Add(v)
	return a
}

func inMillis(ms float64) string     { return fmt.Sprintf("%.0f ms", ms) }
func inPercent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

var yardsticks = []yardstick{
	{
		"ttft", "mean TTFT",
		func(_ *data, r *store.Row) stats.Average { return single(r.TTFT) },
		func(t *store.Tally) float64 { return t.TTFT.Average().Mean() },
		func(own, others float64) bool { return own > max(1.5*others, others+50) }, inMillis,
	},
	{
		"tpot", "mean TPOT",
		func(_ *data, r *store.Row) stats.Average { return single(r.TPOT) },
		func(t *store.Tally) float64 { return t.TPOT.Average().Mean() },
		func(own, others float64) bool { return own > max(1.3*others, others+3) }, inMillis,
	},
	{
		"failures", "share of failures",
		func(_ *data, r *store.Row) stats.Average {
			if r.Failed {
				return single(1)
			}
			return single(0)
		},
		func(t *store.Tally) float64 { return float64(t.Failed()) / float64(t.Ended) },
		func(own, others float64) bool { return own > max(2*others, others+0.05) }, inPercent,
	},
	{
		"hit_rate", "hit rate",
		func(d *data, r *store.Row) stats.Average {
			fates := d.Fates(r)
			return stats.Average{Sum: fates[record.Cached], Weight: fates.Sum()}
		},
		func(t *store.Tally) float64 { return t.Fates.Share(record.Cached) },
		func(own, others float64) bool { return own < others-0.2 }, inPercent,
	},
}

func (d *data) findOddities(all []*member) {
	alike := map[string][]*member{}
	for _, m := range all {
		if len(m.rows) > 0 {
			alike[m.serves] = append(alike[m.serves], m)
		}
	}
	// A replica that only fails names no model.
	if len(alike) == 2 && alike[""] != nil {
		alike = map[string][]*member{"": slices.DeleteFunc(slices.Clone(all), func(m *member) bool { return len(m.rows) == 0 })}
	}
	for _, members := range alike {
		cuts := cutsOf(members)
		for _, y := range yardsticks {
			d.compareReplicas(members, cuts, y, falseMarks/float64(len(all)*len(yardsticks)))
		}
		for i, m := range members {
			if m.odd != nil {
				m.odd.Why += likelyReasons(members, i)
			}
		}
	}
}

func (d *data) compareReplicas(members []*member, cuts []float64, y yardstick, level float64) {
	type count struct {
		judged, worse, tries int     // stretches: in which it had a figure, it was far worse, and any replica was
		expected             float64 // of worse, if all are alike
	}
	counts := make([]count, len(members))
	for _, figures := range d.byStretch(members, cuts, y) {
		others := mediansOfOthers(figures)
		var judged, worse float64
		for i, own := range figures {
			if !math.IsNaN(own + others[i]) {
				judged, counts[i].judged = judged+1, counts[i].judged+1
			}
			if y.farWorse(own, others[i]) {
				worse, counts[i].worse = worse+1, counts[i].worse+1
			}
		}
		for i, own := range figures {
			if worse > 0 && !math.IsNaN(own) {
				counts[i].tries, counts[i].expected = counts[i].tries+1, counts[i].expected+worse/judged
			}
		}
	}
	overall := figuresOf(members, y.ofAll)
	for i, others := range mediansOfOthers(overall) {
		c, m := counts[i], members[i]
		if !y.farWorse(overall[i], others) || float64(c.worse) < max(leastOddStretches, leastOddShare*float64(c.judged)) ||
			stats.AtLeast(c.worse, c.tries, c.expected/float64(c.tries)) > level {
			continue
		}
		if m.odd == nil {
			m.odd = new(Oddity)
		}
		m.odd.Figures = append(m.odd.Figures, y.name)
		m.odd.Why = strings.TrimSpace(fmt.Sprintf("%s Its %s is %s against the others' %s, and was far worse in %d of %d stretches.",
			m.odd.Why, y.title, y.text(overall[i]), y.text(others), c.worse, c.judged))
	}
}

// cutsOf returns the times between the stretches, which have about as many requests each.
func cutsOf(members []*member) (cuts []float64) {
	var starts []float64
	for _, m := range members {
		for _, r := range m.rows.Each() {
			starts = append(starts, r.Start)
		}
	}
	budget.Sort(starts)
	least, first := max(len(starts)/mostStretches, 2*leastInStretch*len(members)), 0
	for i, start := range starts {
		if i-first >= least && len(starts)-i >= least && start-starts[first] >= shortestStretch {
			cuts, first = append(cuts, start), i
		}
	}
	return cuts
}

// byStretch returns each member's figure for each stretch of the time. It is NaN where there are too few requests.
func (d *data) byStretch(members []*member, cuts []float64, y yardstick) [][]float64 {
	stretches := make([][]float64, len(cuts)+1)
	for _, m := range members {
		sums, counts := make([]stats.Average, len(stretches)), make([]int, len(stretches))
		for _, r := range m.rows.Each() {
			if figure := y.ofRow(d, r); figure.Weight > 0 {
				i, _ := slices.BinarySearch(cuts, r.Start)
				sums[i].Merge(figure)
				counts[i]++
			}
		}
		for i, sum := range sums {
			if counts[i] < leastInStretch {
				sum = stats.Average{}
			}
			stretches[i] = append(stretches[i], sum.Mean())
		}
	}
	return stretches
}

func figuresOf(members []*member, of func(*store.Tally) float64) (figures []float64) {
	for _, m := range members {
		figures = append(figures, of(m.Tally))
	}
	return figures
}

// mediansOfOthers returns, for each figure, the median of the known ones beside it, or NaN.
func mediansOfOthers(figures []float64) (medians []float64) {
	known := slices.DeleteFunc(slices.Clone(figures), math.IsNaN)
	slices.Sort(known)
	for _, own := range figures {
		median := math.NaN()
		if place, found := slices.BinarySearch(known, own); found && len(known) > 1 {
			other := func(i int) float64 {
				if i >= place {
					i++
				}
				return known[i]
			}
			median = (other((len(known)-2)/2) + other((len(known)-1)/2)) / 2
		}
		medians = append(medians, median)
	}
	return medians
}

// likelyReasons says where most of a member's extra TTFT went, and whether it is given more work.
func likelyReasons(members []*member, i int) (text string) {
	beside := func(of func(*store.Tally) float64) (own, others float64) {
		figures := figuresOf(members, of)
		return figures[i], mediansOfOthers(figures)[i]
	}
	if slices.Contains(members[i].odd.Figures, "ttft") {
		own, others := beside(func(t *store.Tally) float64 { return t.TTFT.Average().Mean() })
		for c := range record.NoLedger {
			if part, usual := beside(func(t *store.Tally) float64 { return t.Causes[c] / float64(t.Explained) }); part-usual > (own-others)/2 {
				text = fmt.Sprintf(" Most of the extra TTFT is %q.", record.CauseTerms[c].Title)
			}
		}
	}
	if own, others := beside(func(t *store.Tally) float64 { return float64(t.Ended + t.Running) }); own > 1.5*others {
		text += fmt.Sprintf(" It gets %.1f times their requests.", own/others)
	}
	if own, others := beside(func(t *store.Tally) float64 { return t.Fates.Sum() - t.Fates[record.Cached] }); own > 1.5*others && others > 0 {
		text += fmt.Sprintf(" It computes %.1f times their prompt tokens.", own/others)
	}
	return text
}
