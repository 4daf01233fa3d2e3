package model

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
