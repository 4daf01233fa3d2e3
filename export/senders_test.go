package export

import (
	"fmt"
	"testing"

	"ttftproxy/internal/record"

	"github.com/prometheus/client_golang/prometheus"
)

func TestALabelWithManyValuesCostsNoOtherItsSeries(t *testing.T) {
	s := New(Options{MaxModels: 32, MaxLabelValues: 32, Labels: []string{"team", "user"}}, prometheus.NewRegistry())
	for i := range 5000 {
		s.Ended(&record.Request{Endpoint: "chat", Outcome: record.Refused, Labels: map[string]string{"team": fmt.Sprint(i % 20), "user": fmt.Sprint(i % 41)}})
	}
	families, _ := s.Gather(Scraper)
	counts := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			for _, pair := range m.GetLabel() {
				if pair.GetName() == "team" && family.GetName() == "ttftproxy_requests_total" {
					counts[pair.GetValue()] += m.GetCounter().GetValue()
				}
			}
		}
	}
	if len(counts) != 20 || counts["19"] != 250 {
		t.Error(counts)
	}
}
