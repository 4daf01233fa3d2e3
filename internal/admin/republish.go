package admin

import (
	"bytes"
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

// checkEngine returns an error if the engine's text would make a scraper refuse the whole reply, and says whether it is
// plain: free of the proxy's names. It parses the text only if more than its numbers has changed.
func (p *Routes) checkEngine(engine *feed.Metrics) (plain bool, _ error) {
	if engine.Shape == p.plainShape.Load() {
		return true, nil
	}
	families, err := engine.Families()
	if plain = err == nil && len(withoutOurs(families)) == len(families); plain {
		p.plainShape.Store(engine.Shape)
	}
	return plain, err
}

// withoutOurs leaves out another proxy's series, which would collide with this one's.
func withoutOurs(families map[string]*dto.MetricFamily) map[string]*dto.MetricFamily {
	families = maps.Clone(families)
	maps.DeleteFunc(families, func(name string, _ *dto.MetricFamily) bool { return strings.HasPrefix(name, export.Prefix) })
	return families
}

// writeEngine repeats the engine's own series.
func (p *Routes) writeEngine(w io.Writer, s scrape, engine *feed.Metrics) {
	if plain, _ := p.checkEngine(engine); plain && s.isText() { // the fetch has dealt with any error
		// As sent: encoding again would turn le="1.0" into le="1", another series to Prometheus 2.
		_, _ = w.Write(engine.Text)
		if len(engine.Text) > 0 && !bytes.HasSuffix(engine.Text, []byte("\n")) {
			_, _ = io.WriteString(w, "\n")
		}
		return
	}
	all, _ := engine.Families()
	families, format := withoutOurs(all), s.format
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
