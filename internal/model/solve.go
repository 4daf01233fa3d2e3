package model

import (
	"math"
	"slices"

	"ttftproxy/internal/budget"
)

// equation says that some amounts took a time, within an error.
type equation struct {
	amounts                terms
	ms                     float64
	fixedError, errorShare float64
	alike                  float64 // how many other equations have the same error, and so share its weight
	weight                 float64
	block                  int
}

func (t *terms) relativeError(e equation) float64 {
	return math.Abs(e.ms/max(t.times(e.amounts), 1e-6) - 1)
}

// about is an equation for what is assumed where the samples say nothing.
func about(amounts terms, ms, within float64) equation {
	const inEveryBlock = -1
	return equation{amounts: amounts, ms: ms, weight: 1 / (within * within), block: inEveryBlock}
}

// settle fits again and again, each time with less weight on the equations that were far off (Tukey's
// biweight). It returns how many times their stated error they are off by.
func settle(equations []equation, fit *terms, assumed []equation, leastScale float64) (scale float64) {
	const rounds, cutOff, sigmasInMedian = 8, 4.685, 1.4826
	errorOf := func(e equation) float64 { return math.Hypot(e.fixedError, e.errorShare*fit.times(e.amounts)) }
	off := func(e equation) float64 { return math.Abs(e.ms-fit.times(e.amounts)) / errorOf(e) }
	for range rounds {
		scale = max(sigmasInMedian*MedianOf(equations, off), leastScale)
		for i, e := range equations {
			near := max(0, 1-math.Pow(off(e)/(cutOff*scale), 2))
			equations[i].weight = math.Pow(near/(scale*errorOf(e)), 2) / (1 + e.alike)
		}
		*fit = newSystem(slices.Concat(equations, assumed), blocks).solve(*fit)
	}
	return scale
}

// system is the normal equations of a weighted least-squares fit.
type system struct {
	products [termCount]terms
	targets  terms
}

// newSystem leaves out one block of the equations.
func newSystem(equations []equation, without int) *system {
	s := new(system)
	for _, e := range budget.Paced(equations) {
		if e.block == without {
			continue
		}
		for i, amount := range e.amounts {
			if amount != 0 {
				s.targets[i] += e.weight * amount * e.ms
				s.products[i].add(e.amounts.scaled(e.weight * amount))
			}
		}
	}
	return s
}

// solve finds the factors, none negative, with the least error. It improves each in turn, from a start that is near.
func (s *system) solve(fit terms) terms {
	// A round's gain is the fall in the weighted squared error, of which 1 would be a sample's noise.
	for round, gain := 0, 1.0; round < 2000 && gain > 1e-8; round++ {
		gain = 0
		for i, was := range fit {
			if square := s.products[i][i]; square > 0 {
				fit[i] = max(0, was+(s.targets[i]-fit.times(s.products[i]))/square)
				gain += square * (fit[i] - was) * (fit[i] - was)
			}
		}
	}
	return fit
}

// deviations returns the independent ways in which a fit may be off, each by one standard error. They come from
// Gram-Schmidt, with the system as the inner product, so every term must be in some equation.
func (s *system) deviations() (ways []terms) {
	product := func(a, b terms) (sum float64) {
		for i := range a {
			sum += a[i] * b.times(s.products[i])
		}
		return sum
	}
	for i := range termCount {
		var way terms
		way[i] = 1
		for _, earlier := range ways {
			way.add(earlier.scaled(-product(way, earlier)))
		}
		ways = append(ways, way.scaled(1/math.Sqrt(product(way, way))))
	}
	return ways
}
