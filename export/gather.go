package export

import (
	"slices"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"ttftproxy/internal/budget"
)

// Audience is what a scraper may see of single requests and of who sent them.
type Audience int

// The audiences.
const (
	Anyone   Audience = iota // the series of all senders, added up
	Scraper                  // each sender's
	Operator                 // and exemplars, each of which is the key to a request's record
)

// A client could see in these whether anyone had sent a text before.
const reuseName, computedName = "prompt_reuse_tokens_total", "timed_prompt_tokens_total"

// Gather returns the registry's series. With an error, it returns those that could be gathered.
func (e *Exporter) Gather(audience Audience) ([]*dto.MetricFamily, error) {
	families, err := e.registry.Gather()
	if audience < Operator {
		dropExemplars(families)
	}
	if audience < Scraper {
		families = slices.DeleteFunc(families, func(f *dto.MetricFamily) bool {
			return f.GetName() == Prefix+reuseName || f.GetName() == Prefix+computedName
		})
	}
	if audience < Scraper && len(e.labels) > 0 {
		withoutLabels(families, e.labels)
	}
	return families, err
}

func dropExemplars(families []*dto.MetricFamily) {
	for _, family := range families {
		for _, m := range budget.Paced(family.GetMetric()) {
			if h := m.GetHistogram(); h != nil {
				h.Exemplars = nil
				for _, b := range h.GetBucket() {
					b.Exemplar = nil
				}
			}
		}
	}
}

// withoutLabels adds up the series that differ only in some labels, so that nothing shows those labels' values.
func withoutLabels(families []*dto.MetricFamily, names []string) {
	isHidden := func(pair *dto.LabelPair) bool { return slices.Contains(names, pair.GetName()) }
	for _, family := range families {
		// An operator's label may have the name of another series' own, such as "reason". Those have no endpoint.
		if all := family.GetMetric(); len(all) == 0 || !slices.ContainsFunc(all[0].GetLabel(), isEndpoint) {
			continue
		}
		sums, all := map[string]*dto.Metric{}, family.Metric
		family.Metric = nil
		for _, m := range all {
			budget.Pause()
			m.Label = slices.DeleteFunc(slices.Clone(m.Label), isHidden)
			if sum := sums[labelKey(m)]; sum == nil {
				sums[labelKey(m)], family.Metric = m, append(family.Metric, m)
			} else if m.Histogram != nil {
				addHistogram(sum.Histogram, m.Histogram)
			} else {
				sum.Counter.Value = new(sum.Counter.GetValue() + m.Counter.GetValue())
				sum.Counter.CreatedTimestamp = earliest(sum.Counter.CreatedTimestamp, m.Counter.CreatedTimestamp)
			}
		}
	}
}

func isEndpoint(pair *dto.LabelPair) bool { return pair.GetName() == "endpoint" }

func earliest(a, b *timestamppb.Timestamp) *timestamppb.Timestamp {
	if b.AsTime().Before(a.AsTime()) {
		return b
	}
	return a
}

func addHistogram(sum, h *dto.Histogram) {
	sum.SampleCount, sum.ZeroCount = new(sum.GetSampleCount()+h.GetSampleCount()), new(sum.GetZeroCount()+h.GetZeroCount())
	sum.SampleSum, sum.CreatedTimestamp = new(sum.GetSampleSum()+h.GetSampleSum()), earliest(sum.CreatedTimestamp, h.CreatedTimestamp)
	// Only a histogram with an exemplar beyond its last bound has a bucket for that, which encoders add anyway.
	sum.Bucket = sum.Bucket[:min(len(sum.Bucket), len(h.Bucket))]
	for i, b := range sum.Bucket {
		b.CumulativeCount = new(b.GetCumulativeCount() + h.Bucket[i].GetCumulativeCount())
	}
	var counts [highestNative - lowestNative + 1]uint64
	addNative(counts[:], sum)
	addNative(counts[:], h)
	sum.PositiveSpan, sum.PositiveDelta = nil, nil
	writeNative(sum, counts[:])
}

// addNative adds the counts that writeNative wrote.
func addNative(counts []uint64, h *dto.Histogram) {
	place, count, deltas := -lowestNative, int64(0), h.GetPositiveDelta()
	for _, span := range h.GetPositiveSpan() {
		place += int(span.GetOffset())
		for range span.GetLength() {
			count, deltas = count+deltas[0], deltas[1:]
			counts[place] += uint64(count)
			place++
		}
	}
}

func labelKey(m *dto.Metric) string {
	var key strings.Builder
	for _, pair := range m.GetLabel() {
		key.WriteString(pair.GetName() + "\x00" + pair.GetValue() + "\x00")
	}
	return key.String()
}
