package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"ttftproxy/test/rig"
	"ttftproxy/test/tape"
)

// recorder sends requests to the lab, and notes all that passes.
type recorder struct {
	lab   *rig.Lab
	name  string
	start time.Time // of the tape. A request that is sent before it is left off

	mu       sync.Mutex
	events   []tape.Event
	requests int
	failure  error
}

func record(lab *rig.Lab, s scene, c *corpus, seed uint64) (*tape.Tape, error) {
	r := &recorder{lab: lab, name: s.name, start: time.Now().Add(s.warmUp).Truncate(time.Microsecond)}
	clients := &crowd{recorder: r, corpus: c, seed: seed<<8 + s.seed, end: r.start.Add(s.length)}
	done := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() { r.poll(done) })
	s.traffic(clients)
	clients.Wait()
	close(done)
	polling.Wait()
	err := r.addSteps(s.tokenMicros)
	slices.SortStableFunc(r.events, func(a, b tape.Event) int { return cmp.Compare(a.Ms, b.Ms) })
	return &tape.Tape{Name: s.name, Start: r.start, Flags: s.flags, Events: r.events}, cmp.Or(r.failure, err)
}

func (r *recorder) now() float64 { return float64(time.Since(r.start).Microseconds()) / 1e3 }

func (r *recorder) add(e tape.Event, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failure = cmp.Or(r.failure, err); e.N >= 0 {
		r.events = append(r.events, e)
	}
}

// number is negative for a request that is not on the tape.
func (r *recorder) number() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.now() < 0 {
		return -1
	}
	r.requests++
	return r.requests
}

// send makes a chat request, and returns its reply's body.
func (r *recorder) send(team string, fields object) (reply []byte) {
	const path = "/v1/chat/completions"
	body, _ := json.Marshal(fields) // it holds only text and numbers
	n := r.number()
	headers := map[string]string{"X-Team": team}
	if n > 0 {
		headers["X-Request-Id"] = r.name + "-" + strconv.Itoa(n)
	}
	request, _ := http.NewRequest(http.MethodPost, r.lab.URL+path, bytes.NewReader(body)) // the address is the lab's
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	for name, value := range headers {
		request.Header.Set(name, value)
	}
	r.add(tape.Event{Kind: "request", Ms: r.now(), N: n, Path: path, Headers: headers, Body: string(body)}, nil)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		r.add(tape.Event{Kind: "cancel", Ms: r.now(), N: n}, err)
		return nil
	}
	defer response.Body.Close()
	r.add(tape.Event{Kind: "head", Ms: r.now(), N: n, Status: response.StatusCode, Type: response.Header.Get("Content-Type")}, nil)
	for buffer := make([]byte, 64<<10); err == nil; {
		var size int
		if size, err = response.Body.Read(buffer); size > 0 {
			reply = append(reply, buffer[:size]...)
			r.add(tape.Event{Kind: "data", Ms: r.now(), N: n, Text: string(buffer[:size])}, nil)
		}
	}
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, reply)
	} else if errors.Is(err, io.EOF) {
		err = nil
	}
	r.add(tape.Event{Kind: "end", Ms: r.now(), N: n}, err)
	return reply
}

// unread matches the lines of vLLM's metrics that the proxy has no use for.
var unread = regexp.MustCompile(`(?m)^(# HELP|(# TYPE )?(python_|http_|\S+_created)|.*le="\d).*\n`)

// poll notes the metrics as often as the proxy does by default, and once more when all is done.
func (r *recorder) poll(done <-chan struct{}) {
	time.Sleep(time.Until(r.start))
	for last := false; ; {
		e := tape.Event{Kind: "metrics", Ms: r.now()}
		response, err := http.Get(r.lab.URL + "/metrics")
		if err == nil {
			var text []byte
			text, err = io.ReadAll(response.Body)
			response.Body.Close()
			e.Text = string(unread.ReplaceAll(text, nil))
		}
		if r.add(e, err); last {
			return
		}
		select {
		case <-time.After(2 * time.Second):
		case <-done:
			last = true
			time.Sleep(time.Second)
		}
	}
}

// addSteps adds the truth. A request that is not on the tape has the number 0.
func (r *recorder) addSteps(tokenMicros float64) error {
	steps, err := r.lab.Steps()
	ms := func(unix float64) float64 { return math.Round(unix*1e6-float64(r.start.UnixMicro())) / 1e3 }
	number := func(id string) (n int) {
		_, _ = fmt.Sscanf(id, "chatcmpl-"+r.name+"-%d", &n)
		return n
	}
	for _, s := range steps {
		e := tape.Event{Kind: "step", Ms: ms(s.End), Step: tape.Step{StartMs: ms(s.Start), Admitted: map[int]int{}}}
		for _, id := range slices.Sorted(maps.Keys(s.Prefill)) {
			e.Prefill = append(e.Prefill, tape.Prefill{N: number(id), Tokens: s.Prefill[id], Ms: float64(s.Prefill[id]) * tokenMicros / 1e3})
		}
		for id, cached := range s.Admitted {
			e.Admitted[number(id)] = cached
		}
		for _, id := range s.Decode {
			e.Decode = append(e.Decode, number(id))
		}
		for _, id := range s.FirstToken {
			e.FirstToken = append(e.FirstToken, number(id))
		}
		if e.Ms > 0 {
			r.add(e, nil)
		}
	}
	return err
}
