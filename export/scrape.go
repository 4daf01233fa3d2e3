package export

import (
	"bufio"
	"compress/gzip"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// Scrape configures a /metrics handler.
type Scrape struct {
	// Fetch returns vLLM's metrics, as sent and as parsed, or nothing. They are shared and not changed.
	Fetch func(context.Context) (text []byte, families map[string]*dto.MetricFamily)
	// EngineSeries repeats vLLM's series.
	EngineSeries bool
	// Exemplars adds timing ids, each of which is the key to a request's record.
	Exemplars bool
}

// MetricsHandler serves vLLM's series and the proxy's, as text, OpenMetrics or protobuf.
func (e *Exporter) MetricsHandler(s Scrape) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		if limit, err := strconv.ParseFloat(r.Header.Get("X-Prometheus-Scrape-Timeout-Seconds"), 64); err == nil && limit > 0 && limit < 3600 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, time.Duration(0.7*limit*float64(time.Second)))
			defer cancel()
		}
		text, engine := s.Fetch(ctx)
		own, _ := e.registry.Gather() // whatever could be gathered is still worth serving
		own = append(own, engineUp(engine != nil))
		if !s.Exemplars {
			dropExemplars(own)
		}
		if !s.EngineSeries {
			text, engine = nil, nil
		}

		format := expfmt.NegotiateAccept(r.Header, expfmt.DefaultOpenMetricsAcceptedFormats()...)
		w.Header().Set("Content-Type", string(format))
		w.Header().Set("Vary", "Accept, Accept-Encoding")
		var body io.Writer = w
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			defer zipped.Close()
			body = zipped
		}
		buffered := bufio.NewWriter(body)
		// Nothing can be told to a scraper that has gone, so write errors are not looked at.
		writeEngine(buffered, format, text, engine)
		encoder := expfmt.NewEncoder(buffered, format)
		for _, family := range own {
			_ = encoder.Encode(family)
		}
		if closer, ok := encoder.(expfmt.Closer); ok {
			_ = closer.Close()
		}
		_ = buffered.Flush()
	})
}

func engineUp(up bool) *dto.MetricFamily {
	return &dto.MetricFamily{
		Name: new(prefix + "engine_up"), Help: new("Whether vLLM's /metrics could be read for this scrape."),
		Type: dto.MetricType_GAUGE.Enum(), Metric: []*dto.Metric{{Gauge: &dto.Gauge{Value: new(float64(flag(up)))}}},
	}
}

func dropExemplars(families []*dto.MetricFamily) {
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if h := m.GetHistogram(); h != nil {
				h.Exemplars = nil
				for _, b := range h.GetBucket() {
					b.Exemplar = nil
				}
			}
		}
	}
}

func writeEngine(w io.Writer, format expfmt.Format, text []byte, shared map[string]*dto.MetricFamily) {
	families := maps.Clone(shared)
	// Another proxy's series would collide with ours.
	maps.DeleteFunc(families, func(name string, _ *dto.MetricFamily) bool { return strings.HasPrefix(name, prefix) })
	if format.FormatType() == expfmt.TypeTextPlain && len(families) == len(shared) {
		// As sent: encoding again would turn le="1.0" into le="1", another series to Prometheus 2.
		_, _ = w.Write(text)
		if len(text) > 0 && text[len(text)-1] != '\n' {
			_, _ = io.WriteString(w, "\n")
		}
		return
	}
	if format.FormatType() == expfmt.TypeOpenMetrics {
		foldCreated(families)
	}
	encoder := expfmt.NewEncoder(w, format, expfmt.WithCreatedLines())
	for _, name := range slices.Sorted(maps.Keys(families)) {
		_ = encoder.Encode(families[name])
	}
}

// foldCreated moves each _created gauge into its counter or histogram. OpenMetrics has the same
// series, but forbids a family of that name.
func foldCreated(families map[string]*dto.MetricFamily) {
	for name, gauge := range families {
		base, ok := strings.CutSuffix(name, "_created")
		parent := families[base]
		if parent == nil {
			parent = families[base+"_total"]
		}
		if !ok || parent == nil || parent.GetType() == dto.MetricType_GAUGE || parent.GetType() == dto.MetricType_UNTYPED {
			continue
		}
		created := map[string]*timestamppb.Timestamp{}
		for _, m := range gauge.GetMetric() {
			created[labelKey(m)] = timestamppb.New(time.Unix(0, int64(m.GetGauge().GetValue()*1e9)))
		}
		parent = proto.CloneOf(parent)
		for _, m := range parent.GetMetric() {
			switch at := created[labelKey(m)]; {
			case m.Counter != nil:
				m.Counter.CreatedTimestamp = at
			case m.Histogram != nil:
				m.Histogram.CreatedTimestamp = at
			case m.Summary != nil:
				m.Summary.CreatedTimestamp = at
			}
		}
		families[parent.GetName()] = parent
		delete(families, name)
	}
}

func labelKey(m *dto.Metric) string {
	var key strings.Builder
	for _, pair := range m.GetLabel() {
		key.WriteString(pair.GetName() + "\x00" + pair.GetValue() + "\x00")
	}
	return key.String()
}
