package proxy

import (
	"net/http"
	"time"

	"ttftproxy/sse"
	"ttftproxy/timing"
)

// measure is all that reads a reply and times it. A panic in it ends the measuring of that request
// and nothing else.
type measure struct {
	owner  *Server
	watch  *timing.Stopwatch
	events *sse.Reader // nil if the reply is not read
	stream bool
	reader sse.Reader // what events points to; beside the rest, since an event's cost is mostly cache misses
}

func (s *Server) measure(start time.Time, r request) measure {
	return measure{owner: s, watch: s.meter.Start(start, r.endpoint, r.inference)}
}

func (m *measure) giveUp() {
	m.events = nil
	m.watch.Unmeasured("panic")
}

// format is what a reply's headers say of its body.
type format struct{ events, json, compressed bool }

func (m *measure) responded(at time.Time, status int, f format) {
	defer m.owner.survive(m.giveUp)
	success := status >= http.StatusOK && status < http.StatusMultipleChoices
	m.stream = f.events && success
	m.watch.Responded(at, status, m.stream)
	switch {
	case m.watch.ID() == "" || !success || (!f.events && !f.json):
	case f.compressed:
		m.watch.Unmeasured("compressed")
	default:
		m.reader, m.events = *sse.NewReader(m.owner.opts.MaxEventBytes), &m.reader
	}
}

// scan reads pieces of the body, and appends to dst what they show of a stream.
func (m *measure) scan(dst []sse.Output, payloads [][]byte) []sse.Output {
	if m.events == nil {
		return dst
	}
	defer m.owner.survive(m.giveUp)
	for _, data := range payloads {
		if m.stream {
			dst = m.events.Feed(dst, data)
		} else {
			m.events.FeedBody(data)
		}
	}
	return dst
}

// observe measures a piece that has been delivered.
func (m *measure) observe(b *buffer, d timing.Delivery) {
	defer m.owner.survive(m.giveUp)
	if b.outputs = m.scan(b.outputs[:0], b.payloads); len(b.outputs) > 0 {
		m.watch.Deliver(b.outputs, &m.events.Reply, d)
	}
}

func (m *measure) sawClosingEvent() bool {
	return m.events != nil && (m.events.Reply.Done || m.events.Reply.Failed)
}

func (m *measure) finish(e timing.Ending) *timing.Record {
	e.At = time.Now()
	if m.events != nil && !m.stream && e.Outcome == timing.OK {
		m.readBody()
	}
	defer m.owner.survive(nil)
	if m.events != nil {
		e.Reply = &m.events.Reply
	}
	return m.watch.Finish(e)
}

func (m *measure) readBody() {
	defer m.owner.survive(m.giveUp)
	m.events.EndBody()
}
