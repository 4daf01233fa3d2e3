package analysis

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// CompareCosts judges the engine and not the traffic: it prices the same work under each run's fitted costs.
func CompareCosts(first, second *store.Selection, threshold float64) *Comparison {
	c := newComparison(newData(first), newData(second), threshold)
	before, noneBefore := plan.FitCosts(first)
	after, noneAfter := plan.FitCosts(second)
	if err := cmp.Or(noneBefore, noneAfter); err != nil {
		side := "second"
		if noneBefore != nil {
			side = "first"
		}
		c.conclude()
		if c.Verdict != Regression {
			c.Explanation = fmt.Sprintf("The costs of the %s run are unknown: %v.", side, err)
		}
		return c
	}
	c.warnOfLoads(before, after)
	// The runs may cut their prompts otherwise, and neither shows what the other's chunks would take.
	before, after = before.OfWholePrompts(), after.OfWholePrompts()
	price := func(name string, work []model.Sample, cost func(*model.Costs, model.Work) float64) Metric {
		mean := func(m *model.Costs) float64 {
			return plan.Price(work, func(w model.Work) float64 { return cost(m, w) }) / float64(len(work))
		}
		a, b := before.Estimate(mean), after.Estimate(mean)
		low, high := stats.Change(a, b, alpha)
		return judge(name, a.Mean, b.Mean, low, high, threshold)
	}
	c.Metrics = []Metric{
		price("prefill", c.sharedWork(before.Prompts, after.Prompts, "amounts of prefill", model.Sample.Tokens, attention), (*model.Costs).Prefill),
		price("decode", c.sharedWork(before.Plain, after.Plain, "sequences and contexts", sequences, context), (*model.Costs).Decode),
	}
	if before.PoorFit() || after.PoorFit() {
		prefill := &c.Metrics[0]
		prefill.Low, prefill.High, prefill.Verdict = nil, nil, Inconclusive
		if c.conclude(); c.Verdict == Inconclusive {
			c.MoreRequests, c.Explanation = 0, "Prefill cannot be compared: in one run or both, the prompts' times do not follow from their sizes. "+
				"That is usual where prompts are cached and the records have no reuse."
		}
		return c
	}
	largest := slices.MaxFunc(c.Metrics, func(a, b Metric) int { return cmp.Compare(a.Change, b.Change) })
	c.Phase = cmp.Or(c.conclude(), &largest).Name
	return c
}

func sequences(s model.Sample) float64 { return s.Steps[0].Sequences }

func context(s model.Sample) float64 { return s.Steps[0].Context }

func attention(s model.Sample) float64 {
	return s.Of(func(w model.Work) float64 { return w.Attention })
}

func sorted(samples []model.Sample, by func(model.Sample) float64) (values []float64) {
	for _, s := range samples {
		values = append(values, by(s))
	}
	slices.Sort(values)
	return values
}

// warnOfLoads is for loads that are far apart. On a GPU, what a prompt adds to a step depends on what else is in it.
func (c *Comparison) warnOfLoads(before, after *plan.Costs) {
	const farApart = 24 // sequences
	if a, b := model.MedianOf(before.Prompts, sequences), model.MedianOf(after.Prompts, sequences); math.Abs(a-b) >= farApart {
		c.warn("prompts ran beside %.0f sequences before and %.0f after, which on a GPU can itself change their cost by 20%%", a, b)
	}
}

// sharedWork returns both runs' samples within the range of sizes that each has seen, so that neither
// fit is stretched. The very largest are left out, since one sample alone decides their price.
func (c *Comparison) sharedWork(before, after []model.Sample, what string, sizes ...func(model.Sample) float64) []model.Sample {
	all := slices.Concat(before, after)
	shared := slices.Clone(all)
	for _, size := range sizes {
		a, b := sorted(before, size), sorted(after, size)
		low, high := 0.8*max(a[0], b[0]), 1.25*min(a[len(a)-2], b[len(b)-2])
		shared = slices.DeleteFunc(shared, func(s model.Sample) bool { return size(s) < low || size(s) > high })
	}
	if len(shared) < model.LeastPrompts {
		c.warn("the two runs have no %s in common, so those costs are extrapolated", what)
		return all
	}
	return shared
}
