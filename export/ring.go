package export

import (
	"slices"
	"sync"
	"time"

	"ttftproxy/timing"
)

// ring holds the requests that ended last.
type ring struct {
	mu      sync.RWMutex
	limit   int
	records []*timing.Record
	next    int // the oldest, once it is full
	slots   map[string]int
	lost    time.Time // when the last request to be pushed out ended
}

func (r *ring) add(record *timing.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.records) < r.limit {
		r.slots[record.ID], r.records = len(r.records), append(r.records, record)
		return
	}
	delete(r.slots, r.records[r.next].ID)
	r.lost = offset(r.records[r.next], r.records[r.next].Duration)
	r.slots[record.ID], r.records[r.next] = r.next, record
	r.next = (r.next + 1) % r.limit
}

func (r *ring) replace(record *timing.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i, ok := r.slots[record.ID]; ok {
		r.records[i] = record
	}
}

func (r *ring) get(id string) *timing.Record {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if i, ok := r.slots[id]; ok {
		return r.records[i]
	}
	return nil
}

// since returns the requests that ended at or after from, oldest first, and whether that is all of them.
func (r *ring) since(from time.Time) (records []*timing.Record, complete bool) {
	r.mu.RLock()
	records, lost := slices.Concat(r.records[r.next:], r.records[:r.next]), r.lost
	r.mu.RUnlock()
	records = slices.DeleteFunc(records, func(rec *timing.Record) bool { return offset(rec, rec.Duration).Before(from) })
	return records, lost.IsZero() || lost.Before(from)
}

// offset is the time at which a request was that many milliseconds old.
func offset(r *timing.Record, ms *float64) time.Time {
	return r.Time.Add(time.Duration(*ms * float64(time.Millisecond)))
}
