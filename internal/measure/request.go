// Package measure follows one request from the bytes that pass to its record: whether the reply is a
// stream, what it shows, and how it ended. The relay and the tape player both go through it. It is
// pure, and imports sse, timing and label.
package measure

import (
	"bytes"
	"strings"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/sse"
	"ttftproxy/timing"
)

// Request measures one request. Sending and Received may be called beside the other methods, which are not safe
// for concurrent use.
type Request struct {
	Watch *timing.Stopwatch
	// Budget, if set, bounds what reading the reply takes.
	Budget *budget.Budget

	reading  bool
	stream   bool
	sniffing bool // the body's first bytes are still to say whether it is a stream
	reader   sse.Reader
	head     Head
	claim    budget.Claim
	maxEvent int
	asked    streamFlag
	bytes    int64 // of the request's body
}

// Head is what a reply's headers say.
type Head struct {
	At           time.Time
	Status       int
	events, json bool
	compressed   bool
}

// NewHead reads the values of Content-Type and Content-Encoding.
func NewHead(at time.Time, status int, contentType, coding []byte) Head {
	kind := strings.ToLower(string(contentType))
	return Head{
		At: at, Status: status, events: strings.Contains(kind, "text/event-stream"), json: strings.Contains(kind, "json"),
		compressed: len(coding) > 0 && !strings.EqualFold(string(coding), "identity"),
	}
}

// Begin starts measuring with a running stopwatch. At most maxEvent bytes of one event are read.
func (r *Request) Begin(watch *timing.Stopwatch, maxEvent int) {
	r.Watch, r.maxEvent = watch, maxEvent
}

// Sending looks at the next piece of the request's body. It keeps none of it.
func (r *Request) Sending(data []byte) {
	r.bytes += int64(len(data))
	r.asked.scan(data)
}

// Received notes that the request's last byte was read.
func (r *Request) Received(at time.Time) {
	r.Watch.Carried(timing.Body{Bytes: r.bytes, Stream: r.asked.isSet()})
	r.Watch.Received(at)
}

// Responded takes the reply's headers. Prefill/decode proxies send streams as application/json, so
// until the body begins, a reply is also taken for a stream if the request asked for one.
func (r *Request) Responded(h Head) {
	success := h.Status >= 200 && h.Status < 300
	r.head = h
	r.stream = success && (h.events || (r.asked.isSet() && !h.compressed))
	r.Watch.Responded(h.At, h.Status, r.stream)
	switch {
	case r.Watch.ID() == "" || !success || (!r.stream && !h.json):
	case h.compressed:
		r.Watch.Unmeasured("compressed")
	default:
		r.reader, r.reading, r.sniffing = *sse.NewReader(r.maxEvent), true, true
	}
}

// Stream reports whether the reply is a stream, as far as is known.
func (r *Request) Stream() bool { return r.stream }

// Reading reports whether the reply's body is being read.
func (r *Request) Reading() bool { return r.reading }

// GiveUp leaves the rest of the reply unread.
func (r *Request) GiveUp(reason string) {
	r.reading = false
	r.Watch.Unmeasured(reason)
}

// Scan reads the next piece of the reply's body, and appends to dst what it shows of a stream.
func (r *Request) Scan(dst []sse.Output, data []byte) []sse.Output {
	if r.reading && r.sniffing {
		data = bytes.TrimLeft(data, " \t\r\n")
		if len(data) == 0 {
			return dst
		}
		r.settleKind(data[0] != '{' && data[0] != '[' && (r.head.events || opensEvent(data)))
	}
	switch {
	case !r.reading:
	case r.stream:
		dst = r.reader.Feed(dst, data)
	default:
		r.reader.FeedBody(data)
	}
	if r.reading && !r.claim.Resize(r.Budget, r.reader.Held()+(r.reader.Choices()-1)*timing.ChoiceBytes, budget.Measuring) {
		r.GiveUp("memory")
		r.reader = sse.Reader{}
		r.claim.Set(r.Budget, 0)
	}
	return dst
}

// opensEvent reports whether data begins with a line of an event stream, or with the start of one.
func opensEvent(data []byte) bool {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	for _, field := range [...]string{"data:", "event:", "id:", "retry:", ":"} {
		n := min(len(data), len(field))
		if string(data[:n]) == field[:n] {
			return true
		}
	}
	return false
}

func (r *Request) settleKind(stream bool) {
	r.sniffing = false
	r.reading = stream || r.head.json || r.head.events
	if stream != r.stream {
		r.stream = stream
		r.Watch.Responded(r.head.At, r.head.Status, stream)
	}
}

// Deliver notes when what Scan returned passed.
func (r *Request) Deliver(outputs []sse.Output, d timing.Delivery) {
	if r.reading && len(outputs) > 0 {
		r.Watch.Deliver(outputs, &r.reader.Reply, d)
	}
}

// SawClosingEvent reports whether the stream has said that it is over.
func (r *Request) SawClosingEvent() bool {
	return r.reading && (r.reader.Reply.Done || r.reader.Reply.Failed)
}

// EndBody reads a reply that is whole and no stream.
func (r *Request) EndBody() {
	if r.reading && r.sniffing {
		r.settleKind(r.head.events)
	}
	if r.reading && !r.stream {
		r.reader.EndBody()
	}
}

// Outcome judges a reply that reached its client, after EndBody.
func (r *Request) Outcome() timing.Outcome {
	reply := &r.reader.Reply
	switch {
	case r.head.Status >= 400:
		return timing.HTTPError
	case !r.reading:
		return timing.OK
	case reply.Failed:
		return timing.StreamError
	case r.stream && !reply.Done && reply.Unread == "":
		return timing.Truncated
	default:
		return timing.OK
	}
}

// Finish ends the request and returns its record.
func (r *Request) Finish(e timing.Ending) *timing.Record {
	if r.reading {
		e.Reply = &r.reader.Reply
	}
	r.claim.Set(r.Budget, 0)
	return r.Watch.Finish(e)
}
