package analysis

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// fleetOf makes two requests a second for each replica. change is given the second in which each starts.
func fleetOf(seed uint64, replicas, seconds int, change func(replica, second int, m *made), edits ...func(*record.Request)) *store.Table {
	table, random := store.NewTable(store.Query{}), rand.New(rand.NewPCG(seed, 0))
	for i := range 2 * seconds * replicas {
		m, replica := healthy(random), i%replicas
		m.prompt, m.cached = 1000, 700
		change(replica, i/replicas/2, &m)
		r := m.record(i)
		r.Instance, r.Time = fmt.Sprint("pod-", replica), epoch.Add(time.Duration(i/replicas)*500*time.Millisecond)
		r.Reuse = &record.Reuse{Cached: m.cached, New: m.prompt - m.cached}
		for _, edit := range edits {
			edit(r)
		}
		table.AddRequest(r)
	}
	return table.Finish()
}

func marks(table *store.Table) (marked []string) {
	d := newData(table.Select(store.Query{}))
	for _, r := range d.replicas(d.Total()) {
		if r.Odd != nil {
			marked = append(marked, fmt.Sprint(r.Instance, r.Odd.Figures))
		}
	}
	return marked
}

func TestTheOddReplicaIsMarkedByWhatIsOddAboutIt(t *testing.T) {
	for want, trouble := range map[string]func(second int, m *made){
		"ttft":     func(_ int, m *made) { m.phases["queue"] = 200 },
		"tpot":     func(_ int, m *made) { m.tpot *= 1.5 },
		"hit_rate": func(_ int, m *made) { m.cached = 100 },
		"failures": func(second int, m *made) { m.outcome = []record.Outcome{record.Truncated, record.OK}[min(1, second%4)] },
	} {
		for _, replicas := range []int{2, 3, 50} {
			table := fleetOf(1, replicas, 120, func(replica, second int, m *made) {
				if replica == 1 && second >= 40 {
					trouble(second, m)
				}
			})
			if got := marks(table); !slices.Equal(got, []string{"pod-1[" + want + "]"}) {
				t.Errorf("%s, of %d replicas: %q", want, replicas, got)
			}
		}
	}
}

// Each replica has bursts of its own, in which all its requests are slow together.
func TestReplicasThatAreAlikeAreHardlyEverMarked(t *testing.T) {
	const fleets = 300
	marked := 0
	for seed := range uint64(fleets) {
		random, replicas := rand.New(rand.NewPCG(seed, 1)), []int{2, 3, 8, 20}[seed%4]
		until, wait := make([]int, replicas), make([]float64, replicas)
		marked += min(1, len(marks(fleetOf(seed, replicas, 180, func(replica, second int, m *made) {
			if second >= until[replica] && random.Float64() < 0.01 {
				until[replica], wait[replica] = second+1+random.IntN(8), 300*math.Exp(random.NormFloat64())
			}
			if second < until[replica] {
				m.phases["queue"], m.tpot = wait[replica], 2*m.tpot
			}
		}))))
	}
	if t.Logf("%d of %d fleets", marked, fleets); marked > fleets/100 {
		t.Error("too many were marked")
	}
}

func TestNoReplicaIsMarkedWithoutGrounds(t *testing.T) {
	slow := func(replica, _ int, m *made) { m.phases["queue"] = float64(replica) * 900 }
	for name, table := range map[string]*store.Table{
		"few requests":       fleetOf(1, 2, 20, slow),
		"a small difference": fleetOf(1, 2, 600, func(replica, _ int, m *made) { m.phases["queue"] = float64(replica) * 20 }),
		"another model":      fleetOf(1, 2, 120, slow, func(r *record.Request) { r.Model = r.Instance }),
	} {
		if got := marks(table); got != nil {
			t.Errorf("%s: %q", name, got)
		}
	}
}

func TestOneReplicaIsNoFleetEvenBehindAFront(t *testing.T) {
	table := fleetOf(1, 2, 60, func(int, int, *made) {}, func(r *record.Request) {
		if r.Instance == "pod-0" {
			r.Dialect = engine.BalancerKind
		}
	})
	if r := Diagnose(table.Select(store.Query{}), Targets{}); r.Replicas != nil {
		t.Errorf("%+v", r.Replicas)
	}
}

func TestAnIncidentSaysHowManyReplicasItWasOn(t *testing.T) {
	for hit, want := range map[int]string{1: "one of 3: pod-0", 2: "some of 3: pod-1 pod-0", 3: "all of 3: pod-2 pod-1 pod-0"} {
		table := fleetOf(1, 3, 120, func(replica, second int, m *made) {
			if replica < hit && second >= 60 && second < 70 {
				m.phases["frontend"] = 900 + 100*float64(replica)
			}
		})
		incidents := Diagnose(table.Select(store.Query{}), Targets{}).Incidents
		if len(incidents) != 1 {
			t.Fatalf("%s: %+v", want, incidents)
		}
		in := incidents[0]
		if got := fmt.Sprintf("%s of %d: %s", in.Reach, in.Serving, strings.Join(in.Instances, " ")); got != want || in.Victims != 20*hit {
			t.Errorf("%s with %d victims, want %s", got, in.Victims, want)
		}
		alone := Diagnose(table.Select(store.Query{Where: map[string]string{store.ByInstance: "pod-0"}}), Targets{}).Incidents[0]
		if alone.Reach != "" || alone.Instance != "pod-0" {
			t.Errorf("with the others left out: %+v", alone)
		}
	}
}
