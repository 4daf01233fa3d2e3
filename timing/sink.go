package timing

import "time"

// Sink receives measurements. Its methods are called on the request path, with no lock held, and
// must not block.
type Sink interface {
	// Stream is called at a stream's first chunk. It may return nil.
	Stream(id, model, endpoint string) Observer
	// Step is called with the length of each engine step that the step clock vouches for.
	Step(time.Duration)
	// Ended is called when a request is over. Only inference requests have an ID.
	Ended(*Record)
	// Revised is called when more has become known of a request that is over.
	Revised(*Record)
	// Settled is called once for each inference request, when its record waits for nothing more.
	Settled(*Record)
	// Engine is called after each fetch of vLLM's /metrics.
	Engine(*EngineRecord)
}

// LabelSink is a Sink that tells streams apart by their labels. LabelledStream is called in place of Stream.
type LabelSink interface {
	Sink
	LabelledStream(id, model, endpoint string, labels map[string]string) Observer
}

// LedgerSink is a Sink that also takes the ledger, a run of steps at a time.
type LedgerSink interface {
	Sink
	Ledger(*LedgerRecord)
}

func observerOf(s Sink, id, model, endpoint string, labels map[string]string) Observer {
	if labelled, ok := s.(LabelSink); ok {
		return labelled.LabelledStream(id, model, endpoint, labels)
	}
	return s.Stream(id, model, endpoint)
}

// Observer receives one stream's latencies as they happen.
type Observer interface {
	FirstChunk(time.Duration)
	FirstToken(time.Duration)
	Gap(time.Duration)
	Delay(time.Duration)
}

// Discard is a Sink that does nothing. Embed it in one that wants only some events.
type Discard struct{}

// Stream implements Sink.
func (Discard) Stream(_, _, _ string) Observer { return nil }

// Step implements Sink.
func (Discard) Step(time.Duration) {}

// Ended implements Sink.
func (Discard) Ended(*Record) {}

// Revised implements Sink.
func (Discard) Revised(*Record) {}

// Settled implements Sink.
func (Discard) Settled(*Record) {}

// Engine implements Sink.
func (Discard) Engine(*EngineRecord) {}

// Sinks gives every event to each of several sinks, in order.
type Sinks []Sink

// Stream implements Sink.
func (sinks Sinks) Stream(id, model, endpoint string) Observer {
	return sinks.LabelledStream(id, model, endpoint, nil)
}

// LabelledStream implements LabelSink.
func (sinks Sinks) LabelledStream(id, model, endpoint string, labels map[string]string) Observer {
	var all observers
	for _, s := range sinks {
		if o := observerOf(s, id, model, endpoint, labels); o != nil {
			all = append(all, o)
		}
	}
	if len(all) == 1 {
		return all[0]
	}
	return all
}

// Step implements Sink.
func (sinks Sinks) Step(d time.Duration) { each(sinks, Sink.Step, d) }

// Ended implements Sink.
func (sinks Sinks) Ended(r *Record) { each(sinks, Sink.Ended, r) }

// Revised implements Sink.
func (sinks Sinks) Revised(r *Record) { each(sinks, Sink.Revised, r) }

// Settled implements Sink.
func (sinks Sinks) Settled(r *Record) { each(sinks, Sink.Settled, r) }

// Engine implements Sink.
func (sinks Sinks) Engine(r *EngineRecord) { each(sinks, Sink.Engine, r) }

// Ledger implements LedgerSink.
func (sinks Sinks) Ledger(r *LedgerRecord) {
	for _, s := range sinks {
		if s, ok := s.(LedgerSink); ok {
			s.Ledger(r)
		}
	}
}

type observers []Observer

func (all observers) FirstChunk(d time.Duration) { each(all, Observer.FirstChunk, d) }
func (all observers) FirstToken(d time.Duration) { each(all, Observer.FirstToken, d) }
func (all observers) Gap(d time.Duration)        { each(all, Observer.Gap, d) }
func (all observers) Delay(d time.Duration)      { each(all, Observer.Delay, d) }

func each[Receiver, Event any](receivers []Receiver, method func(Receiver, Event), event Event) {
	for _, r := range receivers {
		method(r, event)
	}
}

// observation is a call to an Observer that waits for the stopwatch's lock to be released.
type observation struct {
	method func(Observer, time.Duration)
	value  time.Duration
}
