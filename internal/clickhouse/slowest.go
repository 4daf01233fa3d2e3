package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"ttftproxy/internal/store"
)

const (
	// stretchLines are read, decoded and diagnosed in about a second.
	stretchLines = 30_000
	// They are shared among up to mostStretches, as long as each gets usefulStretch, which shows an incident and the calm before it.
	mostStretches, usefulStretch = 3, 3 * time.Minute
	// A stretch reaches at most this far from its peak. Waits are longest near an incident's end, and its cause is at the start.
	beforePeak, afterPeak = 2 * time.Hour, time.Hour
	peakLength            = 5 * time.Second
	// failureMs is the wait that a failure is as bad as.
	failureMs = 2000
)

// slowest returns the stretches around the worst moments, in order, with about that many lines between them. A moment is as
// bad as the sum of the squares of its waits, so that one slow replica outweighs many that are busy.
func (db *DB) slowest(ctx context.Context, f filter, sums *store.Sums, lines int) ([]span, error) {
	slots := slices.DeleteFunc(slices.Clone(sums.Slots), func(s *store.Slot) bool { return s.Ended == 0 })
	slices.SortStableFunc(slots, func(a, b *store.Slot) int { return cmp.Compare(badness(b), badness(a)) })
	if len(slots) == 0 {
		return []span{{f.during.from, f.during.from}}, nil
	}
	first, err := db.stretchIn(ctx, f, slots[0].Start, sums.SlotLength, lines)
	count := min(mostStretches, int(first.length()/usefulStretch))
	if count < 2 || err != nil {
		return []span{first}, err
	}
	var spans []span
	for _, slot := range slots {
		during := spanFrom(slot.Start, sums.SlotLength)
		if len(spans) == count || slices.ContainsFunc(spans, func(s span) bool { return s.from < during.to && during.from < s.to }) {
			continue
		}
		s, err := db.stretchIn(ctx, f, slot.Start, sums.SlotLength, lines/count)
		if err != nil {
			return nil, err
		}
		spans = append(spans, s)
	}
	return merged(spans), nil
}

func badness(slot *store.Slot) float64 {
	sum := float64(slot.Failed()) * failureMs * failureMs
	for _, b := range slot.TTFT.Rough.Buckets {
		sum += float64(b.Count) * b.Middle() * b.Middle()
	}
	return sum
}

func spanFrom(start time.Time, length time.Duration) span {
	return span{start.UnixMicro(), start.Add(length).UnixMicro()}
}

// stretchIn returns the stretch around a slot's worst moment.
func (db *DB) stretchIn(ctx context.Context, f filter, start time.Time, length time.Duration, lines int) (span, error) {
	peak := start.UnixMicro()
	sql := fmt.Sprintf("SELECT min(time) AS first FROM %s WHERE %s GROUP BY intDiv(time, %d) "+
		"ORDER BY sum(if(waited_ms > 0, waited_ms * waited_ms, 0)) + countIf(%s) * %d DESC, first LIMIT 1",
		db.lines(), db.taking(f, spanFrom(start, length)), peakLength.Microseconds(), hasOutcome(store.Failed), failureMs*failureMs)
	if err := db.query(ctx, sql, nil, &peak); err != nil {
		return span{}, err
	}
	widest := span{peak - beforePeak.Microseconds(), peak + afterPeak.Microseconds()}.within(f.during.widened(leastMargin))
	return db.fitted(ctx, widest, peak, f.instance, lines)
}

func merged(spans []span) (apart []span) {
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	for _, s := range spans {
		if last := len(apart) - 1; last >= 0 && s.from <= apart[last].to {
			apart[last].to = max(apart[last].to, s.to)
		} else {
			apart = append(apart, s)
		}
	}
	return apart
}
