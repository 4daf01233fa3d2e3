package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"ttftproxy/export"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/feed"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/sse"
	"ttftproxy/timing"
)

// fixture is a proxy without sockets, on a fake clock.
type fixture struct {
	*Routes
	memory   *store.Memory
	meter    *timing.Meter
	registry *prometheus.Registry
	now      time.Time
	running  []*record.Request // beside the meter's
	engine   Engine
	fetched  *feed.Metrics
	count    int
}

type meterWith struct {
	*timing.Meter
	f *fixture
}

func (m meterWith) Running(now time.Time) []*record.Request {
	return append(m.Meter.Running(now), m.f.running...)
}

func newFixture(keep int, changes ...func(*export.Options, *Proxy)) *fixture {
	f := &fixture{now: time.Unix(1_800_000_000, 0), engine: Engine{State: EngineUp}, registry: prometheus.NewRegistry()}
	o := export.Options{MaxModels: 3, MaxLabelValues: 100}
	p := Proxy{
		Now: func() time.Time { return f.now }, Log: zap.NewNop(), Budget: budget.New(budget.Default), IncludeSeries: true,
		Fetch: func(context.Context) *feed.Metrics { return f.fetched }, Engine: func() Engine { return f.engine },
		BaseURL: func(host string) string { return "http://" + host },
	}
	for _, change := range changes {
		change(&o, &p)
	}
	o.Budget, o.Labels, p.Memory = p.Budget, p.Labels, store.NewMemory(keep, p.Budget.HistoryBytes())
	sinks := []record.Sink{p.Memory}
	if p.File != nil {
		sinks = append(sinks, p.File)
	}
	p.Exporter = export.New(o, f.registry, sinks...)
	f.meter = timing.NewMeter(f.now, p.Exporter, timing.Options{})
	p.Meter = meterWith{f.meter, f}
	f.Routes, f.memory = Live(p), p.Memory
	return f
}

func (f *fixture) open() *timing.Stopwatch {
	w := f.meter.Start(f.now, "chat", true, record.Sender{})
	w.Responded(f.now, http.StatusOK, true)
	return w
}

// stream runs a stream of three tokens, 20 ms apart.
func (f *fixture) stream(name string, ttftMs int) string {
	w, reply := f.open(), sse.NoReply()
	reply.Model, reply.FinishReason = name, "length"
	for _, ms := range []int{ttftMs, 20, 20} {
		f.now = f.now.Add(time.Duration(ms) * time.Millisecond)
		w.Deliver([]sse.Output{{Kind: sse.Answer}}, &reply, timing.Delivery{Read: f.now, Sent: f.now})
	}
	defer f.meter.Expire(f.now)
	return w.Finish(timing.Ending{At: f.now, Outcome: record.OK}).ID
}

func (f *fixture) fetch(s *timing.Snapshot) {
	f.meter.BeginFetch(f.now)
	f.meter.EndFetch(f.now, s)
}

// serve ends a request with that TTFT, all of it in the API server, a tenth of a second after the last.
func (f *fixture) serve(ttft float64, outcome record.Outcome) {
	f.now, f.count = f.now.Add(100*time.Millisecond), f.count+1
	f.memory.Ended(&record.Request{
		ID: fmt.Sprintf("%032x", f.count), Time: f.now.Add(-time.Duration(ttft * 1e6)), Model: "m", Stream: true, Outcome: outcome,
		TTFT: &ttft, Duration: &ttft, Phases: &record.Phases{Frontend: &ttft},
	})
}

func ask[T any](t *testing.T, f *fixture, target string, status int) (reply T) {
	t.Helper()
	w := get(f.Admin(), target, "")
	if err := json.Unmarshal(w.Body.Bytes(), &reply); err != nil || w.Code != status {
		t.Fatalf("%s: %d %v: %s", target, w.Code, err, w.Body)
	}
	return reply
}

// listed is a list as its reader has it.
type listed struct {
	Total    int
	Requests []record.Request
}
