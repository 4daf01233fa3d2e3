package clickhouse

import (
	"context"
	"fmt"
	"slices"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// pageLines is how many a page's question reads. They are all kept whole, at about 3 KB each.
const pageLines = stretchLines

// Select implements store.Source.
func (db *DB) Select(ctx context.Context, q store.Query) (*store.Selection, store.Lines, error) {
	return db.answer(q, func(r reading) error { return r.wholeOrSummed(ctx, q, pageLines) })
}

// Around implements store.Source.
func (db *DB) Around(ctx context.Context, id string) (*store.Selection, store.Lines, error) {
	return db.answer(store.Query{}, func(r reading) error {
		_, err := r.around(ctx, id)
		return err
	})
}

func (db *DB) answer(q store.Query, fill func(reading) error) (*store.Selection, store.Lines, error) {
	var lines store.Lines
	t := store.NewTable(store.Query{})
	t.KeepLedger, t.Keep = true, func(*record.Request) bool { return true }
	err := fill(reading{db, t, func(line any) {
		switch l := line.(type) {
		case *record.Engine:
			lines.Intervals = append(lines.Intervals, l)
		case *record.Ledger:
			lines.Ledger = append(lines.Ledger, l)
		}
	}})
	if err != nil {
		return nil, lines, err
	}
	lines.Requests = slices.SortedFunc(slices.Values(t.Finish().Kept), func(a, b *record.Request) int { return a.End().Compare(b.End()) })
	slices.SortFunc(lines.Intervals, func(a, b *record.Engine) int { return a.Time.Compare(b.Time) })
	slices.SortFunc(lines.Ledger, func(a, b *record.Ledger) int { return a.Time.Compare(b.Time) })
	return t.Select(q), lines, nil
}

// sortColumns has one for each of Listing's sorts. The server puts NaN last in either direction.
var sortColumns = map[string]string{
	"time": "time", "ttft": "waited_ms", "tpot": "tpot_ms", "duration": "duration_ms", "delayed": "delayed_others_ms", "prompt": "prompt_tokens",
	"recent": "time / 1000 + duration_ms", "slowest": "ttft_ms",
}

// The server sorts the first mostListed requests in memory, and a query can name listChunk of them.
const mostListed, listChunk = 100_000, 1000

// List implements store.Source. Of a request with several hops it gives one record, as that proxy wrote it.
func (db *DB) List(ctx context.Context, q store.Query, l store.Listing) (requests []*record.Request, total int, _ error) {
	order, known := sortColumns[l.Sort]
	switch {
	case !known:
		return nil, 0, fmt.Errorf("a store sorts by one of %q", sortedKeys(sortColumns))
	case l.Offset < 0 || l.Limit < 0 || l.Offset > mostListed:
		return nil, 0, fmt.Errorf("a store lists from an offset of 0 to %d; choose a shorter window", mostListed)
	case !l.Ascending:
		order += " DESC"
	}
	var condition string
	if l.ID != "" {
		condition = hasID(l.ID)
	}
	if l.Sort == "slowest" {
		condition = and(condition, "ttft_ms >= 0")
	}
	c, err := db.takeCensus(ctx, q, condition)
	if err != nil || c.requests == 0 {
		return nil, 0, err
	}
	places, err := db.places(ctx, db.taking(c.filter, always), order, l.Offset, min(l.Limit, pageLines))
	if err == nil {
		requests, err = db.requestsAt(ctx, places)
	}
	return requests, c.requests, err
}

// requestsAt returns them in the order of their places.
func (db *DB) requestsAt(ctx context.Context, places []place) (requests []*record.Request, _ error) {
	for chunk := range slices.Chunk(places, listChunk) {
		byKey := map[uint64]*record.Request{}
		err := db.eachLine(ctx, at(chunk), func(line any) {
			if r, is := line.(*record.Request); is {
				byKey[requestKey(r)] = r
			}
		})
		if err != nil {
			return nil, err
		}
		for _, p := range chunk {
			if r := byKey[p.key]; r != nil { // its day may have been dropped since
				requests = append(requests, r)
			}
		}
	}
	return requests, nil
}
