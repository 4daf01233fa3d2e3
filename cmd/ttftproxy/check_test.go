package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestCheckNamesTheFlagsOfEachVersionAndSendsNoInference(t *testing.T) {
	for version, want := range map[string]string{
		"0.9.2":            "\n  --enable-prompt-tokens-details\n",
		"0.10.2":           "/v1/traces --enable-prompt-tokens-details\n",
		"0.25.0rc1+cu129":  "/v1/traces --enable-per-request-metrics --enable-prompt-tokens-details\n",
		"0.1.dev1+gabcdef": "--enable-per-request-metrics",
	} {
		upstream := simulated(t)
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

func TestAProbeFindsWhatRepliesCarry(t *testing.T) {
	upstream := simulated(t)
	upstream.Start()
	_, stdout, _ := command(t, "", "check", "--probe", "--upstream", upstream.URL, "--admin-listen=")
	expectIn(t, stdout, "body timings    on", "cached tokens   on", "No vLLM flag")
}

func TestCheckFailsWithTheCause(t *testing.T) {
	upstream, gone := simulated(t), httptest.NewServer(nil)
	bare := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "up 1") }))
	defer bare.Close()
	upstream.Start()
	proxy := start(t, map[string]any{"upstream.url": upstream.URL})
	gone.Close()
	for args, want := range map[string]string{
		gone.URL:                             "does not answer /health",
		bare.URL:                             "--disable-log-stats",
		proxy.url:                            "is a ttftproxy",
		upstream.URL + " --record missing/r": "cannot write missing/r",
		upstream.URL + " --listen 8080":      "not host:port",
	} {
		status, _, stderr := command(t, "", strings.Fields("check --admin-listen= --upstream "+args)...)
		if expectIn(t, stderr, want); status != exitFailure {
			t.Errorf("%s: status %d", args, status)
		}
	}
}
