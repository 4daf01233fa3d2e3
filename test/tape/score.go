package tape

import (
	"fmt"
	"math"

	"ttftproxy/internal/record"
)

// Share counts how many of some requests came out right.
type Share struct{ Right, Of int }

func (s *Share) add(right bool) {
	s.Of++
	if right {
		s.Right++
	}
}

// AtLeast reports whether that percentage is right. It is true of no requests.
func (s Share) AtLeast(percent float64) bool { return 100*float64(s.Right) >= percent*float64(s.Of) }

func (s Share) String() string {
	if s.Of == 0 {
		return "–"
	}
	return fmt.Sprintf("%d/%d", s.Right, s.Of)
}

// Reading scores how well the wire was read.
type Reading struct {
	TTFT     Share // of streams: it is the tape's, or absent where the client saw no token
	Outcome  Share // of requests
	Output   Share // of finished requests: the count of output tokens
	Prompt   Share // of those with a count of cached tokens: the rest of the prompt is what the engine computed
	Joined   Share // of finished streams whose span is on the tape
	Mismatch int   // records that have another request's span
}

// ScoreReading judges the records of a tape that was played with its spans.
func ScoreReading(truths []*Truth, records map[int]*record.Request) (s Reading) {
	for _, truth := range truths {
		r := records[truth.N]
		if r == nil {
			r = new(record.Request)
		}
		s.Outcome.add(r.Outcome == truth.Outcome)
		if truth.Stream {
			s.TTFT.add(sameTTFT(r, truth))
		}
		if truth.Outcome == record.OK {
			s.scoreTokens(r, truth)
			s.scoreSpan(r, truth)
		}
	}
	return s
}

func sameTTFT(r *record.Request, truth *Truth) bool {
	if r.TTFT == nil {
		return truth.FirstToken == 0
	}
	return math.Abs(*r.TTFT-(truth.FirstToken-truth.Start)) < 0.0015
}

func (s *Reading) scoreTokens(r *record.Request, truth *Truth) {
	tokens := r.Tokens
	s.Output.add(tokens != nil && tokens.Output != nil && *tokens.Output == truth.Output)
	if tokens != nil && tokens.Cached != nil && truth.Computed > 0 {
		s.Prompt.add(tokens.Prompt != nil && *tokens.Prompt-*tokens.Cached == truth.Computed)
	}
}

func (s *Reading) scoreSpan(r *record.Request, truth *Truth) {
	joined := r.Engine != nil && r.Engine.Source == "span"
	if truth.Stream && truth.Span != nil {
		s.Joined.add(joined)
	}
	if joined && (truth.Span == nil || math.Abs(*r.Engine.TTFT-truth.Span.TTFT.Seconds()*1e3) > 0.002) {
		s.Mismatch++
	}
}
