package page

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

// overview is the reply of /api/overview.
type overview struct {
	Since   time.Time         `json:"since"`
	Until   time.Time         `json:"until"`
	Where   map[string]string `json:"where"`
	Report  *analysis.Report  `json:"report"`
	Delays  []analysis.Delay  `json:"delays"`
	Charts  charts            `json:"charts"`
	Cut     *cut              `json:"cut,omitempty"`
	Values  values            `json:"values"`
	Ignored []string          `json:"ignored_parameters,omitempty"`
}

// cut says what of a window is no longer held whole.
type cut struct {
	Requests int `json:"requests"` // that are in the totals, and no longer among the latest
	Slow     int `json:"slow"`     // those of them that are kept whole
	// Before is the time before which even the totals are gone.
	Before *time.Time `json:"totals_before,omitempty"`
}

type charts struct {
	Length float64 `json:"slot_ms"`
	Slots  []slot  `json:"slots"`
}

type slot struct {
	Time   time.Time      `json:"time"`
	Ended  int            `json:"ended"`
	Failed int            `json:"failed"`
	TTFT   *stats.Summary `json:"ttft_ms,omitempty"`
	TPOT   *stats.Summary `json:"tpot_ms,omitempty"`
	ITL    *stats.Summary `json:"itl_ms,omitempty"`
	Engine engineMeans    `json:"engine"`
}

type engineMeans struct {
	TTFT    *float64 `json:"ttft_ms,omitempty"`
	ITL     *float64 `json:"itl_ms,omitempty"`
	Running *float64 `json:"running,omitempty"`
	Waiting *float64 `json:"waiting,omitempty"`
	KVUsage *float64 `json:"kv_usage,omitempty"`
}

// values are those that each filter can take, whatever the others are set to.
type values map[string][]string

func (p *Page) overview(q question) (any, error) { return p.overviewOf(q), nil }

func (p *Page) overviewOf(q question) *overview {
	table, trend, held := p.tableOf(q.Query, time.Time{})
	o := &overview{Since: q.Since, Until: q.Until, Where: q.Where, Charts: chartsOf(trend), Values: p.valuesIn(held.Records()), Ignored: q.Ignored}
	if trend.Partial {
		o.Cut = cutOf(trend, held, q.Query)
	}
	o.Report, o.Delays = analysis.Diagnose(table, p.targets()), analysis.Delays(table)
	if p.files != nil {
		o.Report.Warnings = append(o.Report.Warnings, p.files.notes...)
	}
	return o
}

// tableOf answers a query on what has ended since a time. Where requests are no longer held, it has the slow ones and the totals.
func (p *Page) tableOf(q store.Query, since time.Time) (*store.Table, *store.Trend, store.Snapshot) {
	trend, held := p.memory.Trend(q, p.running())
	table := store.NewTable(q)
	if trend.Partial {
		table.Totals = trend
	} else {
		held = held.Whole()
	}
	if !since.IsZero() {
		held = held.Since(since)
	}
	return held.Fill(table), trend, held
}

func cutOf(trend *store.Trend, held store.Snapshot, q store.Query) *cut {
	c := &cut{Requests: trend.Dropped}
	for _, r := range held.Slow {
		if q.Takes(r) && c.Slow < c.Requests {
			c.Slow++
		}
	}
	if !trend.Begins.IsZero() {
		c.Before = &trend.Begins
	}
	return c
}

func chartsOf(trend *store.Trend) charts {
	c := charts{Length: float64(trend.Length.Milliseconds())}
	mean := func(a stats.Average) *float64 { return stats.Figure(a.Mean()) }
	for i := range trend.Slots {
		s := &trend.Slots[i]
		c.Slots = append(c.Slots, slot{
			Time: trend.From.Add(time.Duration(i) * trend.Length), Ended: s.Ended, Failed: s.Failed,
			TTFT: s.TTFT.Summary(), TPOT: s.TPOT.Summary().Marked(s.InChunks), ITL: s.Engine.EdgeITL.Summary(),
			Engine: engineMeans{mean(s.Engine.TTFT), mean(s.Engine.ITL), mean(s.Engine.Running), mean(s.Engine.Waiting), mean(s.Engine.KVUsage)},
		})
	}
	return c
}

// valuesIn lists the commonest values of each name, in their own order.
func (p *Page) valuesIn(records []*timing.Record) values {
	const most = 100
	all := values{}
	for _, name := range append(store.BuiltInNames(), p.labels...) {
		counts := map[string]int{}
		for i, r := range records {
			polite.Each(i)
			counts[store.SourceOf(r).Value(name)]++
		}
		delete(counts, "")
		found := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], cmp.Compare(a, b)) })
		all[name] = append([]string{}, found[:min(len(found), most)]...)
		slices.Sort(all[name])
	}
	return all
}
