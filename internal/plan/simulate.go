package plan

import (
	"cmp"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// latency is one request's.
type latency struct {
	ttft, tpot, e2e stats.Value
	hits            stats.Value // its cached tokens
	refused         bool
}

func (w *workload) latencyOf(r *store.Row) latency {
	l := latency{ttft: r.TTFT, tpot: r.TPOT, e2e: store.EndToEnd(r), hits: w.table.HitRate(r) * r.Size()}
	if computedElsewhere(r) {
		l.hits = stats.Unknown
	}
	return l
}

// series is the latencies of any number of rounds of a workload's rows.
type series struct {
	count int
	at    func(i int) latency
	ms    float64 // until the last was done, if they were simulated
}

func (w *workload) recorded() series {
	return series{count: len(w.rows), at: func(i int) latency { return w.latencyOf(w.rows[i]) }}
}

// shapes has made-up latencies, which show only which figures each request gets.
func (w *workload) shapes() series {
	return series{count: len(w.rows), at: func(i int) latency { return w.latencyFrom(w.rows[i], model.Outcome{}) }}
}

// outside is a request's time on its way to the engine, and on its way back.
func (w *workload) outside(r *store.Row) (in, out float64) {
	if w.borrowed {
		return w.usualIn, max(0, w.usualOut)
	}
	return wayIn(r).Or(w.usualIn) + transfer(r).Or(w.usualTransfer), max(0, wayOut(r).Or(w.usualOut))
}

// eachClientSends is the fewest requests that each client gets to send, so that their starting together does not decide the figures.
const eachClientSends = 4

// simulate sends the requests at a pace, for some rounds.
func (w *workload) simulate(fleet model.Fleet, p pace, rounds int) series {
	count := len(w.rows)
	rounds = max(rounds, (eachClientSends*p.clients+count-1)/count)
	latencies, end := make([]latency, rounds*count), 0.0
	ended := func(i int, o model.Outcome) {
		latencies[i], end = w.latencyFrom(w.rows[i%count], o), max(end, stats.Value(o.Last).Or(0))
	}
	if p.clients > 0 {
		fleet.ServeClients(p.clients, p.pause+w.usualIn+w.usualTransfer+max(0, w.usualOut), len(latencies), w.request, ended)
	} else {
		w.serveAtRate(fleet, p.load, len(latencies), ended)
	}
	return series{len(latencies), func(i int) latency { return latencies[i] }, end}
}

func (w *workload) serveAtRate(fleet model.Fleet, load float64, requests int, ended func(int, model.Outcome)) {
	count, period := len(w.rows), w.period()
	arrival := func(i int32) float64 {
		r := w.rows[int(i)%count]
		in, _ := w.outside(r)
		return (r.Start-w.rows[0].Start+float64(int(i)/count)*period)/load + in
	}
	order := make([]int32, requests)
	for i := range order {
		order[i] = int32(i)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(arrival(a), arrival(b)) })
	fleet.Serve(requests, func(place int) model.Request {
		request := w.request(int(order[place]))
		request.Arrival = arrival(order[place])
		return request
	}, func(place int, o model.Outcome) { ended(int(order[place]), o) })
}

// latencyFrom gives a request the figures that its record has, or would have had.
func (w *workload) latencyFrom(r *store.Row, o model.Outcome) latency {
	in, out := w.outside(r)
	from, has := o.Arrival-in-out, w.latencyOf(r)
	if w.borrowed && r.Stream && r.OK {
		if has.ttft, has.e2e = 0, 0; r.Output > 1 {
			has.tpot = 0
		}
	}
	return latency{
		stats.Value(o.First - from).If(has.ttft), stats.Value((o.Last - o.First) / tokenGaps(r)).If(has.tpot), stats.Value(o.Last - from).If(has.e2e),
		stats.Value(o.Hits).If(has.hits).If(stats.Value(o.First)), o.Refused,
	}
}
