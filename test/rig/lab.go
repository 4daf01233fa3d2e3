package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/demo"
	"ttftproxy/internal/otlp"
	"ttftproxy/internal/record"
)

// Lab is a running vllm-lab. It always sends its spans to the rig, which keeps them as the truth
// and passes them to a proxy only when asked.
type Lab struct {
	*Process
	URL string
	dir string
	tap *httptest.Server

	mu     sync.Mutex
	spans  []record.Span
	target string
}

// LabCommand runs the lab's script to its end.
func LabCommand(args ...string) ([]byte, error) {
	out, err := exec.Command(Root("test", "vllm-lab", "vllm-lab"), args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("vllm-lab %s: %w\n%s", args[0], err, out)
	}
	return out, err
}

// StartLab starts vLLM with the given flags, keeping its files in a new folder under dir.
func StartLab(dir string, flags ...string) (l *Lab, err error) {
	if _, err := LabCommand("install"); err != nil {
		return nil, err
	}
	address := FreeAddress()
	_, port, _ := net.SplitHostPort(address)
	l = &Lab{URL: "http://" + address, dir: filepath.Join(dir, "lab-"+port)}
	l.tap = httptest.NewServer(http.HandlerFunc(l.receiveSpans))
	l.Process, err = Start([]string{"LAB_RUN=" + l.dir, "OTEL_BSP_SCHEDULE_DELAY=500"}, Root("test", "vllm-lab", "vllm-lab"),
		append([]string{"serve", port, "--otlp-traces-endpoint", l.tap.URL + "/v1/traces"}, flags...)...)
	if err == nil {
		err = l.Ready(l.URL+"/health", 4*time.Minute)
	}
	if err != nil {
		l.tap.Close()
		return nil, err
	}
	return l, nil
}

// Close stops the lab.
func (l *Lab) Close() {
	_ = l.Stop() // its status at SIGTERM says nothing
	l.tap.Close()
}

func (l *Lab) receiveSpans(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	l.mu.Lock()
	defer l.mu.Unlock()
	otlp.NewReceiver(1<<30, nil, func(spans []record.Span) { l.spans = append(l.spans, spans...) }, nil, zap.NewNop()).ServeHTTP(w, r)
	if l.target != "" {
		forward, _ := http.NewRequest(http.MethodPost, l.target, bytes.NewReader(body))
		forward.Header = r.Header
		if resp, err := http.DefaultClient.Do(forward); err == nil {
			resp.Body.Close()
		}
	}
}

// SendSpans passes the spans on to a proxy, or to none.
func (l *Lab) SendSpans(to *Proxy) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.target = ""; to != nil {
		l.target = to.Admin + "/v1/traces"
	}
}

// Spans returns all that the lab has sent.
func (l *Lab) Spans() []record.Span {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.spans)
}

// Knobs are the lab's step costs that differ from its defaults.
type Knobs map[string]float64

// Turn sets the step costs.
func (l *Lab) Turn(knobs Knobs) error {
	text := []byte("{}")
	if knobs != nil {
		text, _ = json.Marshal(knobs)
	}
	return os.WriteFile(filepath.Join(l.dir, "knobs.json"), text, 0o600)
}

// Steps returns the engine's steps so far.
func (l *Lab) Steps() (steps []demo.Step, err error) {
	text, err := os.ReadFile(filepath.Join(l.dir, "steps.jsonl"))
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var s demo.Step
		if err := json.Unmarshal(line, &s); err != nil {
			return nil, err
		}
		steps = append(steps, s)
	}
	return steps, err
}

// AsyncFlag makes the lab plan each step while the one before runs.
const AsyncFlag = "--async-scheduling"

// Labs runs one lab at a time, and restarts it only when other flags are wanted.
type Labs struct {
	Dir   string
	Async bool // every lab schedules ahead, as current vLLM does by default
	lab   *Lab
	flags []string
}

// With returns a lab with those flags and knobs.
func (l *Labs) With(flags []string, knobs Knobs) (_ *Lab, err error) {
	if l.Async && !slices.Contains(flags, AsyncFlag) {
		flags = append(slices.Clone(flags), AsyncFlag)
	}
	if l.lab == nil || !slices.Equal(l.flags, flags) {
		l.Close()
		if l.lab, err = StartLab(l.Dir, flags...); err != nil {
			return nil, err
		}
		l.flags = flags
	}
	return l.lab, l.lab.Turn(knobs)
}

// Close stops the lab that is running, if any.
func (l *Labs) Close() {
	if l.lab != nil {
		l.lab.Close()
		l.lab = nil
	}
}
