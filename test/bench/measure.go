//go:build linux

package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"ttftproxy/internal/stats"
	"ttftproxy/test/rig"
)

type workload struct{ streams, rate int }

var workloads = []workload{{200, 40}, {2000, 10}}

func (w workload) name(bursts bool) string {
	if bursts {
		return fmt.Sprintf("%d × %d/s, bursts", w.streams, w.rate)
	}
	return fmt.Sprintf("%d × %d/s, even", w.streams, w.rate)
}

func (l *lab) measureStreams(t *target, w workload, window time.Duration, out results) error {
	empty := t.memory("VmRSS")
	s, err := l.openStreams(t.address, w.streams)
	defer s.close()
	if err != nil {
		return err
	}
	if _, err := s.pace(w.rate, false, 500*time.Millisecond); err != nil {
		return err
	}
	for _, bursts := range []bool{false, true} {
		before := t.cpu()
		delays, err := s.pace(w.rate, bursts, window)
		if err != nil {
			return err
		}
		out.add(cpuPerEvent+w.name(bursts), t.name, (t.cpu()-before).Seconds()*1e6/float64(len(delays)))
		out.add(delayP99+w.name(bursts), t.name, stats.Summarize(delays).P99)
	}
	if w != workloads[1] {
		return nil
	}
	out.add(memoryPerStream, t.name, (t.memory("VmRSS")-empty)/float64(w.streams))
	if t.name == "ttftproxy" {
		return countAllocations(t, s, w, out)
	}
	return nil
}

// countAllocations leaves out what the scrapes that read the count allocate themselves.
func countAllocations(t *target, s *streams, w workload, out results) error {
	var counts [3]float64
	var events []float64
	for i := range counts {
		series, err := rig.Scrape(t.url())
		if counts[i] = series["ttftproxy_go_gc_heap_allocs_objects_total"]; err == nil && i == 1 {
			events, err = s.pace(w.rate, false, 1500*time.Millisecond)
		}
		if err != nil {
			return err
		}
	}
	out.add(allocations, t.name, max(0, counts[2]-2*counts[1]+counts[0])/float64(len(events)))
	return nil
}

// measureShort sends 1,000 one-token streams a second over kept connections.
func measureShort(t *target, window time.Duration, out results) error {
	const connections = 64
	idle := make(chan *shortClient, connections)
	for range connections {
		c, err := net.Dial("tcp", t.address)
		if err != nil {
			return err
		}
		defer c.Close()
		idle <- &shortClient{c, bufio.NewReader(c)}
	}
	text := request("short")
	run := func(length time.Duration) (ttfts []float64, err error) {
		ttfts = make([]float64, length/time.Millisecond)
		errs, start := make([]error, len(ttfts)), time.Now()
		var running sync.WaitGroup
		for i := range ttfts {
			wait := unix.NsecToTimespec(int64(max(0, time.Duration(i)*time.Millisecond-time.Since(start))))
			_ = unix.Nanosleep(&wait, nil) // Go's timers are too coarse
			running.Go(func() {
				begun, c := time.Now(), <-idle
				ttfts[i], errs[i] = c.call(text, begun)
				idle <- c
			})
		}
		running.Wait()
		return ttfts, errors.Join(errs...)
	}
	if _, err := run(500 * time.Millisecond); err != nil {
		return err
	}
	before := t.cpu()
	ttfts, err := run(window)
	out.add(cpuPerRequest, t.name, (t.cpu()-before).Seconds()*1e6/float64(len(ttfts)))
	out.add(ttftP50, t.name, stats.Summarize(ttfts).P50)
	return err
}

type shortClient struct {
	conn   net.Conn
	reader *bufio.Reader
}

func (c *shortClient) call(text string, begun time.Time) (ttft float64, err error) {
	_ = c.conn.SetDeadline(begun.Add(10 * time.Second))
	_, err = io.WriteString(c.conn, text)
	for ended := false; err == nil; {
		var line []byte
		line, err = c.reader.ReadSlice('\n')
		if bytes.Contains(line, []byte(`"First"`)) {
			ttft = time.Since(begun).Seconds() * 1e3
		}
		if ended {
			break
		}
		ended = ttft > 0 && string(line) == "0\r\n"
	}
	return ttft, err
}
