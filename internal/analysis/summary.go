package analysis

import (
	"maps"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// Summary is the figures of some requests. The terminal, the API and the page all take theirs from one.
type Summary struct {
	Requests int                    `json:"requests"`
	Outcomes map[record.Outcome]int `json:"outcomes"`
	Running  int                    `json:"running"`
	TTFT     *stats.Summary         `json:"ttft_ms,omitempty"`
	TPOT     *stats.Summary         `json:"tpot_ms,omitempty"`
	ITL      *stats.Summary         `json:"itl_ms,omitempty"`
	Duration *stats.Summary         `json:"duration_ms,omitempty"`
	// Phases and Causes are means over all the streams, so each adds up to the mean TTFT. Coverage is the share of
	// the streams that have each phase. The others have that time in another.
	Phases   map[string]float64 `json:"phases_ms,omitempty"`
	Coverage map[string]float64 `json:"phase_coverage,omitempty"`
	Causes   map[string]float64 `json:"causes_ms,omitempty"`
	// Caused and Suffered are sums: what other streams waited for these requests' prompts, and these for others'.
	Caused   *float64 `json:"delay_caused_ms,omitempty"`
	Suffered *float64 `json:"delay_suffered_ms,omitempty"`
	Cache
}

// Cache is what the prefix cache did for some prompts: the sums of their reuse, and the hit rate, from 0 to 1.
type Cache struct {
	Reuse       map[string]float64 `json:"reuse,omitempty"`
	CachedShare *float64           `json:"cached_share,omitempty"`
}

func cacheOf(fates store.Fates) (c Cache) {
	if c.CachedShare = stats.Figure(fates.Share(record.Cached)); c.CachedShare != nil {
		c.Reuse = map[string]float64{}
		for fate := range record.FateCount {
			if fate != record.Elsewhere || fates[fate] > 0 {
				c.Reuse[fate.String()] = fates[fate]
			}
		}
	}
	return c
}

// Summarize describes a tally. A running stream counts from its first token on.
func Summarize(t *store.Tally) Summary {
	s := Summary{
		Requests: t.Ended, Outcomes: map[record.Outcome]int{}, Running: t.Running,
		TTFT: t.TTFT.Summary(), TPOT: t.TPOT.Summary().Marked(t.InChunks), ITL: new(stats.Times{Rough: t.ITL}).Summary(), Duration: t.E2E.Summary(),
		Phases: map[string]float64{}, Coverage: map[string]float64{}, Cache: cacheOf(t.Fates),
	}
	maps.Copy(s.Outcomes, t.Outcomes)
	ttft := t.TTFT.Average()
	for p := range record.PhaseCount {
		if known := t.Phases[p]; known.Weight > 0 {
			s.Phases[p.String()], s.Coverage[p.String()] = stats.Round(known.Sum/ttft.Weight), stats.Round(known.Weight/ttft.Weight)
		}
	}
	if t.Caused.Weight > 0 || t.Explained > 0 {
		s.Caused = stats.Figure(t.Caused.Sum)
	}
	if t.Explained == 0 {
		return s
	}
	s.Causes, s.Suffered = map[string]float64{}, stats.Figure(t.Causes[record.OtherPrompts])
	for c := range record.NoLedger {
		s.Causes[c.String()] = stats.Round(t.Causes[c] / ttft.Weight)
	}
	if float64(t.Explained) < ttft.Weight {
		s.Causes[record.NoLedger.String()] = stats.Round(max(0, ttft.Sum-stats.Sum(t.Causes[:])) / ttft.Weight)
	}
	return s
}

// Waterfall is a summary's phases, with the TTFT that they add up to.
type Waterfall struct {
	Requests int                `json:"requests"`
	TTFT     float64            `json:"ttft_ms"`
	Phases   map[string]float64 `json:"phases_ms"`
	Coverage map[string]float64 `json:"phase_coverage"`
}

// Causes are the same for its causes.
type Causes struct {
	Requests int                `json:"requests"`
	TTFT     float64            `json:"ttft_ms"`
	Means    map[string]float64 `json:"causes_ms"`
}

// parts returns nil for those that no stream has.
func (s Summary) parts() (w *Waterfall, c *Causes) {
	if s.TTFT != nil {
		w = &Waterfall{s.TTFT.Count, s.TTFT.Mean, s.Phases, s.Coverage}
	}
	if s.Causes != nil {
		c = &Causes{s.TTFT.Count, s.TTFT.Mean, s.Causes}
	}
	return w, c
}

// Waiting describes the requests that have no first token yet.
type Waiting struct {
	Streams    int      `json:"count"`
	Longest    *float64 `json:"longest_ms,omitempty"`
	Mean       *float64 `json:"mean_ms,omitempty"`
	Unanswered int      `json:"unanswered"` // no headers yet: still in the API server, or not streaming
}

// WaitingOf describes the running requests that a query takes.
func WaitingOf(running []*record.Request, q store.Query) (w Waiting) {
	var ages stats.Times
	for _, r := range running {
		switch {
		case !q.Takes(r):
		case r.Status == 0:
			w.Unanswered++
		case r.Stream && r.TTFT == nil && r.Unmeasured == "":
			ages.Add(stats.ValueOf(r.Duration))
		}
	}
	if s := ages.Summary(); s != nil {
		w.Streams, w.Longest, w.Mean = s.Count, &s.Max, &s.Mean
	}
	return w
}

// Group is the requests with one value of a label. The value is empty for those that have none.
type Group struct {
	Value string `json:"value"`
	Summary
	Goodput *Goodput `json:"goodput,omitempty"`
	// ChangedAt is where its prompts lost most to a change.
	ChangedAt *record.Change `json:"changed_at,omitempty"`
}

func (d *data) groups(targets Targets, seconds float64) map[string][]Group {
	all := map[string][]Group{}
	for _, name := range d.GroupNames() {
		groups := d.By(name)
		goodput := d.goodput(targets, seconds, func(r *store.Row) string { return groups.Of(d.Value(r, name)) })
		changed := map[string]store.Rows{}
		for _, r := range d.Rows.Each() {
			if d.Changed(r) > 0 {
				value := groups.Of(d.Value(r, name))
				changed[value] = append(changed[value], r)
			}
		}
		for _, value := range groups.Values {
			place, _ := d.usualChange(changed[value])
			all[name] = append(all[name], Group{value, Summarize(groups.Tallies[value]), goodput[value], place})
		}
	}
	return all
}
