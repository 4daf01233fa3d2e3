package feed

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/timing"
)

func TestSGLangsSeriesCountEachEngineOnceAndOnlyStreamsTTFT(t *testing.T) {
	text, _ := os.ReadFile("testdata/sglang.prom")
	m, err := ParseMetrics(text, 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	s := m.Snapshot(engine.SGLang().Series)
	got := fmt.Sprint(s.Engines, s.Models, s.Running, s.Waiting, s.KVUsage, s.TTFT, s.Queue, s.PrefixHits, s.PrefixQueries, s.Steps)
	if want := "2 [m] 7 9 0.5 {1.5 10} {0.6 12} 400 1000 82"; got != want {
		t.Errorf("%s, want %s", got, want)
	}
}

// site answers each path with a text, or with a status if that is a number, and notes what was asked.
type site struct {
	sync.Mutex
	pages map[string]any
	asked []string
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.Lock()
	defer s.Unlock()
	s.asked = append(s.asked, r.URL.Path)
	if name, ok := s.pages["Server"].(string); ok {
		w.Header().Set("Server", name)
	}
	switch page := s.pages[r.URL.Path].(type) {
	case string:
		fmt.Fprint(w, page)
	case int:
		w.WriteHeader(page)
	default:
		http.NotFound(w, r)
	}
}

func (s *site) scraper(t *testing.T, kind string) (*Scraper, *timing.Meter) {
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	meter := timing.NewMeter(time.Now(), record.Discard{}, timing.Options{Engine: kind})
	return NewScraper(&Client{HTTP: server.Client(), BaseURL: server.URL, Timeout: time.Minute, MaxBytes: 1 << 20}, meter, zap.NewNop()), meter
}

func ownedBy(owner string) string { return `{"data":[{"id":"m","owned_by":"` + owner + `"}]}` }

func TestEachEngineIsRecognisedAndAskedOnlyWhatCostsItNothing(t *testing.T) {
	const usual, withVersion = "/v1/models /metrics /metrics", "/v1/models /metrics /version /metrics"
	for name, c := range map[string]struct {
		pages       map[string]any
		kind, asked string
	}{
		"vLLM without statistics":    {map[string]any{"/v1/models": ownedBy("vllm")}, "vllm", usual},
		"vLLM with an API key":       {map[string]any{"/v1/models": 401, "/metrics": "vllm:x 0\n"}, "vllm", withVersion},
		"TensorRT-LLM with a key":    {map[string]any{"/v1/models": 401, "/version": `{"version":"1.1.0"}`, "/metrics": "[]"}, "other", "/v1/models /metrics"},
		"Ollama without a model":     {map[string]any{"/v1/models": `{"object":"list","data":null}`}, "other", usual},
		"vLLM behind a gateway":      {map[string]any{"/v1/models": ownedBy("acme"), "/metrics": "vllm:num_requests_running 0\n"}, "vllm", withVersion},
		"llama.cpp with a key":       {map[string]any{"/v1/models": 401, "Server": "llama.cpp"}, "llama.cpp", usual},
		"SGLang":                     {map[string]any{"/v1/models": ownedBy("sglang")}, "sglang", usual},
		"SGLang with a key":          {map[string]any{"/v1/models": 401, "/metrics": "sglang:num_running_reqs 0\n"}, "sglang", usual},
		"TensorRT-LLM":               {map[string]any{"/v1/models": ownedBy("tensorrt_llm"), "/metrics": "[]"}, "tensorrt-llm", "/v1/models /prometheus/metrics /prometheus/metrics"},
		"it, behind a gateway":       {map[string]any{"/v1/models": ownedBy("acme"), "/metrics": `[{"iter":1}]`}, "other", "/v1/models /metrics"},
		"Ollama":                     {map[string]any{"/v1/models": ownedBy("library")}, "other", usual},
		"one that is starting":       {map[string]any{"/v1/models": 503}, "unknown", "/v1/models /metrics /v1/models /metrics"},
		"vLLM behind a sick gateway": {map[string]any{"/v1/models": 503, "/metrics": "vllm:x 0\n"}, "vllm", withVersion},
		"one that says nothing":      {nil, "unknown", usual},
	} {
		upstream := &site{pages: c.pages}
		s, meter := upstream.scraper(t, "unknown")
		s.Fetch(t.Context())
		s.Fetch(t.Context())
		if asked := strings.Join(upstream.asked, " "); meter.Engine() != c.kind || asked != c.asked {
			t.Errorf("%s: %s, after %s", name, meter.Engine(), asked)
		}
	}
}

func TestAnEngineThatWasAwayIsAskedAgainUnlessItsKindWasGiven(t *testing.T) {
	for given, want := range map[string]string{"unknown": "tensorrt-llm", "sglang": "sglang"} {
		upstream := new(site)
		s, meter := upstream.scraper(t, given)
		for _, pages := range []map[string]any{{"/v1/models": ownedBy("vllm"), "/metrics": "vllm:x 1\n"}, {"/metrics": 502}, {"/v1/models": ownedBy("tensorrt_llm")}} {
			upstream.Lock()
			upstream.pages = pages
			upstream.Unlock()
			s.Fetch(t.Context())
		}
		if meter.Engine() != want || slices.Contains(upstream.asked, "/v1/models") != (given == "unknown") {
			t.Errorf("given %s: %s, after %q", given, meter.Engine(), upstream.asked)
		}
	}
}

func TestNoMetricsAreReadOfAnEngineThatHasNotAnsweredWhatItIs(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/v1/models" {
			t.Errorf("%s was read", r.URL.Path)
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	meter := timing.NewMeter(time.Now(), record.Discard{}, timing.Options{Engine: "unknown"})
	s := NewScraper(&Client{HTTP: server.Client(), BaseURL: server.URL, Timeout: 20 * time.Millisecond}, meter, zap.NewNop())
	if s.Fetch(t.Context()) != nil || !strings.Contains(s.Failure().Error(), "engine.timeout") {
		t.Error(s.Failure())
	}
}
