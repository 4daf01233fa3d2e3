package proxy

import (
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/sse"
	"ttftproxy/timing"
)

// guarded is a request's measuring. A panic in it ends the measuring of that request and nothing else.
type guarded struct {
	timing.Exchange
	owner *Server
}

func (g *guarded) begin(s *Server, start time.Time, r request) {
	g.owner, g.Budget = s, s.opts.Budget
	g.Begin(s.meter.Start(start, r.endpoint, r.inference, r.sender), s.opts.MaxEventBytes)
}

func (g *guarded) giveUp() { g.GiveUp("panic") }

func (g *guarded) readPrompt(payloads ...[]byte) {
	defer g.owner.survive(g.DropPrompt)
	for _, data := range payloads {
		g.ReadPrompt(data)
	}
}

// endPrompt is called at the body's end. whole says that readPrompt had all of it.
func (g *guarded) endPrompt(whole bool) {
	defer g.owner.survive(g.DropPrompt)
	if !whole {
		g.DropPrompt()
	}
	g.EndPrompt()
}

func (g *guarded) responded(h timing.Head) {
	defer g.owner.survive(g.giveUp)
	g.Responded(h)
}

// scan reads pieces of the body, and appends to dst what they show of a stream.
func (g *guarded) scan(dst []sse.Output, payloads [][]byte) []sse.Output {
	defer g.owner.survive(g.giveUp)
	for _, data := range payloads {
		dst = g.Scan(dst, data)
	}
	return dst
}

// observe measures a piece that has been delivered.
func (g *guarded) observe(b *buffer, d timing.Delivery) {
	defer g.owner.survive(g.giveUp)
	b.outputs = g.scan(b.outputs[:0], b.payloads)
	g.Deliver(b.outputs, d)
}

// judge returns the outcome of a reply that reached its client.
func (g *guarded) judge() record.Outcome {
	g.endBody()
	return g.Outcome()
}

func (g *guarded) endBody() {
	defer g.owner.survive(g.giveUp)
	g.EndBody()
}

func (g *guarded) finish(e timing.Ending) *record.Request {
	defer g.owner.survive(nil)
	return g.Finish(e)
}
