package export

import (
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	dto "github.com/prometheus/client_model/go"

	"ttftproxy/internal/budget"
)

// family is the counters or the histograms of one name. It stands in for the client library's, which looks a native
// bucket up in a map for each token, and takes 10 ms to add up and write the series of 32 senders.
type family struct {
	name, help string
	labels     []string
	buckets    *buckets // nil for counters
	private    []string // the labels that Anyone does not see

	mu            sync.Mutex
	apart, summed []view // in the order of their labels. Each change makes a new list
}

// view is one series of a scrape: the sum of some metrics.
type view struct {
	pairs   []*dto.LabelPair
	text    string // of those, as the text format has them
	members []*metric
}

// metric is a counter or a histogram.
type metric struct {
	mu      sync.Mutex // for a few additions, and so that a scrape's counts agree with each other
	buckets *buckets
	reading
}

// reading is what a metric holds. A counter has only a sum.
type reading struct {
	sum       float64
	classic   []uint64
	native    []uint64   // the first is the zero bucket
	exemplars []exemplar // the latest of each classic bucket; nil until there is one
	created   time.Time
}

// with adds the metric of some label values.
func (f *family) with(values ...string) *metric {
	m := &metric{buckets: f.buckets, reading: reading{created: time.Now()}}
	if f.buckets != nil {
		m.classic, m.native = make([]uint64, len(f.buckets.bounds)+1), make([]uint64, nativeBuckets)
	}
	labels := map[string]string{}
	for i, name := range f.labels {
		labels[name] = strings.ToValidUTF8(values[i], "?") // or a scraper would refuse all series
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.apart = withMember(f.apart, labels, m)
	for _, name := range f.private {
		delete(labels, name)
	}
	f.summed = withMember(f.summed, labels, m)
	return m
}

// lazily returns a function that adds a metric when it is first wanted.
func (f *family) lazily(values ...string) func() *metric {
	return sync.OnceValue(func() *metric { return f.with(values...) })
}

func withMember(views []view, labels map[string]string, m *metric) []view {
	var v view
	for _, name := range slices.Sorted(maps.Keys(labels)) {
		v.pairs = append(v.pairs, &dto.LabelPair{Name: &name, Value: new(labels[name])})
	}
	v.text = labelText(v.pairs)
	i, found := slices.BinarySearchFunc(views, v, func(a, b view) int { return strings.Compare(a.text, b.text) })
	if views = slices.Clone(views); !found {
		views = slices.Insert(views, i, v)
	}
	views[i].members = append(views[i].members, m)
	return views
}

func (m *metric) add(v float64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sum += v
}

// read yields each series that an audience sees, with a reading that lasts until the next. Unless it is to be whole,
// that has no native buckets and no exemplars.
func (f *family) read(audience Audience, whole bool) iter.Seq2[view, *reading] {
	f.mu.Lock()
	views := f.apart
	if hiddenFrom(audience, f.name) {
		views = nil
	} else if audience < Scraper {
		views = f.summed
	}
	f.mu.Unlock()
	return func(yield func(view, *reading) bool) {
		var r reading
		if f.buckets != nil {
			r.classic = make([]uint64, len(f.buckets.bounds)+1)
			if whole {
				r.native = make([]uint64, nativeBuckets)
			}
		}
		for _, v := range views {
			budget.Rest()
			clear(r.classic)
			clear(r.native)
			r.sum, r.created = 0, v.members[0].created
			for _, m := range v.members {
				m.addTo(&r, whole && audience == Operator)
			}
			if !yield(v, &r) {
				return
			}
		}
	}
}

func (m *metric) addTo(r *reading, withExemplars bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r.sum += m.sum
	for i := range r.classic {
		r.classic[i] += m.classic[i]
	}
	for i := range r.native {
		r.native[i] += m.native[i]
	}
	if withExemplars {
		r.exemplars = slices.Clone(m.exemplars)
	}
}
