package clickhouse

import (
	"fmt"
	"hash/crc32"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// A line's figures are pairs of a key and an amount. The server only counts and adds the amounts of each key, and that
// is enough to make a tally. A key is the hash of a name, and in its low bits a histogram's bucket. Names are stored, so
// they never change; a reader ignores those that it does not know.
const bucketBits, bucketOffset = 10, 1 << 9

type figureName uint32

func named(name string) figureName { return figureName(crc32.ChecksumIEEE([]byte(name)) << bucketBits) }

func (n figureName) key(bucket int) uint32 { return uint32(n) | uint32(bucket+bucketOffset) }

func splitKey(key uint32) (name figureName, bucket int) {
	return figureName(key >> bucketBits << bucketBits), int(key%(1<<bucketBits)) - bucketOffset
}

// condition is that a key is one of the name's.
func (n figureName) condition() string {
	return fmt.Sprintf("(figure >= %d AND figure <= %d)", n, n+1<<bucketBits-1)
}

// figure is one field of a T, which is a tally.
type figure[T any] struct {
	name figureName
	// of gives the amounts of one line's tally, and add puts a count and sum of those into another.
	of  func(t *T, give func(bucket int, amount float64))
	add func(t *T, bucket, count int, sum float64)
}

func average[T any](name string, field func(*T) *stats.Average) figure[T] {
	return figure[T]{named(name), func(t *T, give func(int, float64)) {
		if a := field(t); a.Weight > 0 {
			give(0, a.Sum)
		}
	}, func(t *T, _, count int, sum float64) { field(t).Merge(stats.Average{Sum: sum, Weight: float64(count)}) }}
}

func sum[T any, N int | float64](name string, field func(*T) *N) figure[T] {
	return figure[T]{named(name), func(t *T, give func(int, float64)) {
		if *field(t) != 0 {
			give(0, float64(*field(t)))
		}
	}, func(t *T, _, _ int, sum float64) { *field(t) += N(sum) }}
}

// times takes the means of its first and last buckets for the least and the longest time.
func times(name string, field func(*store.Tally) *stats.Times) figure[store.Tally] {
	return figure[store.Tally]{named(name), func(t *store.Tally, give func(int, float64)) {
		if one := field(t).Average(); one.Weight > 0 {
			give(record.BucketOf(one.Sum), one.Sum)
		}
	}, func(t *store.Tally, bucket, count int, sum float64) {
		mean := sum / float64(count)
		field(t).Rough.Merge(record.Histogram{Buckets: record.Buckets{{Index: bucket, Count: count}}, Count: count, Sum: sum, Least: mean, Max: mean})
	}}
}

// gaps are the three figures of a histogram of which one line has many times.
func gaps[T any](name string, field func(*T) *record.Histogram) []figure[T] {
	counts := figure[T]{named(name), func(t *T, give func(int, float64)) {
		for _, b := range field(t).Buckets {
			give(b.Index, float64(b.Count))
		}
	}, func(t *T, bucket, _ int, sum float64) {
		field(t).Merge(record.Histogram{Buckets: record.Buckets{{Index: bucket, Count: int(sum)}}, Count: int(sum)})
	}}
	longest := figure[T]{named(name + ".max"), func(t *T, give func(int, float64)) {
		if h := field(t); h.Count > 0 {
			give(record.BucketOf(h.Max), h.Max)
		}
	}, func(t *T, _, count int, sum float64) { field(t).Max = max(field(t).Max, sum/float64(count)) }}
	return []figure[T]{counts, longest, sum(name+".sum", func(t *T) *float64 { return &field(t).Sum })}
}

// outcomeName is that of the figure which counts the requests with an outcome.
func outcomeName(outcome record.Outcome) figureName { return named("outcome." + string(outcome)) }

// A chart needs only a request's first figures: its outcome, and these.
var chartFigures = []figure[store.Tally]{
	times("ttft", func(t *store.Tally) *stats.Times { return &t.TTFT }),
	times("tpot", func(t *store.Tally) *stats.Times { return &t.TPOT }),
	sum("tpot_in_chunks", func(t *store.Tally) *int { return &t.InChunks }),
}

var requestFigures = func() []figure[store.Tally] {
	type tally = store.Tally
	all := append(chartFigures,
		times("e2e", func(t *tally) *stats.Times { return &t.E2E }),
		sum("explained", func(t *tally) *int { return &t.Explained }),
		average("delayed_others", func(t *tally) *stats.Average { return &t.Caused }),
		average("prompt_tokens", func(t *tally) *stats.Average { return &t.Prompt }),
		average("output_tokens", func(t *tally) *stats.Average { return &t.Output }),
	)
	for p := range record.PhaseCount {
		all = append(all, average("phase."+p.String(), func(t *tally) *stats.Average { return &t.Phases[p] }))
	}
	for c := range record.NoLedger {
		all = append(all, sum("cause."+c.String(), func(t *tally) *float64 { return &t.Causes[c] }))
	}
	for f := range record.FateCount {
		all = append(all, sum("reuse."+f.String(), func(t *tally) *float64 { return &t.Fates[f] }))
	}
	return append(all, gaps("itl", func(t *tally) *record.Histogram { return &t.ITL })...)
}()

var engineFigures = func() []figure[store.EngineTally] {
	type tally = store.EngineTally
	return append(gaps("engine.edge_itl", func(t *tally) *record.Histogram { return &t.EdgeITL }),
		sum("engine.ttft.sum", func(t *tally) *float64 { return &t.TTFT.Sum }),
		sum("engine.ttft.count", func(t *tally) *float64 { return &t.TTFT.Weight }),
		sum("engine.itl.sum", func(t *tally) *float64 { return &t.ITL.Sum }),
		sum("engine.itl.count", func(t *tally) *float64 { return &t.ITL.Weight }),
		average("engine.running", func(t *tally) *stats.Average { return &t.Running }),
		average("engine.waiting", func(t *tally) *stats.Average { return &t.Waiting }),
		average("engine.kv_usage", func(t *tally) *stats.Average { return &t.KVUsage }),
	)
}()

// amount is the count and sum of one key's amounts.
type amount struct {
	key   uint32
	count uint64
	sum   float64
}

func addAmount[T any](figures []figure[T], t *T, a amount) {
	name, bucket := splitKey(a.key)
	for _, f := range figures {
		if f.name == name {
			f.add(t, bucket, int(a.count), a.sum)
			return
		}
	}
}

func setFigures[T any](r *row, figures []figure[T], one *T) {
	var name figureName
	give := func(bucket int, amount float64) {
		r.figures, r.amounts = append(r.figures, name.key(bucket)), append(r.amounts, float32(amount))
	}
	for _, f := range figures {
		name = f.name
		f.of(one, give)
	}
}
