package model

import (
	"cmp"
	"slices"
	"sort"
)

// Point is an amount of work, and what it cost.
type Point struct{ X, Y float64 }

// Curve is a cost that grows with the work, in straight pieces. One line would not do: any prompt adds
// a fixed charge to a step, its first tokens are cheap, and attention makes the last ones dear.
// The zero Curve knows nothing.
type Curve struct {
	knots []Point
	most  float64 // the largest amount that was seen
	high  float64 // the factor on the curve that nine in ten points stay under
}

// leastPerPiece is how many points make a knot. With three, no single one can move it.
const leastPerPiece = 3

// FitCurve puts a knot at the median of each doubling of the work, so that stray points do not move it.
// It sorts the points.
func FitCurve(points []Point) Curve {
	points = slices.DeleteFunc(points, func(p Point) bool { return !(p.X > 0) })
	slices.SortFunc(points, func(a, b Point) int { return cmp.Or(cmp.Compare(a.X, b.X), cmp.Compare(a.Y, b.Y)) })
	var c Curve
	for rest := points; len(rest) > 0; {
		n := pieceLength(rest)
		knot := knotOf(rest[:n])
		if k := len(c.knots); k > 0 {
			knot.Y = max(knot.Y, c.knots[k-1].Y)
		}
		c.knots, c.most, rest = append(c.knots, knot), rest[n-1].X, rest[n:]
	}
	factors := []float64{1}
	for _, p := range points {
		if expected := c.At(p.X); expected > 0 {
			factors = append(factors, p.Y/expected)
		}
	}
	slices.Sort(factors)
	c.high = max(1, factors[(len(factors)-1)*9/10])
	return c
}

// pieceLength returns how many of the points make the next knot.
func pieceLength(points []Point) int {
	n := sort.Search(len(points), func(i int) bool { return points[i].X > 2*points[0].X })
	for n < min(leastPerPiece, len(points)) && points[n].X < 8*points[0].X {
		n++
	}
	if left := len(points) - n; left < leastPerPiece && points[len(points)-1].X < 2*points[n-1].X {
		return len(points)
	}
	for n < len(points) && points[n].X == points[n-1].X {
		n++
	}
	return n
}

func knotOf(piece []Point) Point {
	x, rate := piece[len(piece)/2].X, MedianOf(piece, func(p Point) float64 { return p.Y / p.X })
	return Point{x, max(0, x*rate)}
}

// Median sorts values, of which there must be some.
func Median(values []float64) float64 {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// MedianOf is the median of a figure of each item.
func MedianOf[T any](items []T, figure func(T) float64) float64 {
	values := make([]float64, len(items))
	for i, item := range items {
		values[i] = figure(item)
	}
	return Median(values)
}

// Known reports whether the curve was fitted to anything.
func (c Curve) Known() bool { return len(c.knots) > 0 }

// At returns the cost of an amount of work. Beyond its knots, it is in proportion to the nearest.
func (c Curve) At(x float64) float64 {
	if !c.Known() {
		return 0
	}
	i := sort.Search(len(c.knots), func(i int) bool { return c.knots[i].X >= x })
	if i == 0 || i == len(c.knots) {
		nearest := c.knots[min(i, len(c.knots)-1)]
		return nearest.Y * x / nearest.X
	}
	a, b := c.knots[i-1], c.knots[i]
	return a.Y + (b.Y-a.Y)*(x-a.X)/(b.X-a.X)
}

// High is a cost that nine in ten such amounts stay under.
func (c Curve) High(x float64) float64 { return c.high * c.At(x) }

// Covers reports whether an amount is within the range that was seen, or not far beyond.
func (c Curve) Covers(x float64) bool { return c.Known() && x <= 2*c.most }

// Slope is a running least-squares slope, in which the latest few thousand points count.
type Slope struct{ weight, x, y, xx, xy float64 }

// Add takes a point.
func (s *Slope) Add(p Point) {
	const fading = 0.999
	*s = Slope{fading*s.weight + 1, fading*s.x + p.X, fading*s.y + p.Y, fading*s.xx + p.X*p.X, fading*s.xy + p.X*p.Y}
}

// Value is never negative, and 0 until the points have spread enough to show one.
func (s *Slope) Value() float64 {
	spread := s.xx - s.x*s.x/s.weight
	if !(spread > 200) {
		return 0
	}
	return max(0, (s.xy-s.x*s.y/s.weight)/spread)
}
