package model

import (
	"math"
	"math/rand/v2"
	"testing"
)

func TestSlopesTellSequencesFromContextOnceTheStepsSpread(t *testing.T) {
	truth, random := Rates{Step: 20, Sequence: 0.1, ContextToken: 1e-4}.Costs(), rand.New(rand.NewPCG(1, 1))
	var s Slopes
	add := func(short, long int) {
		w := Work{Sequences: float64(short + long), Context: float64(200*short + 30_000*long)}
		s.Add(w, truth.Decode(w)+0.5*random.NormFloat64())
	}
	for range 500 {
		add(5, 1)
	}
	if costs := s.Costs(); costs.Decode(Work{Sequences: 10, Context: 30_000}) > 0.01 {
		t.Errorf("steps that are all alike give %+v", costs)
	}
	for range 2000 {
		add(random.IntN(20), random.IntN(4))
	}
	costs := s.Costs()
	if sequences, context := costs.Decode(Work{Sequences: 10}), costs.Decode(Work{Context: 30_000}); math.Abs(sequences-1) > 0.1 || math.Abs(context-3) > 0.15 {
		t.Errorf("ten sequences add %.2f ms, and 30,000 tokens %.2f", sequences, context)
	}
}
