package plan

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"ttftproxy/internal/store"
)

// selectedServers returns the engines' servers that the selected requests went to.
func selectedServers(t *store.Selection) []*store.Server { return serversOf(t, t.Rows) }

func serversOf(t *store.Selection, rows store.Rows) []*store.Server {
	used := map[*store.Server]bool{}
	for _, r := range rows.Each() {
		used[t.Server(r)] = true
	}
	return slices.DeleteFunc(t.SelectedServers(), func(s *store.Server) bool { return !used[s] || s.IsFront() })
}

// inWindow returns the requests that started in the query's window, whoever sent them. A benchmark's stages follow one
// another, so its window is that of the selected ones.
func inWindow(t *store.Selection) store.Rows {
	since, until := store.Millis(t.Query.Since), math.Inf(1)
	if !t.Query.Until.IsZero() {
		until = math.Nextafter(store.Millis(t.Query.Until), 0)
	}
	if first, last := t.Rows[0], t.Rows[len(t.Rows)-1]; t.Kind(first).Tool != "" {
		since, until = first.Start, last.Start
	}
	return t.Worked.StartedBetween(math.Nextafter(since, math.Inf(-1)), until)
}

func modelOf(s *store.Server) string { return strings.Join(slices.Sorted(maps.Keys(s.Models)), ", ") }

// recordedFleet returns the replicas that the selected requests went to, the others of their model, and the requests of
// all those in the window. It fails if one cannot stand in for another.
func recordedFleet(t *store.Selection) (servers []*store.Server, rows store.Rows, err error) {
	selected := selectedServers(t)
	switch {
	case len(t.Rows) == 0:
		return nil, nil, errors.New("no request has ended")
	case len(selected) == 0:
		return nil, nil, errors.New("the records are of a proxy before a balancer, and it takes those of the proxies before the engines")
	}
	rows = inWindow(t)
	servers = slices.DeleteFunc(serversOf(t, rows), func(s *store.Server) bool {
		return !slices.Contains(selected, s) && modelOf(s) != modelOf(selected[0])
	})
	if len(servers) < len(t.Servers) {
		rows = slices.DeleteFunc(slices.Clone(rows), func(r *store.Row) bool { return !slices.Contains(servers, t.Server(r)) })
	}
	if len(rows) == 0 {
		return nil, nil, errors.New("no request began in that time")
	}
	return servers, rows, checkAlike(t, servers, rows)
}

func checkAlike(t *store.Selection, servers []*store.Server, rows store.Rows) error {
	const chooseOne = "; choose one with --where instance="
	decodes := map[*store.Server]bool{}
	for _, r := range rows.Each() {
		if computedElsewhere(r) {
			decodes[t.Server(r)] = true
		}
	}
	for i, a := range servers {
		for _, b := range servers[:i] {
			switch {
			case t.Kind(rows[0]).Tool != "":
				return fmt.Errorf("%q and %q are separate runs, and nothing says that they were of one engine or of two; give one", b.Instance, a.Instance)
			case len(a.Models) > 0 && len(b.Models) > 0 && !maps.Equal(a.Models, b.Models):
				return fmt.Errorf("%q serves %q and %q serves %q, so they are no replicas of each other; choose with --model", b.Instance, modelOf(b), a.Instance, modelOf(a))
			case a.Engines > 0 && b.Engines > 0 && a.Engines != b.Engines:
				return fmt.Errorf("%q and %q have %d and %d data-parallel engines, and only replicas that are alike are simulated"+chooseOne, b.Instance, a.Instance, b.Engines, a.Engines)
			case decodes[a] != decodes[b]:
				return fmt.Errorf("only one of %q and %q has its prompts computed by another engine, and prefill/decode pairs are not simulated"+chooseOne, b.Instance, a.Instance)
			}
		}
	}
	return nil
}

// replicasAtOnce is how many served at a time, on average. A replica that takes another's place has a name of its own.
func (w *workload) replicasAtOnce() int {
	from, to := w.rows[0].Start, w.rows[len(w.rows)-1].Start
	first, last := slices.Repeat([]float64{to}, len(w.servers)), slices.Repeat([]float64{from}, len(w.servers))
	for _, r := range w.rows.Each() {
		i := w.replica[w.table.Server(r)]
		first[i], last[i] = min(first[i], r.Start), r.Start
	}
	var served float64
	for i, server := range w.servers {
		if lines := server.Between(from, to); len(lines) > 0 {
			first[i], last[i] = min(first[i], lines[0].End-lines[0].Length), max(last[i], lines[len(lines)-1].End)
		}
		served += max(0, min(last[i], to)-max(first[i], from))
	}
	return max(1, int(math.Round(served/w.length())))
}

// cacheSizes returns those that are known, the smallest first.
func cacheSizes(servers []*store.Server) (sizes []int) {
	for _, s := range servers {
		if s.KVTokens > 0 {
			sizes = append(sizes, s.KVTokens)
		}
	}
	slices.Sort(sizes)
	return sizes
}

// mostSpread is the factor by which replicas may differ and still pass for alike.
const mostSpread = 1.2

// warnOfRecordedFleet says where the recorded replicas are not as they are simulated.
func (p *Plan) warnOfRecordedFleet(m *simulation) {
	if slices.ContainsFunc(m.rows, computedElsewhere) {
		p.warn("a prefill pod computed prompts for this engine, and is not simulated: each request waits for its prompt as long as it did, whatever the load")
	}
	if len(m.servers) == 1 {
		return
	}
	if p.Fleet.RecordedReplicas != len(m.servers) {
		p.warn("replicas came and went: the records are of %d, and on average %d served at a time", len(m.servers), p.Fleet.RecordedReplicas)
	}
	if sizes := cacheSizes(m.servers); len(sizes) > 0 && float64(slices.Max(sizes)) > mostSpread*float64(sizes[0]) {
		p.warn("the replicas' KV caches hold from %d to %d tokens, and all are simulated alike", sizes[0], slices.Max(sizes))
	}
	for _, figure := range []Figure{{TPOT, Mean}, meanTTFT} {
		if slow, fast, factor := m.spread(figure); factor > mostSpread {
			p.warn("the replicas are not alike, and are simulated as if they were: for the same work, the %s of %q is %.1f times that of %q",
				figure, slow.Instance, factor, fast.Instance)
			return
		}
	}
}

// spread finds the slowest and the fastest replica, by how a figure of each compares with its simulation.
func (m *simulation) spread(figure Figure) (slow, fast *store.Server, factor float64) {
	place := func(r *store.Row) int { return m.replica[m.table.Server(r)] }
	recorded, simulated := m.summarizeParts(m.recorded(), len(m.servers), place), m.summarizeParts(m.asItWas, len(m.servers), place)
	lowest, highest := math.Inf(1), 0.0
	for i, server := range m.servers {
		if ttft := recorded[i].TTFT; ttft == nil || ttft.Count < leastStreams {
			continue
		}
		ratio := Figures{Recorded: recorded[i], Simulated: simulated[i]}.ratio(figure)
		if ratio < lowest {
			slow, lowest = server, ratio
		}
		if ratio > highest {
			fast, highest = server, ratio
		}
	}
	return slow, fast, highest / lowest
}
