package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
)

func TestCheckNamesTheFlagsOfEachVersionAndSendsNoInference(t *testing.T) {
	for version, want := range map[string]string{
		"0.9.2":            "\n  --enable-prompt-tokens-details\n",
		"0.10.2":           "/v1/traces --enable-prompt-tokens-details\n",
		"0.25.0rc1+cu129":  "/v1/traces --enable-per-request-metrics --enable-prompt-tokens-details\n",
		"0.1.dev1+gabcdef": "--enable-per-request-metrics",
	} {
		upstream := simulatedEngine(t)
		engine := upstream.Config.Handler
		upstream.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method != http.MethodGet:
				t.Errorf("check sent %s %s", r.Method, r.URL)
			case r.URL.Path == "/version":
				fmt.Fprintf(w, `{"version":%q}`, version)
			default:
				engine.ServeHTTP(w, r)
			}
		})
		upstream.Start()
		status, stdout, stderr := command(t, "", "check", "--upstream", upstream.URL, "--admin-listen", upstream.Listener.Addr().String())
		if expectIn(t, stdout, version, "step clock      on", want); status != 0 {
			t.Errorf("%s: status %d: %s", version, status, stderr)
		}
	}
}

// rustFrontend answers as vLLM's does, with the given series in OpenMetrics whatever is asked for.
func rustFrontend(t *testing.T, series string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, map[string]string{"/version": `{"version":"0.28.0","rust_frontend_version":"0.1.0"}`, "/metrics": series + "# EOF\n"}[r.URL.Path])
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestCheckKnowsTheRustFrontendBeforeItsFirstRequest(t *testing.T) {
	for _, series := range []string{"", "# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{model_name=\"m\",engine=\"0\"} 0\n"} {
		status, stdout, stderr := command(t, "", "check", "--upstream", rustFrontend(t, series))
		expectIn(t, stdout, "Rust, 0.1.0")
		if status != 0 || strings.Contains(stdout, "--otlp") || strings.Contains(stdout+stderr, "--disable-log-stats") {
			t.Errorf("status %d: %s%s", status, stdout, stderr)
		}
	}
}

func TestAnEngineThatSpeaksOnlyOpenMetricsKeepsItsTypesInEveryFormat(t *testing.T) {
	p := start(t, map[string]any{"upstream.url": rustFrontend(t, "# TYPE vllm:prompt_tokens counter\nvllm:prompt_tokens_total 7\n")})
	for _, kind := range []expfmt.FormatType{expfmt.TypeTextPlain, expfmt.TypeOpenMetrics, expfmt.TypeProtoDelim} {
		for _, url := range []string{p.url + "/metrics", p.url + "/metrics/", p.adminURL + "/metrics/"} {
			request, _ := http.NewRequest(http.MethodGet, url, nil)
			request.Header.Set("Accept", string(expfmt.NewFormat(kind)))
			reply, err := http.DefaultClient.Do(request)
			check(t, err)
			types := map[string]dto.MetricType{}
			decoder := expfmt.NewDecoder(reply.Body, expfmt.NewFormat(kind))
			for family := new(dto.MetricFamily); decoder.Decode(family) == nil; family = new(dto.MetricFamily) {
				types[strings.TrimSuffix(family.GetName(), "_total")] = family.GetType()
			}
			reply.Body.Close()
			if got, ok := types["vllm:prompt_tokens"]; !ok || got != dto.MetricType_COUNTER || types["ttftproxy_engine_up"] != dto.MetricType_GAUGE {
				t.Errorf("%s as %s: %v", url, expfmt.NewFormat(kind), types)
			}
		}
	}
}

func TestAProbeFindsWhatRepliesCarry(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	_, stdout, _ := command(t, "", "check", "--probe", "--upstream", upstream.URL, "--admin-listen=")
	expectIn(t, stdout, "body timings    on", "cached tokens   on", "No vLLM flag")
}

func TestCheckSaysWhenTheProxyWillBeAFront(t *testing.T) {
	upstream := simulatedEngine(t)
	upstream.Start()
	status, stdout, _ := command(t, "", "check", "--admin-listen=", "--upstream", start(t, map[string]any{"upstream.url": upstream.URL}).url)
	if expectIn(t, stdout, "another ttftproxy", "will be a front"); status != 0 {
		t.Errorf("status %d", status)
	}
}

func TestCheckFailsWithTheCause(t *testing.T) {
	upstream, gone := simulatedEngine(t), httptest.NewServer(nil)
	bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "up 1") }))
	defer bare.Close()
	upstream.Start()
	gone.Close()
	for args, want := range map[string]string{
		gone.URL:                             "does not answer /health",
		bare.URL:                             "--disable-log-stats",
		upstream.URL + " --record missing/r": "cannot write missing/r",
		upstream.URL + " --listen 8080":      "not host:port",
	} {
		status, _, stderr := command(t, "", strings.Fields("check --admin-listen= --upstream "+args)...)
		if expectIn(t, stderr, want); status != exitFailure {
			t.Errorf("%s: status %d", args, status)
		}
	}
}

func TestCheckSaysWhichEngineItFoundAndLeavesItAlone(t *testing.T) {
	for owner, want := range map[string][]string{
		"sglang":       {"SGLang at http", "metrics         off: status 404", "start SGLang with --enable-metrics"},
		"llamacpp":     {"llama.cpp at http", "step clock      off: it needs the metrics", "llama-server with --metrics"},
		"tensorrt_llm": {"TensorRT-LLM at http", "never at /metrics", "Only the edge's figures"},
		"library":      {`an OpenAI-compatible server`, `owned_by "library"`, "Only the edge's figures"},
	} {
		upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch path := r.URL.Path; {
			case path == "/v1/models":
				fmt.Fprintf(w, `{"data":[{"id":"m","owned_by":%q}]}`, owner)
			case path == "/health", path == "/metrics" && owner == "tensorrt_llm":
				t.Errorf("%s was asked for %s", owner, path)
			default:
				http.NotFound(w, r)
			}
		}))
		status, stdout, stderr := command(t, "", "check", "--upstream", upstream.URL)
		if expectIn(t, stdout, append(want, `["m"]`)...); status != 0 || strings.Contains(stdout, "--otlp") {
			t.Errorf("%s: status %d: %s%s", owner, status, stdout, stderr)
		}
		upstream.Close()
	}
}

func TestTheDemosEngineStandsInForVLLM(t *testing.T) {
	said, saying := io.Pipe()
	ctx, stop := context.WithCancel(t.Context())
	status := make(chan int, 1)
	go func() { status <- run(ctx, []string{"demo", "--engine", "127.0.0.1:0"}, nil, saying, saying) }()
	line, _ := bufio.NewReader(said).ReadString('\n')
	_, stdout, stderr := command(t, "", "check", "--admin-listen=", "--upstream", regexp.MustCompile(`http://[\d.:]+`).FindString(line))
	expectIn(t, stdout+stderr, `["simulated"]`, "step clock      on")
	stop()
	if got := <-status; got != 0 {
		t.Errorf("status %d", got)
	}
}

func TestCheckLeavesAloneAnEngineThatWantsAKeyAndHasNoMetrics(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/health" {
			t.Error("it may be SGLang, which would generate a token")
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer upstream.Close()
	status, _, stderr := command(t, "", "check", "--upstream", upstream.URL)
	if expectIn(t, stderr, "not recognised", "engine.bearer_token"); status != exitFailure {
		t.Errorf("status %d", status)
	}
}
