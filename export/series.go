package export

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"ttftproxy/internal/record"
)

// Prefix begins the name of each of the proxy's own series.
const Prefix = "ttftproxy_"

// latencyBuckets are 12% apart from 10 ms to 10 s (the R20 series), so that 0.770 s and 0.899 s, or
// 33 ms and 45 ms, never share one. They include 2, 4 and 8 s, the usual TTFT targets.
func latencyBuckets() []float64 {
	bounds := []float64{0.0001, 0.00025, 0.0005, 0.001, 0.002, 0.003, 0.004, 0.005, 0.0063, 0.008}
	for _, exponent := range []string{"e-4", "e-3", "e-2"} {
		for _, digits := range []int{100, 112, 125, 140, 160, 180, 200, 224, 250, 280, 315, 355, 400, 450, 500, 560, 630, 710, 800, 900} {
			bound, _ := strconv.ParseFloat(strconv.Itoa(digits)+exponent, 64) // by way of text, to print short
			bounds = append(bounds, bound)
		}
	}
	return append(bounds, 10, 12.5, 16, 20, 25, 31.5, 40, 50, 63, 80, 100, 160, 250, 400, 630)
}

// bucketsOfEachModel are those of the histograms that there are one of for each model, endpoint and label.
func bucketsOfEachModel(setting string) []float64 {
	switch setting {
	case "coarse": // all are among the fine ones, so a rule that names one goes on working
		return []float64{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 63}
	case "none":
		return nil
	default:
		return latencyBuckets()
	}
}

// series is the sink of the metrics that are observed as things happen.
type series struct {
	record.Discard
	ttft, firstChunk, itl, tpot, duration *family
	phases                                map[string]func() *metric
	step, delay, rtt                      *metric
	requests, tokens, finishes, inChunks  *family
	causes, reuse, caused, suffered       *family
	unmeasured, placements                *prometheus.CounterVec
	unfit, blocked                        prometheus.Counter

	families []*family // all of the above that are not in the registry
	sets     *labelSets

	mu         sync.Mutex
	gapSeconds float64 // to the step that made the first token
	gaps       int
}

func newSeries(registry *prometheus.Registry, o Options) *series {
	auto, fine := promauto.With(registry), latencyBuckets()
	var families []*family
	add := func(name, help string, b *buckets, private, labels []string) *family {
		families = append(families, &family{name: Prefix + name, help: help, buckets: b, private: private, labels: labels})
		return families[len(families)-1]
	}
	// A request's own series have these labels, and a counter may have a further one.
	whose := slices.Concat([]string{"model", "endpoint"}, o.Labels)
	latency := func(name, help string) *family {
		return add(name, help, newBuckets(bucketsOfEachModel(o.Buckets)), o.Labels, whose)
	}
	counters := func(name, help string, further ...string) *family {
		return add(name, help, nil, o.Labels, slices.Concat(whose, further))
	}
	histograms := func(name, help string, bounds []float64, labels ...string) *family {
		return add(name, help, newBuckets(bounds), nil, labels)
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: Prefix + name, Help: help}, labels)
	}
	short := []float64{0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1}
	s := &series{
		ttft:       latency("time_to_first_token_seconds", "From a request's first byte to its first token being handed to the client."),
		firstChunk: latency("time_to_first_chunk_seconds", "From a request's first byte to the first event that shows engine output."),
		itl:        latency("inter_token_latency_seconds", "Between two deltas of one choice."),
		tpot:       latency("time_per_output_token_seconds", "A choice's time from first to last token, over its tokens less one."),
		duration:   latency("request_duration_seconds", "From a request's first byte to its end."),
		phases:     map[string]func() *metric{},
		step:       histograms("engine_step_seconds", "Engine steps, inferred from the streams by the step clock.", fine).with(),
		delay:      histograms("delay_seconds", "The proxy's own delay: from the kernel receiving a stream's bytes to their write.", short).with(),
		rtt:        histograms("client_rtt_seconds", "The round-trip time of the client's connection, once for each request.", short).with(),
		requests:   counters("requests_total", "Requests that have ended.", "outcome"),
		finishes:   counters("finish_reasons_total", "Ended requests by the reason that their reply gave for its end.", "finish_reason"),
		inChunks:   counters("time_per_output_token_in_chunks_total", "Observations of time_per_output_token_seconds whose tokens were counted in chunks."),
		tokens:     counters("output_tokens_total", "Output tokens of ended requests, by where the count came from.", "source"),
		causes:     counters("ttft_cause_seconds_total", "TTFT by its inferred cause.", "cause"),
		reuse:      counters(reuseName, "Prompt tokens by what the prefix cache did for them. Inferred unless the engine reports its hits.", "outcome"),
		caused:     counters("delay_caused_seconds_total", "Time for which other streams waited for these requests' prompts. Inferred."),
		suffered:   counters("delay_suffered_seconds_total", "Time for which these streams waited for other requests' prompts. Inferred."),
		unmeasured: counter("unmeasured_total", "Replies relayed with some or all of them unread.", "reason"),
		placements: counter("step_clock_requests_total", "Streams by whether the step clock placed them, or why not.", "result"),
		unfit:      counter("engine_timings_unfit_total", "Requests whose queue and prefill times exceeded what the edge saw.").WithLabelValues(),
		blocked:    counter("client_blocked_seconds_total", "Time for which replies waited for clients to read.").WithLabelValues(),
	}
	phases := histograms("ttft_phase_seconds", "The parts of TTFT. step_wait is inferred.", fine, "phase")
	for _, phase := range record.PhaseTerms[record.Receive : record.Deliver+1] {
		s.phases[phase.Name] = phases.lazily(phase.Name)
	}
	s.families, s.sets = families, newLabelSets(o, s.newLabelSet)
	auto.NewGauge(prometheus.GaugeOpts{
		Name: Prefix + "build_info", Help: "The proxy's version.", ConstLabels: prometheus.Labels{"version": o.Version},
	}).Set(1)
	// With the Prefix, so that process_* remain vLLM's.
	prometheus.WrapRegistererWithPrefix(Prefix, registry).MustRegister(
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector(
			// Two of the memstats names clash in OpenMetrics.
			collectors.WithGoCollectorMemStatsMetricsDisabled(),
			collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{
				Matcher: regexp.MustCompile(`^/gc/heap/(allocs:objects|live:bytes)$|^/memory/classes/heap/stacks:bytes$`),
			})))
	return s
}

func (s *series) Stream(id, model, endpoint string, labels map[string]string) record.Observer {
	return &stream{labelSet: s.sets.get(model, endpoint, labels), id: id}
}

func (s *series) Step(d time.Duration) { s.step.observe(d.Seconds()) }

func (s *series) Ended(r *record.Request) {
	l := s.sets.get(r.Model, r.Endpoint, r.Labels)
	l.counter(s.requests, string(r.Outcome)).add(1)
	if r.ID != "" && r.Outcome == record.OK {
		l.duration().observe(*r.Duration / 1e3)
	}
	if r.FinishReason != "" {
		l.counter(s.finishes, r.FinishReason).add(1)
	}
	if r.Unmeasured != "" {
		s.unmeasured.WithLabelValues(r.Unmeasured).Inc()
	}
	if r.Blocked != nil {
		s.blocked.Add(*r.Blocked / 1e3)
	}
	if r.RTT != nil {
		s.rtt.observe(*r.RTT / 1e3)
	}
}

// Settled observes what a span can still change.
func (s *series) Settled(r *record.Request) {
	l := s.sets.get(r.Model, r.Endpoint, r.Labels)
	if r.Tokens != nil && r.Tokens.Output != nil {
		l.counter(s.tokens, r.Tokens.Source).add(float64(*r.Tokens.Output))
	}
	if r.TPOT != nil && r.Choices == nil {
		s.observeTPOT(l, *r.TPOT, r.Tokens.InChunks())
	}
	for _, c := range r.Choices {
		if c.TPOT != nil {
			s.observeTPOT(l, *c.TPOT, c.Source == "chunks")
		}
	}
	if s.addCauses(l, r); r.Reuse != nil {
		for fate, tokens := range r.Reuse.Values() {
			if record.Fate(fate) != record.Elsewhere {
				l.counter(s.reuse, record.Fate(fate).String()).add(float64(tokens))
			}
		}
	}
	if r.TTFT == nil {
		return
	}
	for name, ms := range r.Phases.All {
		// A phase leads to its request only where it is a real part of the wait.
		if phase := s.phases[name](); ms >= *r.TTFT/4 && ms >= 1 {
			phase.observeFor(r.ID, ms/1e3)
		} else {
			phase.observe(ms / 1e3)
		}
	}
	s.placements.WithLabelValues(cmp.Or(r.StepClock, "placed")).Inc()
	if r.Engine != nil && r.Engine.Unfit {
		s.unfit.Inc()
	}
	if r.Gap != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.gapSeconds, s.gaps = s.gapSeconds+*r.Gap/1e3, s.gaps+1
	}
}

func (s *series) observeTPOT(l *labelSet, ms float64, inChunks bool) {
	l.tpot().observe(ms / 1e3)
	counted := l.counter(s.inChunks) // it starts at 0, so that its share is known
	if inChunks {
		counted.add(1)
	}
}

func (s *series) addCauses(l *labelSet, r *record.Request) {
	if r.DelayedOthers != nil {
		l.counter(s.caused).add(*r.DelayedOthers / 1e3)
	}
	for cause, ms := range r.Causes.All {
		l.counter(s.causes, cause).add(ms / 1e3)
	}
	if r.Causes != nil && r.Causes.OtherPrompts != nil {
		l.counter(s.suffered).add(*r.Causes.OtherPrompts / 1e3)
	}
}

// FirstStepGap adds up the TTFTs so far, each less the step that made its first token.
func (e *Exporter) FirstStepGap() (seconds float64, count int) {
	e.series.mu.Lock()
	defer e.series.mu.Unlock()
	return e.series.gapSeconds, e.series.gaps
}

// labelSet is the series of one model, endpoint and set of labels. Each appears with its first value.
type labelSet struct {
	itl                              func() *metric
	delay                            *metric
	ttft, firstChunk, tpot, duration func() *metric
	values                           []string

	mu       sync.Mutex
	counters []knownCounter
}

type knownCounter struct {
	family  *family
	further string
	*metric
}

func (s *series) newLabelSet(values []string) *labelSet {
	return &labelSet{
		values: values, delay: s.delay, itl: s.itl.lazily(values...), ttft: s.ttft.lazily(values...),
		firstChunk: s.firstChunk.lazily(values...), tpot: s.tpot.lazily(values...), duration: s.duration.lazily(values...),
	}
}

// counter returns the set's series of a family, given the value of the family's further label, if it has one.
func (l *labelSet) counter(f *family, further ...string) *metric {
	l.mu.Lock()
	defer l.mu.Unlock()
	value := cmp.Or(further...)
	i := slices.IndexFunc(l.counters, func(c knownCounter) bool { return c.family == f && c.further == value })
	if i < 0 {
		i, l.counters = len(l.counters), append(l.counters, knownCounter{f, value, f.with(slices.Concat(l.values, further)...)})
	}
	return l.counters[i].metric
}

// stream is the record.Observer of one request.
type stream struct {
	*labelSet
	id string
}

func (s *stream) FirstChunk(d time.Duration) { s.firstChunk().observe(d.Seconds()) }
func (s *stream) FirstToken(d time.Duration) { s.ttft().observeFor(s.id, d.Seconds()) }
func (s *stream) Gap(d time.Duration)        { s.itl().observe(d.Seconds()) }
func (s *stream) Delay(d time.Duration)      { s.delay.observe(d.Seconds()) }
