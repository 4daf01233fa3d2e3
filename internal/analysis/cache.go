package analysis

import (
	"math"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// warming is a rise of the prefix cache's hit rate.
type warming struct {
	until               float64 // the start of the first request after the rise; 0 if there is none
	requests            int
	early, late         float64 // hit rates
	earlyTTFT, lateTTFT float64
}

// coldShare is the part of a request's prompt work that a warm cache would have saved.
func (w warming) coldShare(r *store.Row) float64 {
	if r.Start >= w.until {
		return 0
	}
	return (w.late - w.early) / (1 - w.early)
}

// findWarming finds where the hit rate rose most. It reports that if it is beyond chance, and prompts
// of the same size got quicker. Otherwise the traffic changed, and not the cache.
func (d *data) findWarming() (w warming) {
	const most = 100_000 // a cache is warm long before
	var rows store.Rows
	var rates []float64
	all := d.Unbroken(d.All) // the slow requests from before would look like a cold cache
	for _, r := range all[:min(len(all), most)].Each() {
		if rate := d.HitRate(r); rate.Known() && r.TTFT.Known() && r.Asks&record.AsksKV == 0 {
			if fates := d.Fates(r); r.HasReuse { // a prompt that is mended, or no longer evicted, is no cache warming
				rate += stats.Value((fates[record.Changed] + fates[record.Evicted] + fates[record.Elsewhere]) / max(1, fates.Sum()))
			}
			rows, rates = append(rows, r), append(rates, float64(rate))
		}
	}
	split := steepestRise(rates)
	if split < 3 || len(rates)-split < 3 {
		return warming{}
	}
	w = warming{until: rows[split].Start, requests: split, early: stats.Mean(rates[:split]), late: stats.Mean(rates[split:])}
	var squares float64
	for i, rate := range rates {
		mean := w.late
		if i < split {
			mean = w.early
		}
		squares += (rate - mean) * (rate - mean)
	}
	k, n := float64(split), float64(len(rates))
	if rise := w.late - w.early; rise < 0.25 || rise < 4*math.Sqrt(squares/(n-2)*(1/k+1/(n-k))) {
		return warming{}
	}
	before, after := rows[:split].Average((*store.Row).Size).Mean(), rows[split:].Average((*store.Row).Size).Mean()
	w.earlyTTFT, w.lateTTFT = rows[:split].Average(store.TTFT).Mean(), rows[split:].Average(store.TTFT).Mean()
	if max(before, after) > 1.5*min(before, after) || w.earlyTTFT <= w.lateTTFT {
		return warming{}
	}
	return w
}

// steepestRise returns the place at which values are best split into lower ones and then higher ones, or 0.
func steepestRise(values []float64) (split int) {
	mean := stats.Mean(values)
	var sum, deepest float64
	for i, v := range values {
		sum += v - mean
		if sum < deepest {
			deepest, split = sum, i+1
		}
	}
	return split
}
