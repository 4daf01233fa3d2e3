package compat

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

// upstream stands in for vLLM. It serves /metrics itself, and hands the connection of each POST to
// the scenario, which writes the reply.
type upstream struct {
	*httptest.Server
	posts chan net.Conn

	steps   atomic.Int64 // every counter in /metrics is a multiple of this
	served  atomic.Int64 // but for the count of first tokens
	started atomic.Int64 // Unix seconds
	down    atomic.Bool  // /metrics fails
}

func startUpstream(t *testing.T) *upstream {
	u := &upstream{posts: make(chan net.Conn, 1)}
	u.started.Store(1_700_000_000)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /metrics", u.serveMetrics)
	mux.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /v1/models", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"data":[{"id":"m"}]}`) })
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			u.posts <- conn
		}
	})
	u.Server = httptest.NewServer(mux)
	t.Cleanup(u.Close)
	return u
}

func (u *upstream) serveMetrics(w http.ResponseWriter, _ *http.Request) {
	if u.down.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	const labels = `{engine="0",model_name="m"}`
	histogram := func(name string, count int64) {
		fmt.Fprintf(w, "# TYPE vllm:%[1]s histogram\nvllm:%[1]s_sum%[2]s %[3]g\nvllm:%[1]s_count%[2]s %[4]d\n", name, labels, float64(count)/1e3, count)
	}
	steps := u.steps.Load()
	histogram("time_to_first_token_seconds", u.served.Load())
	for _, name := range []string{
		"iteration_tokens_total", "inter_token_latency_seconds", "request_queue_time_seconds",
		"request_prefill_time_seconds", "request_time_per_output_token_seconds", "e2e_request_latency_seconds",
	} {
		histogram(name, steps)
	}
	for _, name := range []string{"prefix_cache_queries", "prefix_cache_hits", "num_preemptions", "prompt_tokens", "generation_tokens"} {
		fmt.Fprintf(w, "# TYPE vllm:%[1]s_total counter\nvllm:%[1]s_total%[2]s %[3]d\n", name, labels, steps)
	}
	for _, name := range []string{"num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"} {
		fmt.Fprintf(w, "# TYPE vllm:%[1]s gauge\nvllm:%[1]s%[2]s 0\n", name, labels)
	}
	fmt.Fprintf(w, "# TYPE process_start_time_seconds gauge\nprocess_start_time_seconds %d\n", u.started.Load())
}
