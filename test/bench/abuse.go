//go:build linux

package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"ttftproxy/test/rig"
)

const (
	healthyStreams = 2000
	// The manifest's limit, and the budget within it.
	memoryCap, memoryBudget = 512 << 20, 400
	abusedConnections       = 3600
)

// abuse is one way in which peers try the proxy. It is done over and over, by some of them at once.
type abuse struct {
	peers int
	pause time.Duration
	once  func(ctx context.Context, t *target) error
}

// hold sends a text on a new connection, and then reads nothing for a while. What becomes of it is the proxy's choice.
func hold(ctx context.Context, address, text string, patience time.Duration) error {
	c, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	defer c.Close()
	_ = c.(*net.TCPConn).SetReadBuffer(4 << 10)
	_ = c.(*net.TCPConn).SetLinger(0)
	_ = c.SetDeadline(time.Now().Add(patience))
	_, _ = io.WriteString(c, text)
	select {
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return nil
}

func holding(text string, patience time.Duration) func(context.Context, *target) error {
	return func(ctx context.Context, t *target) error { return hold(ctx, t.address, text, patience) }
}

func calling(text string) func(context.Context, *target) error {
	return func(_ context.Context, t *target) error {
		_ = call(t, text, 1<<30) // it may be refused
		return nil
	}
}

func emptySpans() []byte {
	wrap := func(number protowire.Number, message []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), message)
	}
	var out bytes.Buffer
	zipped := gzip.NewWriter(&out)
	_, _ = zipped.Write(wrap(1, wrap(2, bytes.Repeat(wrap(2, nil), 2_000_000))))
	zipped.Close()
	return out.Bytes()
}

func abuses() []abuse {
	const scrape = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
	spans := emptySpans()
	hostileHead := "GET / HTTP/1.1\r\nHost: h\r\nConnection: " + strings.Repeat("a,", 16_000) + "\r\n" + strings.Repeat("b:\r\n", 8000) + "\r\n"
	mustAnswer := func(path string) func(context.Context, *target) error {
		return func(_ context.Context, t *target) error {
			_, err := rig.Get(t.url() + path)
			return err
		}
	}
	return []abuse{
		{200, 0, holding(scrape, 20*time.Second)},
		{50, 0, func(ctx context.Context, t *target) error { return hold(ctx, t.admin, scrape, 20*time.Second) }},
		{50, 0, holding(request("endless event"), 20*time.Second)},
		{50, 20 * time.Second, calling(request("huge event"))},
		{4, 5 * time.Second, func(_ context.Context, t *target) error {
			r, _ := http.NewRequest(http.MethodPost, "http://"+t.admin+"/v1/traces", bytes.NewReader(spans))
			r.Header, r.Close = http.Header{"Content-Type": {"application/x-protobuf"}, "Content-Encoding": {"gzip"}}, true
			if resp, err := http.DefaultClient.Do(r); err == nil {
				resp.Body.Close()
			}
			return nil
		}},
		{1, 100 * time.Millisecond, calling(hostileHead)},
		{500, 0, holding("GET / HTTP/1.1\r\nX: "+strings.Repeat("x", 60_000), 10*time.Second)},
		{1500, 0, holding("", 10*time.Second)},
		{1, 200 * time.Millisecond, calling("POST http://h/v1/completions HTTP/1.1\nHost: h\n\n")},
		{1, 50 * time.Millisecond, func(ctx context.Context, t *target) error { return hold(ctx, t.address, scrape, time.Millisecond) }},
		{1, time.Second, mustAnswer("/_ttft/healthz")},
		{1, 2 * time.Second, mustAnswer("/metrics")},
		{1, 2 * time.Second, func(_ context.Context, t *target) error { return t.process.Cmd.Process.Signal(syscall.SIGHUP) }},
	}
}

// abused runs something while every abuse goes on.
func abused(t *target, run func() error) error {
	ctx, stop := context.WithCancel(context.Background())
	failures := make(chan error, 1)
	var peers sync.WaitGroup
	for _, a := range abuses() {
		for i := range a.peers {
			peers.Go(func() {
				for pause := time.Duration(i) * 2 * time.Second / time.Duration(a.peers); ; pause = a.pause {
					select {
					case <-time.After(pause):
					case <-ctx.Done():
						return
					}
					if err := a.once(ctx, t); err != nil && len(failures) == 0 {
						select {
						case failures <- err:
						default:
						}
					}
				}
			})
		}
	}
	err := run()
	stop()
	peers.Wait()
	close(failures)
	return errors.Join(err, <-failures)
}

// killBeyond ends the proxy if its resident size passes a cap, as a container's limit would.
func killBeyond(t *target, bytes float64) (stop func()) {
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			if t.memory("VmHWM")*1024 > bytes {
				_ = t.process.Cmd.Process.Kill()
			}
		}
	}()
	return stop
}

// everyAbuse has healthy streams run beside all abuses at once. pace fails if any of their events is lost.
func (l *lab) everyAbuse(t *target, length time.Duration) error {
	defer killBeyond(t, memoryCap)()
	if err := fill(t, 10_000, 32, 1); err != nil {
		return err
	}
	s, err := l.openStreams(t.address, healthyStreams)
	defer s.close()
	if err != nil {
		return err
	}
	var delays []float64
	err = abused(t, func() error {
		return watched(t, func() (err error) {
			delays, err = s.paceCounted(2, length)
			return err
		})
	})
	if err != nil {
		return err
	}
	series, err := rig.Scrape(t.url())
	peak := t.peak()
	fmt.Printf("| Every abuse at once for %v, beside 2,000 streams | all %d of their events came, with every byte, with a p99 delay of %.0f ms; peak %.0f MB; %.0f watchers cut off |\n",
		length, len(delays), summarize(delays).P99, peak, series[`ttftproxy_memory_shed_total{what="reply"}`])
	if peak >= memoryBudget {
		return errors.New("the abuses took 400 MB or more")
	}
	return err
}

// overload opens far more streams than fit a small budget.
func (l *lab) overload(t *target) error {
	s, err := l.openStreams(t.address, 1000)
	defer s.close()
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	var peers sync.WaitGroup
	for i := range 5000 {
		peers.Go(func() {
			time.Sleep(time.Duration(i) * time.Millisecond)
			_ = hold(ctx, t.address, request([]string{"hang", "flood", "many choices"}[i%3]), time.Minute) // it may be refused
		})
	}
	delays, err := s.paceCounted(2, 12*time.Second)
	series, unscraped := rig.Scrape(t.url())
	stop()
	peers.Wait()
	shed := func(what string) float64 { return series[`ttftproxy_memory_shed_total{what="`+what+`"}`] }
	peak := t.peak()
	fmt.Printf("| 5,000 more streams, which hang, are not read or have 4,096 choices, beside 1,000 and with `limits.memory` at 128 MB | all %d of their events came; peak %.0f MB; %.0f left unmeasured and %.0f refused |\n",
		len(delays), peak, shed("measuring"), shed("request"))
	if peak >= 128 || shed("request") == 0 {
		err = errors.Join(err, errors.New("the budget did not hold, or was not reached"))
	}
	return errors.Join(err, unscraped)
}
