package tape

import (
	"fmt"
	"math"

	"ttftproxy/internal/record"
)

// Reuse scores the picture of the cache, on a tape that has each request's cached tokens.
type Reuse struct {
	Cached          Share   // of requests: reuse.cached is within 128 tokens or 10% of the prompt
	HitRate, Stated float64 // the true one, and that of the records
}

// ScoreReuse describes each miss to the function, which may be nil.
func ScoreReuse(truths []*Truth, records map[int]*record.Request, miss func(string)) (s Reuse) {
	var hits, tokens, statedHits, statedTokens float64
	for _, truth := range truths {
		if truth.Cached == nil || records[truth.N] == nil {
			continue
		}
		reuse := records[truth.N].Reuse
		hits, tokens = hits+float64(*truth.Cached), tokens+float64(truth.Prompt)
		right := reuse != nil && math.Abs(float64(reuse.Cached-*truth.Cached)) <= max(128, float64(truth.Prompt)/10)
		if s.Cached.add(right); !right && miss != nil {
			miss(fmt.Sprintf("request %d at %.0f ms: %d of %d tokens were cached, and its reuse is %+v", truth.N, truth.Start, *truth.Cached, truth.Prompt, reuse))
		}
		if reuse != nil {
			statedHits += float64(reuse.Cached)
			for _, part := range reuse.Values() {
				statedTokens += float64(part)
			}
		}
	}
	s.HitRate, s.Stated = hits/tokens, statedHits/statedTokens
	return s
}
