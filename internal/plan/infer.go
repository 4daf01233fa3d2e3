package plan

import (
	"cmp"
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// leastLikelyBudget is the least that is believed without the simulation's fitting better for it.
const leastLikelyBudget = 1024

// findSettings reads what shows in the ledger and the metrics. Where several settings could have made
// what was seen, the one whose simulation is nearest to the recording wins.
func (m *simulation) findSettings() {
	seen := m.costs.limits
	running, engines := 0, 1
	for _, server := range m.servers {
		running = max(running, int(server.Intervals.Peak(func(in *store.Interval) stats.Value { return in.Running }).Or(0)))
		engines = max(engines, server.Engines)
	}
	m.mostSequences = max(1, seen.sequences, running/engines)
	m.settings = nil
	for _, flag := range flags {
		m.settings = append(m.settings, Setting{Flag: flag, Source: assumed})
	}
	m.settings = m.assuming(m.settings, usualDefaults).with(Async, 1, assumed).with(WhenAlone, 1, assumed).with(Engines, 1, assumed)
	if slices.ContainsFunc(m.servers, func(s *store.Server) bool { return len(s.Intervals) > 0 }) {
		m.settings = m.settings.with(Engines, engines, fromMetrics)
	}
	if sizes := cacheSizes(m.servers); len(sizes) > 0 {
		m.settings = m.settings.with(KVTokens, sizes[(len(sizes)-1)/2], fromMetrics)
	} else {
		m.heldInRecording = m.mostHeld()
	}
	if !m.costs.OfSteps() {
		for range 2 { // each may show only once the other is right
			m.findRoom(running / engines)
			m.findSchedule()
		}
		// A full KV cache also caps the sequences, which is no sign of a limit on those.
		if unlimited := m.assuming(m.settings.with(MaxSequences, 0, assumed), usualDefaults); m.distance(unlimited) < 1.1*m.distance(m.settings) {
			m.settings = unlimited
		}
		return
	}
	if seen.ahead > seen.behind {
		m.settings = m.settings.with(Async, 1, fromLedger)
	} else {
		m.prefer(m.settings.with(Async, 0, fromLedger))
	}
	// The most that ran were the limit only if somebody waited.
	if slices.ContainsFunc(m.rows, func(r *store.Row) bool { return float64(r.Causes.NoRoom+r.Causes.Unexplained) > 1.5*m.step }) {
		m.findRoom(running / engines)
	}
	if m.findChunking(seen); m.settings.find(TokenBudget).Source == assumed {
		m.findSchedule()
	}
}

// findRoom tries the most sequences that ran as the limit and, unless the KV cache's size is known, the most tokens that they held.
func (m *simulation) findRoom(reported int) {
	source, most := m.source(), m.mostSequences
	var limited []Settings
	for _, sequences := range slices.Compact([]int{most, cmp.Or(reported, most), max(1, most-1), most + 1}) {
		limited = append(limited, m.settings.with(MaxSequences, sequences, source))
	}
	if held := m.heldInRecording; held > 0 {
		// That is only about the size: hits on a running request take no room, and a reply's progress is a guess.
		sizes := []float64{1, 0.98, 1.02, 0.96, 0.93, 0.9, 0.85}
		size := func(share float64) Settings { return m.settings.with(KVTokens, 16*int(share*held/16), source) }
		distances := make([]float64, len(sizes))
		for i, share := range sizes {
			distances[i] = m.distance(size(share))
		}
		limited = append(limited, size(sizes[slices.Index(distances, slices.Min(distances))]))
	}
	m.prefer(limited...)
}

// mostHeld is the most tokens that one engine's requests were seen to hold.
func (m *simulation) mostHeld() (most float64) {
	if m.settings.Get(Engines) > 1 {
		return 0
	}
	rows := m.table.ByServer(m.rows[:min(len(m.rows), calibrationRequests)])
	for _, server := range m.servers {
		_, held := newTimeline(m.table.Table, server, rows[server], calibrationRequests).Peaks()
		most = max(most, held)
	}
	return most
}

// findSchedule tries each default budget, where no chunk showed it. Unless it is known whether steps are planned ahead, it tries both.
func (m *simulation) findSchedule() {
	schedules := []Settings{m.settings}
	if m.settings.find(Async).Source == assumed {
		schedules = append(schedules, m.settings.with(Async, 0, m.source()))
	}
	for _, s := range schedules {
		for _, d := range vllmDefaults {
			if d.budget != s.Get(TokenBudget) && float64(d.budget) > 0.9*m.costs.limits.stepTokens {
				schedules = append(schedules, s.with(TokenBudget, d.budget, m.source()))
			}
		}
	}
	m.prefer(schedules[1:]...)
}

// source is that of a setting which is inferred.
func (m *simulation) source() string {
	if m.costs.OfSteps() {
		return fromLedger
	}
	return fromRecords
}

// findChunking tells whether long prompts were cut by the budget, or by a threshold below it, which lets later prompts overtake them.
func (m *simulation) findChunking(seen limits) {
	if len(seen.chunks) == 0 {
		return
	}
	slices.Sort(seen.chunks)
	fullest, threshold := roundSetting(seen.stepTokens), roundSetting(model.Median(seen.chunks))
	shared := m.settings.with(LongPrefill, threshold, fromLedger).with(TokenBudget, max(m.settings.Get(TokenBudget), 2*threshold), assumed)
	// A prompt's first step has only what the one before it left of the budget.
	tokens := roundSetting(stats.Quantile(seen.chunks, 0.75))
	cut := m.settings.with(TokenBudget, tokens, fromLedger).with(LongPrefill, 0, fromLedger)
	if 4*fullest <= 5*tokens && tokens >= leastLikelyBudget {
		m.settings = cut
	}
	m.prefer(cut, cut.with(TokenBudget, fullest, fromLedger), shared, shared.with(TokenBudget, max(threshold, fullest), fromLedger))
	// Few people type any other budget than a power of two, so such a one must fit clearly better.
	if found := m.settings; found.find(TokenBudget).Source == fromLedger {
		m.settings = found.with(TokenBudget, 1<<int(math.Round(math.Log2(float64(found.Get(TokenBudget))))), fromLedger)
		m.prefer(found)
	}
	if m.settings.Get(LongPrefill) > 0 {
		m.prefer(m.settings.with(WhenAlone, 0, fromLedger))
	}
}

// prefer takes other settings if they fit the recording clearly better. Of those that fit alike, it takes the first.
func (m *simulation) prefer(others ...Settings) {
	best := m.distance(m.settings)
	for _, s := range others {
		if d := m.distance(s); d < 0.9*best {
			m.settings, best = s, d
		}
	}
}

// distance is the mean error of a request's simulated TTFT, with a large one counted by its ratio. Where no step was seen, its TPOT counts too.
func (m *simulation) distance(s Settings) float64 {
	sample := *m.workload
	sample.rows = m.rows[:min(len(m.rows), calibrationRequests)] // links lead only to earlier rows
	simulated, recorded := sample.simulate(m.asRecorded(s.server(m.costs.Costs)), m.pace, 1), sample.recorded()
	errorOf := func(figure func(latency) stats.Value) float64 {
		got, want := make([]stats.Value, recorded.count), make([]stats.Value, recorded.count)
		for i := range got {
			got[i], want[i] = figure(simulated.at(i)), figure(recorded.at(i))
		}
		if m.pace.clients > 0 { // which client comes first is chance
			slices.Sort(got)
			slices.Sort(want)
		}
		var distance stats.Average
		for i := range got {
			distance.Add(stats.Value(math.Abs(math.Log(float64(max(got[i], 1) / max(want[i], 1))))))
		}
		return distance.Mean()
	}
	distance := errorOf(func(l latency) stats.Value { return l.ttft })
	if !m.costs.OfSteps() {
		distance += errorOf(func(l latency) stats.Value { return l.tpot })
	}
	return distance
}

// calibrationRequests bounds the time that finding the settings takes.
const calibrationRequests = 20_000

func powerOfTwoAbove(v float64) int { return 1 << int(math.Ceil(math.Log2(min(max(1, v), 1<<24)))) }

// roundSetting returns what someone is likely to have typed: a power of two if one is near, or else two digits.
func roundSetting(v float64) int {
	v = min(max(16, v), 1<<24)
	if power := math.Exp2(math.Round(math.Log2(v))); math.Abs(v/power-1) < 0.12 {
		return int(power)
	}
	unit := math.Pow(10, math.Floor(math.Log10(v))-1)
	return int(unit * math.Round(v/unit))
}
