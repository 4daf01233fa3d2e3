package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"time"

	"ttftproxy/internal/store"
)

const (
	// An explanation reads this many lines of the request's own proxy, and this many of all.
	ownLines, fleetLines = 5_000, 15_000
	// It lists the latest request with an id, and 20 earlier ones.
	mostMatches = 21
	// Their lines are from this long before a request, where its conversation's last turn and the norms are, to this long after it.
	lookBack, lookAhead = 10 * time.Minute, 2 * time.Minute
)

// place finds a line.
type place struct {
	time     int64
	key      uint64
	instance string
}

// ReadAround adds to a table the requests that store.HasID takes, and the lines around the latest. Only the last day that has any is read.
func (db *DB) ReadAround(ctx context.Context, t *store.Table, id string) error {
	found, err := reading{DB: db, table: t}.around(ctx, id)
	if err == nil && !found {
		return fmt.Errorf("%s: no request has %q as its timing, request, trace or response id; of a timing id, the first %d digits or more will do", db, id, store.LeastPrefix)
	}
	return err
}

func (r reading) around(ctx context.Context, id string) (found bool, _ error) {
	matches, err := r.find(ctx, id)
	if len(matches) == 0 || err != nil {
		return false, err
	}
	latest := matches[0]
	near, instance := span{latest.time - lookBack.Microseconds(), latest.time + lookAhead.Microseconds()}.within(always), hasValue(store.ByInstance, latest.instance)
	own, err := r.fitted(ctx, near, latest.time, instance, ownLines)
	if err != nil {
		return false, err
	}
	fleet, err := r.fitted(ctx, near, latest.time, "", fleetLines)
	if err != nil {
		return false, err
	}
	hops, err := r.hopsOf(ctx, instance, own)
	if err != nil {
		return false, err
	}
	return true, r.fetch(ctx, or(at(matches), and(own.ofLines(), instance), fleet.ofLines(), hops))
}

func (db *DB) find(ctx context.Context, id string) ([]place, error) {
	days, err := db.days(ctx, isRequest)
	for _, day := range days {
		during := span{day * dayMicros, (day + 1) * dayMicros}
		if places, err := db.places(ctx, and(isRequest, during.ofLines(), hasID(id)), "time DESC", 0, mostMatches); len(places) > 0 || err != nil {
			return places, err
		}
	}
	return nil, err
}

// places returns some of the lines that meet a condition, in an order.
func (db *DB) places(ctx context.Context, condition, order string, offset, limit int) (places []place, _ error) {
	var p place
	sql := fmt.Sprintf("SELECT time, key, instance FROM %s PREWHERE %s ORDER BY %s, key LIMIT %d, %d", db.lines(), condition, order, offset, limit)
	err := db.query(ctx, sql, func() error {
		places = append(places, p)
		return nil
	}, &p.time, &p.key, &p.instance)
	return places, err
}

// at is the condition that a line is one of some requests.
func at(places []place) string {
	var slots []uint32
	var keys []uint64
	var instances []string
	for _, p := range places {
		slots, keys, instances = append(slots, uint32(p.time/slotMicros)), append(keys, p.key), append(instances, p.instance)
	}
	return and(isRequest, in("slot", slices.Values(slots)), in("instance", slices.Values(instances)), in("key", slices.Values(keys)))
}
