//go:build linux

package main

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// measureTokens sends 40 tokens a second on each of 200 streams: evenly, and then with all streams' tokens at once.
func (l *lab) measureTokens(t *target, window time.Duration, out results) error {
	const rate = 40
	s, err := l.openStreams(t.address, 200)
	defer s.close()
	if err != nil {
		return err
	}
	if _, err := s.pace(rate, false, t.warmUp()); err != nil {
		return err
	}
	for _, load := range []struct {
		bursts     bool
		cpu, delay string
	}{{false, cpuPerToken, delayP99}, {true, cpuPerBurstToken, burstDelayP99}} {
		before := t.cpu()
		delays, err := s.pace(rate, load.bursts, window)
		if err != nil {
			return err
		}
		out.add(load.cpu, t.name, (t.cpu()-before).Seconds()*1e6/float64(len(delays)))
		out.add(load.delay, t.name, summarize(delays).P99)
	}
	return t.expectAny("ttftproxy_plain_steps_total")
}

func (l *lab) measureMemory(t *target, _ time.Duration, out results) error {
	const streams = 2000
	empty := t.memory("VmRSS")
	s, err := l.openStreams(t.address, streams)
	defer s.close()
	if err == nil {
		_, err = s.pace(10, false, 3*time.Second)
	}
	out.add(memoryPerStream, t.name, (t.memory("VmRSS")-empty)/streams)
	return err
}

// measureShort sends 1,000 one-token streams a second over kept connections. Their records wait only for a fetch of the metrics.
func measureShort(t *target, window time.Duration, out results) error {
	const perSecond, connections = 1000, 64
	if _, err := sendAtRate(t, request("short"), perSecond, connections, t.warmUp()/3); err != nil {
		return err
	}
	run, err := sendAtRate(t, request("short"), perSecond, connections, window)
	if err != nil {
		return err
	}
	out.add(cpuPerRequest, t.name, run.cpu.Seconds()*1e6/float64(len(run.ttfts)))
	out.add(ttftP50, t.name, summarize(run.ttfts).P50)
	return t.expectAny("ttftproxy_records_written_total")
}

// sent is what some requests took.
type sent struct {
	ttfts []float64
	cpu   time.Duration
}

// sendAtRate sends a request again and again, over connections that have each carried one before.
func sendAtRate(t *target, text string, perSecond, connections int, length time.Duration) (s sent, err error) {
	idle := make(chan *shortClient, connections)
	for range connections {
		c, err := net.Dial("tcp", t.address)
		if err != nil {
			return s, err
		}
		defer c.Close()
		client := &shortClient{c, bufio.NewReader(c)}
		if _, err := client.call(request("short"), time.Now()); err != nil {
			return s, err
		}
		idle <- client
	}
	between := time.Second / time.Duration(perSecond)
	s.ttfts = make([]float64, length/between)
	errs, start, before := make([]error, len(s.ttfts)), time.Now(), t.cpu()
	var running sync.WaitGroup
	for i := range s.ttfts {
		wait := unix.NsecToTimespec(int64(max(0, time.Duration(i)*between-time.Since(start))))
		_ = unix.Nanosleep(&wait, nil) // Go's timers are too coarse
		running.Go(func() {
			begun, c := time.Now(), <-idle
			s.ttfts[i], errs[i] = c.call(text, begun)
			idle <- c
		})
	}
	running.Wait()
	s.cpu = t.cpu() - before
	return s, cmp.Or(errs...)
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
