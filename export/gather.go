package export

import (
	"slices"

	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Audience is what a scraper may see of single requests and of who sent them.
type Audience int

// The audiences.
const (
	Anyone   Audience = iota // the series of all senders, added up
	Scraper                  // each sender's
	Operator                 // and exemplars, each of which is the key to a request's record
)

// Gather returns the series. With an error, it returns those that could be gathered.
func (e *Exporter) Gather(audience Audience) ([]*dto.MetricFamily, error) {
	families, err := e.registered(audience)
	for _, f := range e.series.families {
		if gathered := f.gather(audience); len(gathered.Metric) > 0 {
			families = append(families, gathered)
		}
	}
	return families, err
}

// A client could see in these whether anyone had sent a text before.
const reuseName, computedName = "prompt_reuse_tokens_total", "timed_prompt_tokens_total"

func hiddenFrom(audience Audience, name string) bool {
	return audience < Scraper && (name == Prefix+reuseName || name == Prefix+computedName)
}

// registered returns the registry's series.
func (e *Exporter) registered(audience Audience) ([]*dto.MetricFamily, error) {
	families, err := e.registry.Gather()
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return hiddenFrom(audience, f.GetName()) }), err
}

func (f *family) gather(audience Audience) *dto.MetricFamily {
	gathered := &dto.MetricFamily{Name: &f.name, Help: &f.help, Type: f.kind().Enum()}
	for v, r := range f.read(audience, true) {
		m := &dto.Metric{Label: v.pairs}
		if f.buckets != nil {
			m.Histogram = f.buckets.histogram(r)
		} else {
			m.Counter = &dto.Counter{Value: new(r.sum), CreatedTimestamp: timestamppb.New(r.created)}
		}
		gathered.Metric = append(gathered.Metric, m)
	}
	return gathered
}

func (f *family) kind() dto.MetricType {
	if f.buckets != nil {
		return dto.MetricType_HISTOGRAM
	}
	return dto.MetricType_COUNTER
}
