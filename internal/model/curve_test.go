package model

import (
	"math"
	"math/rand/v2"
	"testing"
)

// a40 is what a prompt adds to a step on four A40s, in milliseconds: a fixed charge, then cheap tokens, then dearer ones.
func a40(tokens float64) float64 { return 9 + 0.085*min(tokens, 200) + 0.113*max(0, tokens-200) }

func TestACurveFollowsABentCostThroughNoiseAndStrayPoints(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var points []Point
		for i := range 200 {
			x := math.Round(8 * math.Pow(256, random.Float64()))
			y := a40(x) * (1 + 0.04*random.NormFloat64())
			if i%12 == 0 {
				y *= 5
			}
			points = append(points, Point{x, y})
		}
		c := FitCurve(points)
		for _, x := range []float64{30, 100, 300, 1000, 1800} {
			if got := c.At(x); math.Abs(got/a40(x)-1) > 0.15 {
				t.Errorf("seed %d: %v tokens cost %.1f, want %.1f", seed, x, got, a40(x))
			}
		}
		if !c.Covers(2000) || c.Covers(10_000) || c.High(300) <= c.At(300) {
			t.Errorf("seed %d: %+v", seed, c)
		}
	}
}

func TestACurveNeverFalls(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		points := make([]Point, 1+random.IntN(40))
		for i := range points {
			points[i] = Point{float64(random.IntN(3000)), 100 * random.NormFloat64()}
		}
		c, before := FitCurve(points), 0.0
		for x := 1.0; x < 1e4; x *= 1.1 {
			if !(c.At(x) >= before-1e-9) {
				t.Fatalf("seed %d: %v at %v, after %v", seed, c.At(x), x, before)
			}
			before = c.At(x)
		}
	}
}

func TestACurveOfNothingKnowsNothing(t *testing.T) {
	if c := FitCurve([]Point{{0, 5}, {math.NaN(), 5}}); c.Known() || c.Covers(1) || c.At(10) != 0 {
		t.Errorf("%+v", c)
	}
}

func TestASlopeNeedsSpread(t *testing.T) {
	var s Slope
	for range 100 {
		s.Add(Point{4, 22})
	}
	if s.Value() != 0 {
		t.Errorf("one amount gave a slope of %v", s.Value())
	}
	for x := range 40 {
		s.Add(Point{float64(x), 20 + 0.5*float64(x)})
	}
	if math.Abs(s.Value()-0.5) > 1e-9 {
		t.Errorf("the slope is %v, want 0.5", s.Value())
	}
}
