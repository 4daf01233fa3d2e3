package admin

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"ttftproxy/export"
	"ttftproxy/internal/record"
)

func withTeam(_ *export.Options, p *Proxy) { p.Labels = []string{"team"} }

func TestParametersAreReadOrTheirFaultIsNamed(t *testing.T) {
	f := newFixture(1, withTeam)
	f.now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	for query, want := range map[string]string{
		"window=1d": "2025-12-31 00:00:00",
		"window=1m&until=2026-01-01T02:00:00+01:00": "2026-01-01 01:59:00 +0100",
		"window=1.5d":     "is not a duration",
		"since=yesterday": "since: \"yesterday\" is not a time",
		"since=2026-01-01T00:00:00Z&until=2025-01-01T00:00:00Z": "must be later than since",
		"team=a&team=b": "given twice",
		"where=user=a":  `no request has a label "user"`,
	} {
		parameters, _ := url.ParseQuery(query)
		q, err := f.ask(t.Context(), route{}, parameters)
		if got := fmt.Sprint(q.Since, err); !strings.Contains(got, want) {
			t.Errorf("%s gave %s", query, got)
		}
	}
}

func FuzzParameters(f *testing.F) {
	f.Add("window=1d&team=a&where=model=m&by=team&outcome=failed")
	f.Add("since=2026-01-01 00:00:00Z&until=2026-01-01T02:00:00+01:00")
	proxy := newFixture(1, withTeam)
	proxy.serve(10, record.OK)
	proxy.serve(10, record.OK)
	f.Fuzz(func(t *testing.T, query string) {
		parameters, _ := url.ParseQuery(query)
		if q, err := proxy.ask(t.Context(), route{window: time.Minute}, parameters); err == nil {
			if o, _ := proxy.overview(q); len(o.Charts.Slots) > 182 || o.Report.Requests > 2 {
				t.Errorf("%d slots of %v ms, with %d requests", len(o.Charts.Slots), o.Charts.Length, o.Report.Requests)
			}
		}
	})
}
