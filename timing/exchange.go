package timing

import (
	"bytes"
	"strings"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
	"ttftproxy/sse"
)

// Exchange measures one request. The methods for the request's body may be called beside the others but Finish. It is not
// otherwise safe for concurrent use.
type Exchange struct {
	Watch *Stopwatch
	// Budget, if set, bounds what reading the reply takes.
	Budget *budget.Budget

	reading  bool
	stream   bool
	sniffing bool      // the body's first bytes are still to say whether it is a stream
	skimming bool      // it is read only to see how it ends
	unread   bool      // some of it has passed without being looked at
	midLine  bool      // the body so far ends within a line
	inflater *inflater // nil unless it is compressed
	reader   sse.Reader
	head     Head
	claim    budget.Claim
	maxEvent int
	asked    streamFlag
	bytes    int64          // of the request's body
	prompt   *prompt.Reader // nil before the body, after it, and if prompts are not read
	dropped  bool           // the prompt is not to be read on
}

// Head is what a reply's headers say.
type Head struct {
	At           time.Time
	Status       int
	events, json bool
	coding       string // "" if it is not compressed
}

// NewHead reads the values of Content-Type and Content-Encoding.
func NewHead(at time.Time, status int, contentType, coding []byte) Head {
	kind := strings.ToLower(string(contentType))
	return Head{
		At: at, Status: status, events: strings.Contains(kind, "text/event-stream"), json: strings.Contains(kind, "json"),
		coding: strings.TrimPrefix(strings.ToLower(string(coding)), "identity"),
	}
}

// Begin starts measuring with a running stopwatch. At most maxEvent bytes of one event are read.
func (r *Exchange) Begin(watch *Stopwatch, maxEvent int) {
	r.Watch, r.maxEvent = watch, maxEvent
}

// Sending looks at the next piece of the request's body. It keeps none of it.
func (r *Exchange) Sending(data []byte) {
	r.bytes += int64(len(data))
	r.asked.scan(data)
}

// Received notes that the request's last byte was read.
func (r *Exchange) Received(at time.Time) {
	r.Watch.Received(at, Body{Bytes: r.bytes, Stream: r.asked.found.Load()})
}

// Responded takes the reply's headers. Prefill/decode proxies send streams as application/json, so
// until the body begins, a reply is also taken for a stream if the request asked for one.
func (r *Exchange) Responded(h Head) {
	success := h.Status >= 200 && h.Status < 300
	r.head = h
	r.stream = success && (h.events || r.asked.found.Load())
	r.Watch.Responded(h.At, h.Status, r.stream)
	if r.Watch.ID() == "" || !success || (!r.stream && !h.json) {
		return
	}
	r.reader, r.reading, r.sniffing = *sse.NewReader(r.maxEvent), true, true
	switch open := decompressors[h.coding]; {
	case h.coding == "":
	case open == nil:
		r.GiveUp("compressed")
	case !r.claim.Resize(r.Budget, inflaterBytes, budget.Measuring):
		r.GiveUp("memory")
	default:
		r.inflater = newInflater(open)
	}
}

// Stream reports whether the reply is a stream, as far as is known.
func (r *Exchange) Stream() bool { return r.stream }

// Reading reports whether the reply's body is being measured.
func (r *Exchange) Reading() bool { return r.reading && !r.skimming }

// MidLine reports whether the body so far ends within a line.
func (r *Exchange) MidLine() bool { return r.midLine }

// GiveUp leaves the rest of the reply unread.
func (r *Exchange) GiveUp(reason string) {
	r.reading, r.unread = false, true
	r.Watch.Unmeasured(reason)
}

// Scan reads the next piece of the reply's body, and appends to dst what it shows of a stream.
func (r *Exchange) Scan(dst []sse.Output, data []byte) []sse.Output {
	if r.inflater == nil {
		return r.scanText(dst, data)
	}
	if r.reading && !r.inflater.feed(data, func(text []byte) { dst = r.scanText(dst, text) }) {
		r.GiveUp("compressed")
	}
	return dst
}

func (r *Exchange) scanText(dst []sse.Output, data []byte) []sse.Output {
	if len(data) > 0 {
		r.midLine = data[len(data)-1] != '\n' && data[len(data)-1] != '\r'
	}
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
	if r.Reading() && !r.claim.Resize(r.Budget, r.held()+(r.reader.Choices()-1)*choiceBytes, budget.Measuring) {
		r.skimming = true
		r.reader.Skim()
		r.Watch.Unmeasured("memory")
		r.claim.Set(r.Budget, r.held())
	}
	return dst
}

func (r *Exchange) held() int {
	if r.inflater != nil {
		return r.reader.Held() + inflaterBytes
	}
	return r.reader.Held()
}

// opensEvent reports whether data begins with a line of an event stream, or with the start of one.
func opensEvent(data []byte) bool {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	for _, field := range [...]string{"data:", "event:", "error:", "id:", "retry:", ":"} {
		n := min(len(data), len(field))
		if string(data[:n]) == field[:n] {
			return true
		}
	}
	return false
}

func (r *Exchange) settleKind(stream bool) {
	r.sniffing = false
	r.reading = stream || r.head.json || r.head.events
	if stream != r.stream {
		r.stream = stream
		r.Watch.Responded(r.head.At, r.head.Status, stream)
	}
}

// Deliver notes when what Scan returned passed.
func (r *Exchange) Deliver(outputs []sse.Output, d Delivery) {
	if r.Reading() && len(outputs) > 0 {
		r.Watch.Deliver(outputs, &r.reader.Reply, d)
	}
}

// SawClosingEvent reports whether the stream has said that it is over.
func (r *Exchange) SawClosingEvent() bool {
	return r.reading && (r.reader.Reply.Done || r.reader.Reply.Failed)
}

// EndBody reads a reply that is whole and no stream.
func (r *Exchange) EndBody() {
	if r.reading && r.sniffing {
		r.settleKind(r.head.events)
	}
	if r.reading && !r.stream {
		r.reader.EndBody()
	}
}

// Outcome judges a reply that reached its client, after EndBody.
func (r *Exchange) Outcome() record.Outcome {
	reply := &r.reader.Reply
	switch {
	case r.head.Status >= 400:
		return record.HTTPError
	case reply.Failed:
		return record.StreamError
	case reply.Done:
		return record.OK
	case r.stream && r.unread:
		return record.Unread
	case r.stream && r.reading:
		return record.Truncated
	default:
		return record.OK
	}
}

// Finish ends the request and returns its record.
func (r *Exchange) Finish(e Ending) *record.Request {
	if r.reading {
		e.Reply = &r.reader.Reply
	}
	if r.inflater != nil {
		r.inflater.stop()
	}
	r.DropPrompt()
	r.claim.Set(r.Budget, 0)
	return r.Watch.Finish(e)
}
