package tape

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// stepFigures are what a step leaves in a simulated engine's metrics.
type stepFigures struct {
	end, kvTokens float64
	preempted     int
}

// mean is one of the engine's histograms.
type mean struct {
	count int
	ms    float64
}

func (m *mean) add(ms float64) { m.count, m.ms = m.count+1, m.ms+ms }

func (m mean) text(name string) string {
	return fmt.Sprintf("# TYPE vllm:%[1]s histogram\nvllm:%[1]s_count{engine=\"0\",model_name=\"simulated\"} %[2]d\n"+
		"vllm:%[1]s_sum{engine=\"0\",model_name=\"simulated\"} %[3]g\n", name, m.count, m.ms/1e3)
}

// metrics fetches the engine's once a second. The first engine has the figures of all.
func (s *simulation) metrics(engines, kvTokens int) {
	slices.SortFunc(s.gaps, func(a, b [2]float64) int { return cmp.Compare(a[0], b[0]) })
	slices.SortFunc(s.steps, func(a, b stepFigures) int { return cmp.Compare(a.end, b.end) })
	var itl mean
	var latest stepFigures
	var preempted int
	end := slices.MaxFunc(s.lives, func(a, b life) int { return cmp.Compare(a.last, b.last) }).last
	for at := 0.0; at <= end+1000; at = s.awake(at + 1000) {
		for itl.count < len(s.gaps) && s.gaps[itl.count][0] < at {
			itl.add(s.gaps[itl.count][1])
		}
		for ; len(s.steps) > 0 && s.steps[0].end < at; s.steps = s.steps[1:] {
			latest, preempted = s.steps[0], preempted+s.steps[0].preempted
		}
		var text strings.Builder
		s.writeRequests(&text, at, engines)
		text.WriteString(itl.text("inter_token_latency_seconds"))
		fmt.Fprintf(&text, "vllm:num_preemptions_total %d\nvllm:cache_config_info{kv_cache_size_tokens=\"%d\"} 1\n", preempted, kvTokens)
		if kvTokens > 0 {
			fmt.Fprintf(&text, "vllm:kv_cache_usage_perc %g\n", min(1, latest.kvTokens/float64(kvTokens)))
		}
		if s.Fresh {
			fmt.Fprintf(&text, "process_start_time_seconds %d\n", simulatedStart.Unix())
		}
		s.events = append(s.events, Event{Kind: "metrics", Ms: at + s.DistanceMs, Text: text.String()})
	}
}

func (s *simulation) writeRequests(text *strings.Builder, at float64, engines int) {
	var ttft, queue, prefill mean
	var tokens, hits, deferred, waiting, running int
	if !s.Fresh {
		ttft.count = 1000
	}
	for _, n := range s.order {
		switch l := s.lives[n]; {
		case at < l.known:
		case at < l.queued:
			deferred++
		case at < l.admitted:
			waiting++
		case at <= l.last:
			running++
		default:
			queue.add(l.admitted - l.known)
			prefill.add(l.first - 3 - l.admitted)
		}
		if l := s.lives[n]; l.first < at {
			ttft.add(l.first - l.known + 2)
			tokens, hits = tokens+s.calls[n].Prompt, hits+l.hits
		}
	}
	text.WriteString(ttft.text("time_to_first_token_seconds"))
	for engine := 1; engine < engines; engine++ {
		fmt.Fprintf(text, "vllm:time_to_first_token_seconds_count{engine=\"%d\",model_name=\"simulated\"} 0\n", engine)
	}
	text.WriteString(queue.text("request_queue_time_seconds") + prefill.text("request_prefill_time_seconds"))
	fmt.Fprintf(text, "vllm:prompt_tokens_total %[1]d\nvllm:prefix_cache_queries_total %[1]d\nvllm:prefix_cache_hits_total %d\n", tokens, hits)
	fmt.Fprintf(text, "vllm:num_requests_running %d\nvllm:num_requests_waiting %d\n", running, waiting+deferred)
	fmt.Fprintf(text, "vllm:num_requests_waiting_by_reason{reason=\"deferred\"} %d\n", deferred)
}
