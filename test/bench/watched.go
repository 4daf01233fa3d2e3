//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"
)

var inferencePaths = []string{"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"}

// fill sends short requests one after another, for some models and teams and each of four endpoints.
func fill(t *target, requests, models, teams int) error {
	c, err := net.Dial("tcp", t.address)
	if err != nil {
		return err
	}
	defer c.Close()
	client := &shortClient{c, bufio.NewReader(c)}
	for i := range requests {
		text := strings.NewReplacer(inferencePaths[0], inferencePaths[i/models%len(inferencePaths)], "X-Team: chat", fmt.Sprint("X-Team: t", i%teams)).
			Replace(request(fmt.Sprint("named\r\nX-Model: model-", i%models)))
		if _, err := client.call(text, time.Now()); err != nil {
			return err
		}
	}
	return nil
}

// watcher is one who asks for some routes in turn, again and again.
type watcher struct {
	every  time.Duration
	routes []string
}

// watchers are a scrape each second, a scheduler, and what an open page asks for.
var watchers = []watcher{
	{time.Second, []string{"/metrics"}},
	{100 * time.Millisecond, []string{"/api/summary"}},
	{2 * time.Second, []string{"/api/now", "/api/overview", "/api/list?sort=time&limit=25", "/api/timeline?window=90s"}},
}

// watch runs until ctx ends. It reads the replies as they were sent, so that the load's core is not busy unzipping them.
func (w watcher) watch(ctx context.Context, address string) error {
	client := &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: 10 * time.Second}
	defer client.CloseIdleConnections()
	ticker := time.NewTicker(w.every)
	defer ticker.Stop()
	for {
		for _, route := range w.routes {
			r, _ := http.NewRequest(http.MethodGet, "http://"+address+route, nil)
			r.Header.Set("Accept-Encoding", "gzip")
			resp, err := client.Do(r)
			if err != nil {
				return err
			}
			_, err = io.Copy(io.Discard, resp.Body)
			if resp.Body.Close(); err != nil || resp.StatusCode != http.StatusOK {
				return fmt.Errorf("%s: %w", route, errors.Join(err, errors.New(resp.Status)))
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// watched runs something while the watchers watch.
func watched(t *target, run func() error) error {
	ctx, stop := context.WithCancel(context.Background())
	errs := make([]error, len(watchers))
	var watching sync.WaitGroup
	for i, w := range watchers {
		watching.Go(func() { errs[i] = w.watch(ctx, t.admin) })
	}
	err := run()
	stop()
	watching.Wait()
	return errors.Join(append(errs, err)...)
}

// measureWatched compares the delay of 500 streams with and without watchers, on a proxy that holds 10,000 requests of 32 models and 4 endpoints.
func (l *lab) measureWatched(t *target, window time.Duration, out results) error {
	const rate = 40
	if err := fill(t, 10_000, 32, 1); err != nil {
		return err
	}
	s, err := l.openStreams(t.address, 500)
	defer s.close()
	if err != nil {
		return err
	}
	var p99 [3]float64 // while warming up, alone, and watched
	pace := func(i int, length time.Duration) error {
		delays, err := s.pace(rate, false, length)
		if err == nil {
			p99[i] = summarize(delays).P99
		}
		return err
	}
	err = errors.Join(pace(0, time.Second), pace(1, window/2), watched(t, func() error { return pace(2, window) }))
	out.add(addedByWatchers, t.name, p99[2]-p99[1])
	return err
}
