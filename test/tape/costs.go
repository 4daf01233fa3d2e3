package tape

// TrueCosts returns the median step without prompt work in milliseconds, and the prefill of a token in microseconds.
func (t *Tape) TrueCosts() (decode, prefill float64) {
	var plain []float64
	var ms, tokens float64
	for _, e := range t.Events {
		if e.Kind == "step" && len(e.Prefill) == 0 {
			plain = append(plain, e.Ms-e.StartMs)
		}
		for _, p := range e.Prefill {
			ms, tokens = ms+p.Ms, tokens+float64(p.Tokens)
		}
	}
	return Median(plain), 1e3 * ms / tokens
}
