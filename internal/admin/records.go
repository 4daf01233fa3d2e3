package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// lookup returns the record with a timing id, running or ended, or nil.
func (p *Routes) lookup(timingID string) *record.Request {
	// A request is in memory before it leaves the meter, so in this order it is never missed.
	running := p.proxy.Meter.Lookup(timingID)
	return cmp.Or(p.proxy.Memory.Get(timingID), running)
}

func noRecord(sought string) error {
	return notFound(fmt.Errorf("no request has %s; only the last admin.keep_requests, and slow ones before them, are kept", sought))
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
	} else if matches, err := analysis.Find(p.proxy.lines().Records(), r.PathValue("id")); len(matches) > 0 {
		p.reply(w, matches[0])
	} else {
		p.send(w, nil, cmp.Or(err, noRecord("this timing, request, trace or response id")))
	}
}

// The headers of /api/records. HeldSinceHeader has the time from which it lacks no request, if it lacks any.
// CursorHeader has what to send as the parameter "after", to get only what is new or revised since.
const (
	HeldSinceHeader = "X-Records-Since"
	CursorHeader    = "X-Records-Cursor"
)

// RunOf returns the part of a cursor that is the same for as long as its proxy runs, and differs for any other.
func RunOf(cursor string) string {
	run, _, _ := strings.Cut(cursor, ".")
	return run
}

// serveRecords serves what is in memory, in the format of the record file. The slow requests from before the latest
// ones would skew any figure, so they come only with the parameter "slow".
func (p *Routes) serveRecords(w http.ResponseWriter, r *http.Request) {
	parameters := r.URL.Query()
	after, err := p.changeAt(parameters.Get("after"))
	if err != nil {
		p.send(w, nil, err)
		return
	}
	w.Header().Set("Content-Type", "application/jsonl")
	// It keeps records in memory that history may have let go, so few are sent at once.
	defer p.outbox.Hold(w, r, p.proxy.Budget.ReplyBytes()/4)()
	held, change := p.proxy.Memory.Changes(after, p.proxy.running())
	if parameters.Has("slow") {
		held = p.proxy.lines()
	} else {
		held.Intervals = slices.DeleteFunc(held.Intervals, func(r *record.Engine) bool { return r.Time.Before(held.Lost) })
	}
	if !parameters.Has("after") { // a follower gets that line once, when it is complete
		held.Intervals = append(held.Intervals, p.proxy.Exporter.Unfinished()...)
	}
	w.Header().Set(CursorHeader, fmt.Sprint(p.run, ".", change))
	if !held.Lost.IsZero() {
		w.Header().Set(HeldSinceHeader, held.Lost.UTC().Format(time.RFC3339Nano))
	}
	encoder := json.NewEncoder(w)
	encodeAll(encoder, held.Intervals)
	encodeAll(encoder, held.Ledger)
	encodeAll(encoder, held.Records())
}

// changeAt reads a cursor. One from before a restart, like an empty one, stands for the beginning.
func (p *Routes) changeAt(cursor string) (uint64, error) {
	run, number, _ := strings.Cut(cursor, ".")
	change, err := strconv.ParseUint(number, 10, 64)
	switch {
	case cursor != "" && err != nil:
		return 0, errors.New("after must be empty, or the " + CursorHeader + " of an earlier reply")
	case run != p.run:
		return 0, nil
	}
	return change, nil
}

func encodeAll[T any](encoder *json.Encoder, lines []T) {
	for _, line := range lines {
		if budget.Pause(); encoder.Encode(line) != nil { // the client has gone
			return
		}
	}
}
