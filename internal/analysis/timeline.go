package analysis

import (
	"cmp"
	"sort"

	"ttftproxy/internal/budget"
)

// timeline is stretches of time, each with the share of it that counts. Where they overlap the shares
// add, up to the whole. All are added before the first is asked for.
type timeline struct {
	changes []change
	sealed  bool
}

// change is an instant at which the share changes. Once sealed, it has the share from then on, and
// the time that counted before it.
type change struct{ at, share, before float64 }

func (t *timeline) add(from, to, share float64) {
	if to > from {
		t.changes = append(t.changes, change{at: from, share: share}, change{at: to, share: -share})
	}
}

func (t *timeline) seal() {
	if t.sealed {
		return
	}
	budget.SortFunc(t.changes, func(a, b change) int { return cmp.Compare(a.at, b.at) })
	var sum float64
	for i := range t.changes {
		c := &t.changes[i]
		if i > 0 {
			last := t.changes[i-1]
			c.before = last.before + last.share*(c.at-last.at)
		}
		sum += c.share
		c.share = min(sum, 1)
		if sum < 1e-9 {
			sum, c.share = 0, 0
		}
	}
	t.sealed = true
}

// between is the time that counts between two instants.
func (t *timeline) between(from, to float64) float64 {
	t.seal()
	upTo := func(at float64) float64 {
		i := sort.Search(len(t.changes), func(i int) bool { return t.changes[i].at > at }) - 1
		if i < 0 {
			return 0
		}
		return t.changes[i].before + t.changes[i].share*(at-t.changes[i].at)
	}
	return max(0, upTo(to)-upTo(from))
}

// span is from the first stretch's start to the last one's end.
func (t *timeline) span() (from, to float64) {
	t.seal()
	if len(t.changes) == 0 {
		return 0, 0
	}
	return t.changes[0].at, t.changes[len(t.changes)-1].at
}
