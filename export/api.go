package export

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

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
		id := store.PlainID(r.PathValue("id"))
		found := e.lookup(id)
		if found == nil {
			records := slices.Concat(e.source.Running(), e.memory.Since(time.Time{}).Requests)
			found = cmp.Or(latest(records, func(r *timing.Record) bool { return r.HasID(id) }), latest(records, store.HasID(id)))
		}
		e.serveRecord(w, found, "this timing, request, trace or response id")
	})
}

func latest(records []*timing.Record, matches func(*timing.Record) bool) (found *timing.Record) {
	for _, r := range records {
		if matches(r) && (found == nil || !r.Time.Before(found.Time)) {
			found = r
		}
	}
	return found
}

func (e *Exporter) lookup(timingID string) *timing.Record {
	// A request is in memory before it leaves the meter, so in this order it is never missed.
	running := e.source.Lookup(timingID)
	return cmp.Or(e.memory.Get(timingID), running)
}

func (e *Exporter) serveRecord(w http.ResponseWriter, record *timing.Record, sought string) {
	if record == nil {
		writeError(w, http.StatusNotFound, "not_found",
			fmt.Sprintf("no request has %s; only the last %d are kept (admin.keep_requests)", sought, e.opts.KeepRequests))
		return
	}
	writeJSON(w, http.StatusOK, record)
}

// RequestsHandler serves the latest or the slowest of the requests that have ended.
func (e *Exporter) RequestsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		parameters := r.URL.Query()
		q, err := e.Ask(parameters, 0, "limit", "sort", "id")
		limit, badLimit := strconv.Atoi(cmp.Or(parameters.Get("limit"), strconv.Itoa(defaultLimit)))
		order, id := cmp.Or(parameters.Get("sort"), "recent"), store.PlainID(parameters.Get("id"))
		if badLimit != nil || limit < 1 || (order != "recent" && order != "slowest") {
			err = errors.New("limit must be a whole number above 0, and sort recent or slowest")
		}
		if err != nil {
			writeError(w, http.StatusBadRequest, "bad_request", err.Error())
			return
		}
		hasID := store.HasID(id)
		records := slices.DeleteFunc(e.memory.Since(q.Since).Requests, func(record *timing.Record) bool {
			return !q.Takes(record) || (id != "" && !hasID(record)) || (order == "slowest" && record.TTFT == nil)
		})
		slices.Reverse(records)
		if order == "slowest" {
			slices.SortFunc(records, func(a, b *timing.Record) int { return cmp.Compare(*b.TTFT, *a.TTFT) })
		}
		writeJSON(w, http.StatusOK, struct {
			Requests []*timing.Record `json:"requests"`
			Ignored  []string         `json:"ignored_parameters,omitempty"`
		}{append([]*timing.Record{}, records[:min(limit, len(records))]...), q.Ignored})
	})
}

// RecordsHandler serves all that is in memory, in the format of the record file.
func (e *Exporter) RecordsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/jsonl")
		kept, encoder := e.memory.Since(time.Time{}), json.NewEncoder(w)
		encodeAll(encoder, kept.Intervals)
		encodeAll(encoder, kept.Ledger)
		encodeAll(encoder, kept.Requests)
		encodeAll(encoder, slices.DeleteFunc(e.running(), func(r *timing.Record) bool { return e.memory.Get(r.ID) != nil }))
	})
}

func encodeAll[T any](encoder *json.Encoder, lines []T) {
	for _, line := range lines {
		_ = encoder.Encode(line) // fails only if the client has gone
	}
}

func writeJSON(w http.ResponseWriter, status int, v any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}

func writeError(w http.ResponseWriter, status int, code, message string) {
	writeJSON(w, status, map[string]any{"error": map[string]any{
		"message": "ttftproxy: " + message, "type": "invalid_request_error", "param": nil, "code": code,
	}})
}
