package model

// Slopes is a running fit of what each sequence and each token of context add to a step without prompt work. The latest
// few thousand steps count.
type Slopes struct {
	weight   float64
	sums     [3]float64    // of the sequences, the context and the time
	products [2][3]float64 // of the first two with each
}

// Add takes a step.
func (s *Slopes) Add(w Work, ms float64) {
	const fading = 0.999
	s.weight = fading*s.weight + 1
	step := [...]float64{w.Sequences, w.Context, ms}
	for i, amount := range step {
		s.sums[i] = fading*s.sums[i] + amount
		for j := range s.products {
			s.products[j][i] = fading*s.products[j][i] + step[j]*amount
		}
	}
}

// Costs has only the two slopes. Each is near 0 until the steps have spread enough to show it, and never negative.
func (s *Slopes) Costs() Costs {
	// As much spread is needed as in fifty steps, half with four sequences more, or half with 20,000 tokens more.
	const leastSequences, leastContext = 200, 5e9
	spread := func(i, j int) float64 { return s.products[i][j] - s.sums[i]*s.sums[j]/max(1, s.weight) }
	sequences, context, both := spread(0, 0)+leastSequences, spread(1, 1)+leastContext, spread(0, 1)
	perContextToken := (sequences*spread(1, 2) - both*spread(0, 2)) / (sequences*context - both*both)
	perContextToken = max(0, min(perContextToken, spread(1, 2)/context))
	return Rates{Sequence: max(0, (spread(0, 2)-both*perContextToken)/sequences), ContextToken: perContextToken}.Costs()
}
