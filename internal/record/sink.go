package record

import "time"

// Sink receives measurements. Its methods may be called on the request path, with no lock held, and must not block.
type Sink interface {
	// Stream is called at a stream's first chunk. It may return nil.
	Stream(id, model, endpoint string, labels map[string]string) Observer
	// Step is called with the length of each engine step that the step clock vouches for.
	Step(time.Duration)
	// Ended is called when a request is over. Only inference requests have an ID.
	Ended(*Request)
	// Revised is called when more has become known of a request that is over.
	Revised(*Request)
	// Settled is called once for each inference request, when its record waits for nothing more.
	Settled(*Request)
	// Engine is called after each fetch of the engine's metrics.
	Engine(*Engine)
	// Ledger is called with each run of steps.
	Ledger(*Ledger)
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

// Sinks gives every event to each of several sinks, in order. Only the first that returns an Observer gets to observe.
type Sinks []Sink

//revive:disable:exported Sink says what these are for.

func (Discard) Stream(_, _, _ string, _ map[string]string) Observer { return nil }
func (Discard) Step(time.Duration)                                  {}
func (Discard) Ended(*Request)                                      {}
func (Discard) Revised(*Request)                                    {}
func (Discard) Settled(*Request)                                    {}
func (Discard) Engine(*Engine)                                      {}
func (Discard) Ledger(*Ledger)                                      {}

func (sinks Sinks) Stream(id, model, endpoint string, labels map[string]string) Observer {
	for _, s := range sinks {
		if o := s.Stream(id, model, endpoint, labels); o != nil {
			return o
		}
	}
	return nil
}

func (sinks Sinks) Step(d time.Duration) { each(sinks, Sink.Step, d) }
func (sinks Sinks) Ended(r *Request)     { each(sinks, Sink.Ended, r) }
func (sinks Sinks) Revised(r *Request)   { each(sinks, Sink.Revised, r) }
func (sinks Sinks) Settled(r *Request)   { each(sinks, Sink.Settled, r) }
func (sinks Sinks) Engine(r *Engine)     { each(sinks, Sink.Engine, r) }
func (sinks Sinks) Ledger(r *Ledger)     { each(sinks, Sink.Ledger, r) }

func each[Event any](sinks Sinks, method func(Sink, Event), event Event) {
	for _, s := range sinks {
		method(s, event)
	}
}
