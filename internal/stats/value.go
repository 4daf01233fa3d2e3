package stats

import "math"

// Value is a figure that may be unknown. Every comparison with an unknown one is false, and
// arithmetic on it gives an unknown one. It is small, so that those of a million requests fit.
type Value float32

// Unknown is the Value that is not known.
var Unknown = Value(math.NaN())

// ValueOf converts from the records' way of saying unknown, which is nil.
func ValueOf[T int | float64](v *T) Value {
	if v == nil {
		return Unknown
	}
	return Value(*v)
}

// Known reports whether there is a figure.
func (v Value) Known() bool { return !math.IsNaN(float64(v)) }

// Or returns the figure, or fallback if there is none.
func (v Value) Or(fallback float64) float64 {
	if v.Known() {
		return float64(v)
	}
	return fallback
}

// If returns the figure if another is known, and else an unknown one.
func (v Value) If(other Value) Value {
	if other.Known() {
		return v
	}
	return Unknown
}

// Figure rounds a number for output, and leaves it out if it is unknown.
func Figure(v float64) *float64 {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return nil
	}
	return new(Round(v))
}

// Average is a running weighted mean.
type Average struct{ Sum, Weight float64 }

// Add takes a figure with the weight 1, if it is known.
func (a *Average) Add(v Value) {
	if v.Known() {
		a.Merge(Average{float64(v), 1})
	}
}

// Merge takes all of another.
func (a *Average) Merge(o Average) { a.Sum, a.Weight = a.Sum+o.Sum, a.Weight+o.Weight }

// Mean is NaN without any weight.
func (a Average) Mean() float64 { return a.Sum / a.Weight }
