package admin

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"ttftproxy/export"
	"ttftproxy/internal/feed"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// writeEngine repeats the engine's own series.
func (p *Routes) writeEngine(w io.Writer, format expfmt.Format, engine *feed.Metrics) {
	text := engine.Text
	shared, _ := engine.Families() // the fetch has checked them
	families := maps.Clone(shared)
	// Another proxy's series would collide with ours.
	maps.DeleteFunc(families, func(name string, _ *dto.MetricFamily) bool { return strings.HasPrefix(name, export.Prefix) })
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
		p.encode(encoder, families[name])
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
			created[fmt.Sprint(m.GetLabel())] = timestamppb.New(time.Unix(0, int64(m.GetGauge().GetValue()*1e9)))
		}
		parent = proto.CloneOf(parent)
		for _, m := range parent.GetMetric() {
			switch at := created[fmt.Sprint(m.GetLabel())]; {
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
