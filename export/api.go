package export

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strconv"
	"time"

	"ttftproxy/timing"
)

const (
	defaultWindow = 30 * time.Second
	defaultLimit  = 100
)

// LookupHandler serves the record whose id ends the path, finished or not.
func (e *Exporter) LookupHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id := path.Base(r.URL.Path)
		// A request is in the ring before it leaves the meter, so in this order it is never missed.
		running := e.source.Lookup(id)
		if record := cmp.Or(e.memory.Get(id), running); record != nil {
			writeJSON(w, http.StatusOK, record)
			return
		}
		writeError(w, http.StatusNotFound, "not_found",
			fmt.Sprintf("no request has this timing id; only the last %d are kept (admin.keep_requests)", e.opts.KeepRequests))
	})
}

// RequestsHandler serves the latest or the slowest of the requests that have ended.
func (e *Exporter) RequestsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		from, ok := e.windowStart(w, r, 0)
		if !ok {
			return
		}
		limit, err := strconv.Atoi(cmp.Or(query.Get("limit"), strconv.Itoa(defaultLimit)))
		order := cmp.Or(query.Get("sort"), "recent")
		if err != nil || limit < 1 || (order != "recent" && order != "slowest") {
			writeError(w, http.StatusBadRequest, "bad_request", "limit must be a whole number above 0, and sort recent or slowest")
			return
		}
		records := e.memory.Since(from).Requests
		model := query.Get("model")
		records = slices.DeleteFunc(records, func(rec *timing.Record) bool {
			return (model != "" && rec.Model != model) || (order == "slowest" && rec.TTFT == nil)
		})
		if slices.Reverse(records); order == "slowest" {
			slices.SortFunc(records, func(a, b *timing.Record) int { return cmp.Compare(*b.TTFT, *a.TTFT) })
		}
		writeJSON(w, http.StatusOK, map[string]any{"requests": append([]*timing.Record{}, records[:min(limit, len(records))]...)})
	})
}

// RecordsHandler serves all that is in memory, in the format of the record file.
func (e *Exporter) RecordsHandler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/jsonl")
		requests, intervals := e.Kept(time.Time{})
		encoder := json.NewEncoder(w)
		for _, r := range intervals {
			_ = encoder.Encode(r) // fails only if the client has gone
		}
		for _, r := range requests {
			_ = encoder.Encode(r)
		}
	})
}

// windowStart reads the window parameter. A fallback of 0 means all that is kept.
func (e *Exporter) windowStart(w http.ResponseWriter, r *http.Request, fallback time.Duration) (time.Time, bool) {
	text := r.URL.Query().Get("window")
	if text == "" && fallback == 0 {
		return time.Time{}, true
	}
	window, err := time.ParseDuration(cmp.Or(text, fallback.String()))
	if err != nil || window <= 0 {
		writeError(w, http.StatusBadRequest, "bad_request", fmt.Sprintf("window %q is not a duration above 0, such as 30s or 5m", text))
		return time.Time{}, false
	}
	return e.opts.Now().Add(-window), true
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
