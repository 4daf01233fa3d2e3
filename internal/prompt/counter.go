package prompt

import "math"

// Counter estimates tokens as a weighted sum of a Size. It learns the weights of an engine's tokenizer and template from
// the counts that the engine gives, by a Kalman filter. A copy is independent of it.
type Counter struct {
	weights    [amounts]float64
	covariance [amounts][amounts]float64
}

// assumed is each weight before any count, and how far off that may be. They are about those of current tokenizers.
var assumed = [amounts]struct{ weight, doubt float64 }{
	vowel: {0.1, 0.15}, consonant: {0.1, 0.15}, rareLetter: {0.3, 0.4}, capital: {0.4, 0.3}, space: {0.6, 0.3}, digit: {0.7, 0.3}, mark: {0.6, 0.3},
	nonASCII: {0.35, 0.2}, perPrompt: {4, 10}, perMessage: {5, 3}, perMedia: {500, 1000}, perTokenID: {1, 0.001}, perUnreadByte: {0.25, 0.2},
	perUnshown: {}, perToolByte: {0, 0.1}, perReasoningByte: {0, 0.15},
}

const (
	// textSpread is how far one text's tokens are from the best weights' estimate, as a share. mediaSpread is the same in tokens.
	textSpread, mediaSpread = 0.04, 200
	// drift is the part of each weight's first variance that is added at each count, since traffic changes.
	drift = 1e-4
)

// NewCounter returns one that has learnt nothing.
func NewCounter() Counter {
	var c Counter
	for i, a := range assumed {
		c.weights[i], c.covariance[i][i] = a.weight, a.doubt*a.doubt
	}
	return c
}

// Tokens is never negative.
func (c *Counter) Tokens(s *Size) (tokens float64) {
	for i, amount := range s {
		tokens += c.weights[i] * float64(amount)
	}
	return max(0, tokens)
}

// spread returns the variance of a size's estimate, in its two parts, and how that varies with each weight.
func (c *Counter) spread(s *Size) (ofWeights, ofText float64, with [amounts]float64) {
	for i := range s {
		for j, amount := range s {
			with[i] += c.covariance[i][j] * float64(amount)
		}
		ofWeights += with[i] * float64(s[i])
	}
	text := textSpread * (c.Tokens(s) - float64(s[perTokenID]))
	return max(0, ofWeights), 1 + text*text + mediaSpread*mediaSpread*float64(s[perMedia]), with
}

// Doubt is the standard error of Tokens.
func (c *Counter) Doubt(s *Size) float64 {
	ofWeights, ofText, _ := c.spread(s)
	return math.Sqrt(ofWeights + ofText)
}

// Learn takes the engine's count for a size.
func (c *Counter) Learn(s *Size, tokens float64) {
	ofWeights, ofText, with := c.spread(s)
	off := tokens - c.Tokens(s)
	// A count that is many standard errors off weighs no more than one that is three.
	variance := max(ofWeights+ofText, off*off/9)
	for i := range c.weights {
		if c.weights[i] += with[i] / variance * off; i < perToolByte {
			c.weights[i] = max(0, c.weights[i])
		}
		for j := range with {
			c.covariance[i][j] -= with[i] * with[j] / variance
		}
		if first := assumed[i].doubt * assumed[i].doubt; c.covariance[i][i] < first {
			c.covariance[i][i] += drift * first
		}
	}
}
