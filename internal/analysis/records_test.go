package analysis

import (
	"fmt"
	"math/rand/v2"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// made is a written request, healthy until a test changes it.
type made struct {
	phases               map[string]float64
	prompt, cached       int
	tpot, blocked, delay float64
	outcome              record.Outcome
	stall                *record.Stall
	hidden               *int
}

func (m made) record(i int) *record.Request {
	get := func(name string) *float64 {
		if ms, ok := m.phases[name]; ok {
			return &ms
		}
		return nil
	}
	var ttft float64
	for _, ms := range m.phases {
		ttft += ms
	}
	return &record.Request{
		V: 1, Kind: "request", ID: fmt.Sprintf("%032x", i), Time: epoch.Add(time.Duration(i) * 2 * time.Second), Model: "m", Stream: true,
		Status: 200, Outcome: m.outcome, InFlight: 2, TTFT: &ttft, TPOT: &m.tpot, Duration: new(ttft + 40*m.tpot + m.blocked),
		ITL:    &record.ITL{Count: 40, Mean: m.tpot, P50: m.tpot, Max: m.tpot, Buckets: record.Buckets{{Index: 76, Count: 40}}},
		Tokens: &record.Tokens{Prompt: &m.prompt, Cached: &m.cached, Output: new(41), Source: "usage", Hidden: m.hidden},
		Stall:  m.stall, Blocked: &m.blocked, ProxyDelay: &record.Delay{Mean: m.delay},
		Phases: &record.Phases{
			Receive: get("receive"), Forward: get("forward"), Frontend: get("frontend"), StepWait: get("step_wait"), Engine: get("engine"),
			Queue: get("queue"), Prefill: get("prefill"), Other: get("other"), Withheld: get("withheld"), Deliver: get("deliver"),
		},
	}
}

func unstream(r *record.Request) {
	r.Stream, r.TTFT, r.TPOT, r.ITL, r.Phases = false, nil, nil, nil, nil
}

func healthy(random *rand.Rand) made {
	return made{
		prompt: 20, tpot: 26 + 2*random.Float64(), delay: 0.1, outcome: record.OK,
		phases: map[string]float64{"forward": 0.2, "frontend": 4 + 4*random.Float64(), "step_wait": 27 * random.Float64(), "queue": 0, "prefill": 35, "other": 1},
	}
}

func run(seed uint64, n int, change func(i int, m *made)) *store.Selection {
	d, random := store.NewTable(store.Query{}), rand.New(rand.NewPCG(seed, 0))
	for i := range n {
		m := healthy(random)
		if change != nil {
			change(i, &m)
		}
		d.AddRequest(m.record(i))
	}
	return d.Finish().Select(d.Scope)
}

// engineLine covers a whole run.
func engineLine(change func(*record.Engine)) *record.Engine {
	r := &record.Engine{V: 1, Kind: "engine", Time: epoch.Add(time.Hour), Up: true, Interval: new(3600e3), Served: new(1 << 20)}
	change(r)
	return r
}
