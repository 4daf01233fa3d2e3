package plan_test

import (
	"math"
	"os"
	"testing"

	"ttftproxy/internal/model"
	"ttftproxy/internal/store"
)

// The records are of test/fleet's run in-turn. The figures are what the labs counted and the clients timed, in two others.
func TestTwoLabsInTurnPredictTheOtherRuns(t *testing.T) {
	table := store.NewTable(store.Query{})
	for _, name := range []string{"testdata/in-turn-1.jsonl.gz", "testdata/in-turn-2.jsonl.gz"} {
		file, err := os.Open(name)
		check(t, err)
		check(t, table.Read(name, file))
		check(t, file.Close())
	}
	records := table.Finish().Select(store.Query{})
	for set, want := range map[string]struct{ cached, ttft float64 }{"routing=prefix": {0.857, 266}, "replicas=1": {0.858, 283}} {
		p, text := ask(t, records, 1, set)
		if got := p.Predicted; p.Fleet.RecordedRouting != model.RoundRobin || math.Abs(*got.CachedShare-want.cached) > 0.02 || math.Abs(got.TTFT.Mean/want.ttft-1) > 0.12 {
			t.Errorf("want %+v: %s", want, text)
		}
	}
}
