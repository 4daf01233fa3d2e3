//go:build linux

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/test/rig"
)

// soak runs each scale check on a fresh proxy, and fails if any misses its bound.
func (l *lab) soak(length time.Duration, work string) error {
	chosen, err := regexp.Compile(work)
	if err != nil {
		return err
	}
	onProxy := func(check func(*target) error, env ...string) func() error {
		return func() error { return l.with("ttftproxy", bothCores, check, env...) }
	}
	var errs []error
	fmt.Println("| Check | Result |\n|---|---|")
	for _, check := range []struct {
		name string
		run  func() error
	}{
		{"abuse", onProxy(func(t *target) error { return l.everyAbuse(t, length) }, fmt.Sprint("TTFTPROXY_LIMITS_CONNECTIONS=", abusedConnections))},
		{"overload", onProxy(l.overload, "TTFTPROXY_LIMITS_MEMORY=128MB")},
		{"streams", onProxy(l.manyStreams)}, {"uploads", onProxy(manyUploads)}, {"tokens", onProxy(longStream)},
		{"faults", onProxy(func(t *target) error { return mixedTraffic(t, length) }, "TTFTPROXY_LIMITS_MEMORY=64MiB")},
		{"growth", l.growth}, {"million", l.millionRecords},
	} {
		if chosen.MatchString(check.name) {
			errs = append(errs, check.run())
		}
	}
	return errors.Join(errs...)
}

// peak is the largest that the resident set has been, in MB.
func (t *target) peak() float64 { return t.memory("VmHWM") * 1024 / 1e6 }

func (l *lab) manyStreams(t *target) error {
	s, err := l.openStreams(t.address, 8000)
	defer s.close()
	if err != nil {
		return err
	}
	events, err := s.pace(2, false, 20*time.Second)
	if err == nil {
		err = expectCount(t, "ttftproxy_inter_token_latency_seconds_count", "", len(events))
	}
	fmt.Printf("| 8,000 open streams | %d events sent, received and measured; peak %.0f MB |\n", len(events), t.peak())
	return err
}

func expectCount(t *target, name, label string, want int) error {
	return rig.Eventually(10*time.Second, func() error {
		series, err := rig.Scrape(t.url())
		if got := int(series.Sum(name, label)); err == nil && got != want {
			err = fmt.Errorf("%s{%s} is %d, want %d", name, label, got, want)
		}
		return err
	})
}

func manyUploads(t *target) error {
	const size = 50_000_000
	body, errs := make([]byte, size), make([]error, 100)
	var running sync.WaitGroup
	for i := range errs {
		running.Go(func() {
			r, _ := http.NewRequest(http.MethodPost, t.url()+"/v1/audio/transcriptions", bytes.NewReader(body))
			r.Header.Set("X-Behaviour", "size")
			resp, err := (&http.Client{Timeout: 5 * time.Minute}).Do(r)
			if errs[i] = err; err == nil {
				defer resp.Body.Close()
				if got, _ := io.ReadAll(resp.Body); strings.TrimSpace(string(got)) != fmt.Sprint(size) {
					errs[i] = fmt.Errorf("the upstream got %s bytes", got)
				}
			}
		})
	}
	running.Wait()
	peak := t.peak()
	fmt.Printf("| 100 concurrent uploads of 50 MB | peak %.0f MB |\n", peak)
	if peak >= 200 {
		errs = append(errs, errors.New("the uploads took 200 MB or more"))
	}
	return errors.Join(errs...)
}

func longStream(t *target) error {
	before := t.peak()
	if err := call(t, request("million"), 1<<30); err != nil {
		return err
	}
	after := t.peak()
	fmt.Printf("| One stream of 1,000,000 tokens, %d MB | peak %.0f MB before, %.0f MB after |\n", len(stampToken), before, after)
	if after > before+10 {
		return errors.New("memory grew with the stream")
	}
	return expectCount(t, "ttftproxy_output_tokens_total", "", 1_000_000)
}

// call sends a request on a new connection, reads at most limit bytes of the reply's body, and leaves.
func call(t *target, text string, limit int64) error {
	c, err := net.Dial("tcp", t.address)
	if err != nil {
		return err
	}
	defer c.Close()
	_ = c.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(c, text)                          // a failure shows in the read
	resp, err := http.ReadResponse(bufio.NewReader(c), nil) //nolint:bodyclose // closing would read it to its end
	if err == nil {
		_, _ = io.CopyN(io.Discard, resp.Body, limit) // some replies are meant to break
	}
	return err
}

// mixedTraffic sends about 150 requests a second, a third of them meeting a fault.
func mixedTraffic(t *target, length time.Duration) error {
	kinds := []struct {
		text    string
		read    int64
		outcome record.Outcome
		weight  int
	}{
		{request("tokens"), 1 << 20, record.OK, 8},
		{request("short"), 1 << 20, record.OK, 3},
		{request("size"), 1 << 20, record.OK, 1},
		{request("error"), 1 << 20, record.HTTPError, 1},
		{request("hang"), 100, record.ClientGone, 1},
		{request("garble"), 1 << 20, record.Truncated, 1},
		{request("die"), 1 << 20, record.Truncated, 1},
		{request("reset"), 1 << 20, record.Unreachable, 1},
		{request("short\r\nContent-Length: 1"), 1 << 20, record.Refused, 1},
	}
	var deck []int
	for i, kind := range kinds {
		deck = append(deck, slices.Repeat([]int{i}, kind.weight)...)
	}
	sent, total, failures := map[record.Outcome]int{}, 0, make(chan error, 1)
	var memory []float64
	var running sync.WaitGroup
	random, ticker := rand.New(rand.NewPCG(1, 1)), time.NewTicker(time.Second/150)
	defer ticker.Stop()
	for end := time.Now().Add(length); (<-ticker.C).Before(end) && len(failures) == 0; total++ {
		kind := kinds[deck[random.IntN(len(deck))]]
		sent[kind.outcome]++
		running.Go(func() {
			if err := call(t, kind.text, kind.read); err != nil {
				select {
				case failures <- err:
				default:
				}
			}
		})
		if total%300 == 0 {
			series, err := rig.Scrape("http://" + t.admin)
			if err != nil {
				return err
			}
			memory = append(memory, series["ttftproxy_go_gc_heap_live_bytes"]/1e6)
		}
	}
	running.Wait()
	close(failures)
	errs := []error{<-failures, expectCount(t, "ttftproxy_requests_total", "", total), expectCount(t, "ttftproxy_requests_in_flight", "", 0)}
	for _, outcome := range slices.Sorted(maps.Keys(sent)) {
		errs = append(errs, expectCount(t, "ttftproxy_requests_total", fmt.Sprintf("outcome=%q", outcome), sent[outcome]))
	}
	counted := errors.Join(errs[1:]...) == nil
	// Under so small a budget, history is full after two minutes. What grows after the first quarter is a leak.
	quarter := len(memory) / 4
	second, last := stats.Mean(memory[quarter:2*quarter]), stats.Mean(memory[3*quarter:])
	if !(last < 1.1*second) {
		errs = append(errs, errors.New("memory is not flat"))
	}
	fmt.Printf("| %v of mixed traffic and faults | %d requests, each counted under its expected outcome: %v; a live heap of %.1f MB in the second quarter, %.1f MB in the last |\n",
		length, total, counted, second, last)
	return errors.Join(errs...)
}
