package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// lookup returns the record with a timing id, running or ended, or nil.
func (p *Routes) lookup(timingID string) *record.Request {
	// A request is in memory before it leaves the meter, so in this order it is never missed.
	running := p.proxy.Meter.Lookup(timingID)
	return cmp.Or(p.memory.Get(timingID), running)
}

func noRecord(sought string) error {
	return notFound{fmt.Errorf("no request has %s; only the last admin.keep_requests, and slow ones before them, are kept", sought)}
}

// serveOwnRecord takes only a timing id, which is a secret of its client's.
func (p *Routes) serveOwnRecord(w http.ResponseWriter, r *http.Request) {
	if found := p.lookup(path.Base(r.URL.Path)); found != nil {
		p.reply(w, found.ForItsClient())
	} else {
		p.send(w, nil, noRecord("this timing id"))
	}
}

// serveAnyRecord takes any of a request's ids. Those can be guessed, so it is for the admin listener alone.
func (p *Routes) serveAnyRecord(w http.ResponseWriter, r *http.Request) {
	if found := p.lookup(r.PathValue("id")); found != nil {
		p.reply(w, found)
	} else if matches, err := analysis.Find(p.lines().Records(), r.PathValue("id")); len(matches) > 0 {
		p.reply(w, matches[0])
	} else {
		p.send(w, nil, cmp.Or(err, noRecord("this timing, request, trace or response id")))
	}
}

// HeldSinceHeader has the time from which /api/records lacks no request, if it lacks any.
const HeldSinceHeader = "X-Records-Since"

// serveRecords serves what is in memory, in the format of the record file. The slow requests from before the latest
// ones would skew any figure, so they come only with the parameter "slow".
func (p *Routes) serveRecords(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/jsonl")
	// It keeps records in memory that history may have let go, so few are sent at once.
	defer p.outbox.Hold(w, r, p.proxy.Budget.ReplyBytes()/4)()
	held, encoder := p.lines(), json.NewEncoder(w)
	if !held.Lost.IsZero() {
		w.Header().Set(HeldSinceHeader, held.Lost.UTC().Format(time.RFC3339Nano))
	}
	if !r.URL.Query().Has("slow") {
		held.Slow, held.Intervals = nil, slices.DeleteFunc(held.Intervals, func(r *record.Engine) bool { return r.Time.Before(held.Lost) })
	}
	encodeAll(encoder, append(held.Intervals, p.proxy.Exporter.Unfinished()...))
	encodeAll(encoder, held.Ledger)
	encodeAll(encoder, held.Records())
}

func encodeAll[T any](encoder *json.Encoder, lines []T) {
	for _, line := range lines {
		if budget.Pause(); encoder.Encode(line) != nil { // the client has gone
			return
		}
	}
}
