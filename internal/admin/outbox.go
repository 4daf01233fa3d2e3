package admin

import (
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"ttftproxy/internal/budget"
)

const (
	// patience is how long a reply may take before it counts as not being read.
	patience = 2 * time.Second
	// smallReply is part of what any connection takes, and is not counted.
	smallReply = 4 << 10
)

// outbox bounds the bytes of the replies that are being sent. When it is full it cuts off the watchers that have
// taken too long, so one that does not read never keeps another from its answer. At twice that it cuts the oldest.
type outbox struct {
	budget *budget.Budget
	now    func() time.Time

	mu      sync.Mutex
	parcels []*parcel // oldest first
	bytes   int
}

// parcel is one body, and those to whom it is being sent.
type parcel struct {
	identity any
	since    time.Time
	bytes    int
	readers  map[*http.ResponseController]bool
}

// newOutbox returns an empty Outbox.
func newOutbox(b *budget.Budget, now func() time.Time) *outbox { return &outbox{budget: b, now: now} }

// Send answers with the parts of a body, which are not changed, and may be sent to others too.
func (o *outbox) Send(w http.ResponseWriter, parts ...[]byte) {
	length := 0
	for _, part := range parts {
		if length += len(part); len(part) > smallReply {
			defer o.Hold(w, &part[0], cap(part))()
		}
	}
	w.Header().Set("Content-Length", strconv.Itoa(length))
	for _, part := range parts {
		_, _ = budget.PacedWriter{Writer: w}.Write(part) // nothing can be told to a watcher that has gone
	}
}

// Hold counts some bytes as held for a watcher, until done is called. Those of one identity count once.
func (o *outbox) Hold(w http.ResponseWriter, identity any, bytes int) (done func()) {
	reader := http.NewResponseController(w)
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.IndexFunc(o.parcels, func(p *parcel) bool { return p.identity == identity })
	if i < 0 {
		for len(o.parcels) > 0 && o.bytes+bytes > o.roomBeside(o.parcels[0]) {
			o.cutOldest()
		}
		i, o.bytes = len(o.parcels), o.bytes+bytes
		o.parcels = append(o.parcels, &parcel{identity, o.now(), bytes, map[*http.ResponseController]bool{}})
	}
	p := o.parcels[i]
	p.readers[reader] = true
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(p.readers, reader)
		if i := slices.Index(o.parcels, p); i >= 0 && len(p.readers) == 0 {
			o.remove(i)
		}
	}
}

// roomBeside is how many bytes may be held before a parcel has to go.
func (o *outbox) roomBeside(p *parcel) int {
	if o.now().Sub(p.since) < patience {
		return 2 * o.budget.ReplyBytes()
	}
	return o.budget.ReplyBytes()
}

func (o *outbox) cutOldest() {
	for reader := range o.parcels[0].readers {
		_ = reader.SetWriteDeadline(time.Unix(1, 0)) // its connection may have closed already
		o.budget.Refuse(budget.Reply)
	}
	o.remove(0)
}

func (o *outbox) remove(i int) {
	o.bytes -= o.parcels[i].bytes
	o.parcels = slices.Delete(o.parcels, i, i+1)
}
