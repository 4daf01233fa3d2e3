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
		e.serveRecord(w, e.lookup(path.Base(r.URL.Path)), "this timing id")
	})
}

// FindHandler serves the latest record that has the path's {id} as any of its ids. Those can be
// guessed, so this is for the admin listener alone.
func (e *Exporter) FindHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")
		found := e.lookup(id)
		if found == nil {
			found = e.memory.All(e.source.Running()).Find(id)
		}
		e.serveRecord(w, found, "this timing, request, trace or response id")
	})
}

func (e *Exporter) lookup(timingID string) *timing.Record {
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
	admin.WriteJSON(w, http.StatusOK, record)
}

// RequestsHandler serves the latest or the slowest of the requests that have ended.
func (e *Exporter) RequestsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parameters := r.URL.Query()
		q, err := e.ask(parameters, 0, "limit", "sort", "id")
		limit, badLimit := strconv.Atoi(cmp.Or(parameters.Get("limit"), strconv.Itoa(defaultLimit)))
		order, id := cmp.Or(parameters.Get("sort"), "recent"), store.PlainID(parameters.Get("id"))
		if badLimit != nil || limit < 1 || (order != "recent" && order != "slowest") {
			err = errors.New("limit must be a whole number above 0, and sort recent or slowest")
		}
		if err != nil {
			admin.WriteError(w, http.StatusBadRequest, "bad_request", err.Error())
			return
		}
		hasID := store.HasID(id)
		records := slices.DeleteFunc(e.memory.All(nil).Requests, func(record *timing.Record) bool {
			return !q.Takes(record) || (id != "" && !hasID(record)) || (order == "slowest" && record.TTFT == nil)
		})
		slices.Reverse(records)
		if order == "slowest" {
			slices.SortFunc(records, func(a, b *timing.Record) int { return cmp.Compare(*b.TTFT, *a.TTFT) })
		}
		admin.WriteJSON(w, http.StatusOK, struct {
			Requests []*timing.Record `json:"requests"`
			Ignored  []string         `json:"ignored_parameters,omitempty"`
		}{append([]*timing.Record{}, records[:min(limit, len(records))]...), q.Ignored})
	})
}

// RecordsHandler serves what is in memory, in the format of the record file. The slow requests from before
// the latest ones would skew any figure, so they come only with the parameter "slow".
func (e *Exporter) RecordsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/jsonl")
		kept, encoder := e.memory.All(e.Running()), json.NewEncoder(w)
		if !r.URL.Query().Has("slow") {
			kept = kept.Whole()
		}
		encodeAll(encoder, kept.Intervals)
		encodeAll(encoder, kept.Ledger)
		encodeAll(encoder, kept.Records())
	})
}

func (e *Exporter) ask(parameters url.Values, window time.Duration, own ...string) (store.Question, error) {
	return store.Asking{Now: e.opts.Now(), Window: window, Labels: e.opts.Labels, Own: own}.Ask(parameters)
}

func encodeAll[T any](encoder *json.Encoder, lines []T) {
	for _, line := range lines {
		_ = encoder.Encode(line) // fails only if the client has gone
	}
}
