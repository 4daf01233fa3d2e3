package export

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/common/expfmt"

	"ttftproxy/internal/record"
)

func TestTheTextIsTheLibrarysForEveryAudience(t *testing.T) {
	for _, setting := range []string{"fine", "none"} {
		e := New(Options{MaxModels: 32, MaxLabelValues: 32, Labels: []string{"team"}, Buckets: setting}, prometheus.NewRegistry())
		e.registry = prometheus.NewRegistry() // without the process's series, which change
		for i, value := range []string{"b", "a", "", `"}\`, "two\nlines", "é\xff"} {
			r := &record.Request{
				ID: "id", Model: value[:len(value)/2], Endpoint: "chat", Outcome: record.OK, Labels: map[string]string{"team": value},
				Duration: new(1e-5 + 700*float64(i)), TTFT: new(3.0), Phases: &record.Phases{Engine: new(3.0)}, Reuse: &record.Reuse{Cached: 12345678},
			}
			e.Stream(r.ID, r.Model, r.Endpoint, r.Labels).FirstToken(time.Duration(i) * time.Hour)
			e.Ended(r)
			e.Settled(r)
		}
		for _, audience := range []Audience{Anyone, Scraper, Operator} {
			var got, want strings.Builder
			families, _ := e.Gather(audience)
			for _, f := range families {
				_, _ = expfmt.MetricFamilyToText(&want, f)
			}
			if err := e.WriteText(&got, audience); err != nil || got.String() != want.String() {
				t.Errorf("%v: got\n%s\nwant\n%s", err, &got, &want)
			}
			for _, private := range []string{"team=", reuseName} {
				if strings.Contains(got.String(), private) != (audience > Anyone) {
					t.Errorf("audience %d, and %s", audience, private)
				}
			}
		}
	}
}
