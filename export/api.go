package export

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

const (
	defaultWindow = 30 * time.Second
	defaultLimit  = 100
)

// LookupHandler serves the record whose timing id ends the path, finished or not. That id is a secret
// of its client's, so this is safe to offer to all clients.
func (e *Exporter) LookupHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		found := e.Lookup(path.Base(r.URL.Path))
		if found != nil {
			found = found.ForItsClient()
		}
		e.serveRecord(w, found, "this timing id")
	})
}

// FindHandler serves the latest record that has the path's {id} as any of its ids. Those can be
// guessed, so this is for the admin listener alone.
func (e *Exporter) FindHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		found := e.Lookup(id)
		if found == nil {
			found = e.memory.All(e.source.Running(e.opts.Now())).Find(id)
		}
		e.serveRecord(w, found, "this timing, request, trace or response id")
	})
}

// Lookup returns the record with a timing id, running or ended, or nil.
func (e *Exporter) Lookup(timingID string) *timing.Record {
	// A request is in memory before it leaves the meter, so in this order it is never missed.
	running := e.source.Lookup(timingID)
	return cmp.Or(e.memory.Get(timingID), running)
}

func (e *Exporter) serveRecord(w http.ResponseWriter, record *timing.Record, sought string) {
	if record == nil {
		admin.WriteError(w, http.StatusNotFound, "not_found",
			fmt.Sprintf("no request has %s; only the last %d, and slow ones before them, are kept (admin.keep_requests)", sought, e.opts.KeepRequests))
		return
	}
	body, _ := admin.Encode(record) // a record holds nothing that JSON cannot
	admin.MarkJSON(w)
	e.outbox.Send(w, body)
}

// RequestsHandler serves the latest or the slowest of the requests that have ended.
func (e *Exporter) RequestsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e.answer(w, r, "requests", func() ([]byte, int, error) { return e.listRequests(r.URL.Query()) })
	})
}

func (e *Exporter) listRequests(parameters url.Values) (body []byte, requests int, err error) {
	q, err := e.ask(parameters, 0, "limit", "sort", "id")
	limit, badLimit := strconv.Atoi(cmp.Or(parameters.Get("limit"), strconv.Itoa(defaultLimit)))
	order, id := cmp.Or(parameters.Get("sort"), "recent"), store.PlainID(parameters.Get("id"))
	if badLimit != nil || limit < 1 || (order != "recent" && order != "slowest") {
		err = errors.New("limit must be a whole number above 0, and sort recent or slowest")
	}
	if err != nil {
		return nil, 0, err
	}
	hasID := store.HasID(id)
	var records []*timing.Record
	for i, record := range slices.Backward(e.memory.All(nil).Requests) {
		polite.Each(i)
		if q.Takes(record) && (id == "" || hasID(record)) && (order != "slowest" || record.TTFT != nil) {
			records = append(records, record)
		}
	}
	if order == "slowest" {
		slices.SortFunc(records, polite.Compare(func(a, b *timing.Record) int { return cmp.Compare(*b.TTFT, *a.TTFT) }))
	}
	records = records[:min(limit, len(records))]
	return encodeRequests(records, q.Ignored), len(records), nil
}

// encodeRequests writes the reply a record at a time, since thousands may be asked for.
func encodeRequests(records []*timing.Record, ignored []string) []byte {
	var out pieces
	write := func(before string, v any) {
		text, _ := json.Marshal(v) // neither holds anything that JSON cannot
		_, _ = out.Write(append([]byte(before), text...))
		polite.Pause()
	}
	_, _ = out.Write([]byte(`{"requests":[`))
	for i, r := range records {
		write(","[:min(i, 1)], r)
	}
	_, _ = out.Write([]byte("]"))
	if len(ignored) > 0 {
		write(`,"ignored_parameters":`, ignored)
	}
	_, _ = out.Write([]byte("}\n"))
	return out.joined()
}

// answer serves a route's reply. One that is of many requests is given to all who ask the same for a while.
func (e *Exporter) answer(w http.ResponseWriter, r *http.Request, route string, work func() (body []byte, requests int, err error)) {
	const many, lasting = 1000, 500 * time.Millisecond
	body, err := e.answers.Get(r.Context(), route+"?"+r.URL.RawQuery, func() ([]byte, time.Duration, error) {
		body, requests, err := work()
		if requests < many {
			return body, 0, err
		}
		return body, lasting, err
	})
	if err != nil {
		admin.WriteError(w, http.StatusBadRequest, "bad_request", err.Error())
		return
	}
	admin.MarkJSON(w)
	e.outbox.Send(w, body)
}

// RecordsHandler serves what is in memory, in the format of the record file. The slow requests from before
// the latest ones would skew any figure, so they come only with the parameter "slow".
func (e *Exporter) RecordsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/jsonl")
		// It keeps records in memory that history may have let go, so few are sent at once.
		defer e.outbox.Hold(w, r, e.opts.Budget.ReplyBytes()/4)()
		kept, encoder := e.memory.All(e.Running()), json.NewEncoder(w)
		if !r.URL.Query().Has("slow") {
			kept = kept.Whole()
		}
		encodeAll(encoder, append(kept.Intervals, e.intervals.unfinished()...))
		encodeAll(encoder, kept.Ledger)
		encodeAll(encoder, kept.Records())
	})
}

func (e *Exporter) ask(parameters url.Values, window time.Duration, own ...string) (store.Question, error) {
	return store.Asking{Now: e.opts.Now(), Window: window, Labels: e.opts.Labels, Own: own}.Ask(parameters)
}

func encodeAll[T any](encoder *json.Encoder, lines []T) {
	for _, line := range lines {
		if polite.Pause(); encoder.Encode(line) != nil { // the client has gone
			return
		}
	}
}
