//go:build lab

package browser

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/sse"
	"ttftproxy/test/rig"
	"ttftproxy/test/tape"
	"ttftproxy/timing"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "browser")
	if err == nil {
		binary, err = rig.Build(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	status := m.Run()
	os.RemoveAll(dir)
	os.Exit(status)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// played returns the record file of a tape.
func played(t *testing.T, name string) string {
	t.Helper()
	recording, err := tape.Load(rig.Root("test", "tape", "testdata", name+".jsonl.gz"))
	check(t, err)
	result, err := recording.Play(tape.Options{})
	check(t, err)
	path := filepath.Join(t.TempDir(), name+".jsonl")
	check(t, os.WriteFile(path, result.File, 0o600))
	return path
}

// served returns the address of report --serve.
func served(t *testing.T, files ...string) string {
	t.Helper()
	address := rig.FreeAddress()
	process, err := rig.Start(nil, binary, append([]string{"report", "--serve", address}, files...)...)
	check(t, err)
	check(t, process.Ready("http://"+address+"/api/now", 30*time.Second))
	t.Cleanup(func() { check(t, process.Stop()) })
	return "http://" + address + "/"
}

// saved returns the address of the file that a command writes as HTML.
func saved(t *testing.T, args ...string) string {
	t.Helper()
	html, _ := exec.Command(binary, append(args, "--format", "html")...).Output() // a regression has a status of its own
	path := filepath.Join(t.TempDir(), "saved.html")
	check(t, os.WriteFile(path, html, 0o600))
	return "file://" + path
}

// scene is a proxy's measuring and its live page, on a clock that the test moves.
type scene struct {
	*httptest.Server
	meter    *timing.Meter
	clock    atomic.Int64
	model    string
	sender   record.Sender
	itl      timing.Total // as the engine counts it
	frontend float64      // how long headers take
	polls    atomic.Int64
}

func newScene(t testing.TB) *scene {
	s := &scene{model: "m", sender: record.Sender{Labels: map[string]string{"team": "chat"}}}
	s.clock.Store(time.Date(2026, 1, 31, 9, 0, 0, 0, time.UTC).UnixNano())
	memory := store.NewMemory(10_000, 64<<20)
	exporter := export.New(export.Options{MaxModels: 32, MaxLabelValues: 100, Labels: []string{"team"}}, prometheus.NewRegistry(), memory)
	s.meter = timing.NewMeter(s.now(), exporter, timing.Options{})
	mux := admin.Live(admin.Proxy{
		Now: s.now, Started: s.now(), Labels: []string{"team"}, Meter: s.meter, Memory: memory, Exporter: exporter, BaseURL: func(string) string { return "http://proxy" },
		Engine: func() admin.Engine { return admin.Engine{State: admin.EngineUp} },
	}).Admin()
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/now" {
			s.polls.Add(1)
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *scene) now() time.Time { return time.Unix(0, s.clock.Load()).UTC() }

func (s *scene) wait(ms float64) { s.clock.Add(int64(ms * 1e6)) }

// open starts some streams that have their headers.
func (s *scene) open(n int) (streams []*timing.Stopwatch) {
	for range n {
		w := s.meter.Start(s.now(), "chat", true, s.sender)
		w.Forwarded(s.now())
		streams = append(streams, w)
	}
	s.wait(s.frontend)
	for _, w := range streams {
		w.Responded(s.now(), http.StatusOK, true)
	}
	return streams
}

// step waits, and gives each stream a token.
func (s *scene) step(ms float64, streams []*timing.Stopwatch) {
	s.wait(ms)
	reply := sse.NoReply()
	reply.Model = s.model
	for _, w := range streams {
		w.Deliver([]sse.Output{{Kind: sse.Answer}}, &reply, timing.Delivery{Read: s.now(), Sent: s.now()})
	}
}

func (s *scene) end(streams []*timing.Stopwatch, outcome record.Outcome, status int) {
	for _, w := range streams {
		w.Finish(timing.Ending{At: s.now(), Outcome: outcome, Status: status})
	}
}

// serve runs some streams together, and returns the first one's id.
func (s *scene) serve(n int, ttft float64) string {
	streams := s.open(n)
	s.step(ttft, streams)
	s.step(20, streams)
	s.end(streams, record.OK, 0)
	return streams[0].ID()
}

func (s *scene) serveInTurn(n int, ttft float64) {
	for range n {
		s.serve(1, ttft)
	}
}

func (s *scene) fetchMetrics() {
	s.meter.BeginFetch(s.now())
	s.meter.EndFetch(s.now(), &timing.Snapshot{Engines: 1, ITL: s.itl})
}

// awaitRefresh returns once the page has refreshed all of itself: the next refresh has begun by then.
func (s *scene) awaitRefresh(t testing.TB) {
	t.Helper()
	s.wait(1000) // beyond the time for which an answer is shared
	wanted := s.polls.Load() + 2
	check(t, rig.Eventually(30*time.Second, func() error {
		if s.polls.Load() < wanted {
			return errors.New("the page has stopped refreshing")
		}
		return nil
	}))
}
