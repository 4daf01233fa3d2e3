package stats

import (
	"math"

	"gonum.org/v1/gonum/mathext"
)

// Estimate is a mean and how well it is known.
type Estimate struct {
	Count          int
	Mean           float64
	Variance, Free float64 // of the mean; its degrees of freedom
}

// EstimateMean takes values in order of time, with their weights. Neighbouring requests share steps
// and queues, so they are not independent. The means of long consecutive batches nearly are, and
// what correlation is left between those widens the variance.
func EstimateMean(values, weights []float64) Estimate {
	n := len(values)
	k := min(n, max(5, min(n/5, 10), min(n/1000, 30)))
	sums, totals := make([]float64, k), make([]float64, k)
	var sum, total float64
	for i, v := range values {
		sums[i*k/n] += v * weights[i]
		totals[i*k/n] += weights[i]
		sum, total = sum+v*weights[i], total+weights[i]
	}
	e := Estimate{Count: n, Mean: sum / total, Free: float64(k - 1)}
	var squares, products, previous float64
	for i := range k {
		deviation := (sums[i] - e.Mean*totals[i]) * float64(k) / total
		squares, products, previous = squares+deviation*deviation, products+deviation*previous, deviation
	}
	e.Variance = squares / float64(k*(k-1))
	if squares > 0 {
		correlation := min(max(products/squares, 0), 0.8)
		e.Variance *= (1 + correlation) / (1 - correlation)
	}
	return e
}

// Change returns an interval for after ÷ before − 1 that misses the true change with probability
// alpha. It is Welch's interval for the logarithm of the ratio.
func Change(before, after Estimate, alpha float64) (low, high float64) {
	ratio := after.Mean / before.Mean
	a, b := before.Variance/(before.Mean*before.Mean), after.Variance/(after.Mean*after.Mean)
	var margin float64
	if a+b > 0 {
		free := (a + b) * (a + b) / (a*a/before.Free + b*b/after.Free)
		margin = student(free, alpha) * math.Sqrt(a+b)
	}
	return ratio*math.Exp(-margin) - 1, ratio*math.Exp(margin) - 1
}

// Interval misses the true figure with probability alpha.
func (e Estimate) Interval(alpha float64) (low, high float64) {
	margin := student(e.Free, alpha) * math.Sqrt(e.Variance)
	return e.Mean - margin, e.Mean + margin
}

// student is the size that Student's t exceeds with probability alpha.
func student(free, alpha float64) float64 {
	x := mathext.InvRegIncBeta(free/2, 0.5, alpha)
	return math.Sqrt(free * (1 - x) / x)
}

// AtLeast is the chance of at least k events in n tries, if each has the probability p.
func AtLeast(k, n int, p float64) float64 {
	if k <= 0 {
		return 1
	}
	return mathext.RegIncBeta(float64(k), float64(n-k+1), p)
}
