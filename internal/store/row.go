package store

import (
	"bytes"
	"cmp"
	"iter"
	"math"
	"slices"
	"sort"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// Row is what is kept of a request: small and without pointers, so that a million fit. Instants are
// Unix milliseconds, and lengths milliseconds.
type Row struct {
	ID                           ID
	Start                        float64
	TTFT, TPOT, Duration         stats.Value
	ITLMean, ITLMedian, ITLCount stats.Value
	Phases                       [record.PhaseCount]stats.Value
	FirstStep                    stats.Value
	OwnStall                     stats.Value // its longest stall, if the other streams ran on
	Blocked                      stats.Value // by its client
	ProxyDelay                   stats.Value
	ReportedQueue                stats.Value
	Prompt, Cached, Output       stats.Value // tokens. Cached is inferred if the row HasReuse and is not CachedReported
	InFlight                     stats.Value
	PromptEstimate               stats.Value
	Causes                       Causes
	DelayedOthers                stats.Value

	number, kind uint32 // its place among the table's rows as they came, and in its kinds
	waits, gaps  uint32 // places in the table's arenas
	reuse        uint32 // the same, counted from 1
	Priority     int16
	Asks         record.Asks
	waitCount    uint8
	hidden       bool // it is outside the table's scope

	OK, Aborted bool
	Stream      bool
	HadChunk    bool
	Failed      bool
	HasReuse    bool
	traits      traits
}

// traits are the flags of a row that share a byte.
type traits uint8

const (
	opaque traits = 1 << iota
	session
	hiddenReasoning
	countedInChunks
	cachedReported
)

func (t *traits) set(trait traits, on bool) {
	if on {
		*t |= trait
	}
}

// Opaque reports whether its output was not seen, or not all.
func (r *Row) Opaque() bool { return r.traits&opaque != 0 }

// Session reports whether it is a WebSocket.
func (r *Row) Session() bool { return r.traits&session != 0 }

// HiddenReasoning reports whether some of its output was not streamed.
func (r *Row) HiddenReasoning() bool { return r.traits&hiddenReasoning != 0 }

// CountedInChunks reports whether Output is.
func (r *Row) CountedInChunks() bool { return r.traits&countedInChunks != 0 }

// CachedReported reports whether Cached is the engine's own count.
func (r *Row) CachedReported() bool { return r.traits&cachedReported != 0 }

// Causes are a record's. Outside is unknown if it has none, and the first four also if its steps were not seen.
type Causes struct{ Own, Others, Plain, NoRoom, Outside, Unexplained stats.Value }

// Values returns each cause.
func (c Causes) Values() [record.NoLedger]stats.Value {
	return [...]stats.Value{c.Own, c.Others, c.Plain, c.NoRoom, c.Outside, c.Unexplained}
}

func causesOf(ms [record.NoLedger]*float64) Causes {
	of := func(c record.Cause) stats.Value { return stats.ValueOf(ms[c]) }
	return Causes{of(record.OwnPrompt), of(record.OtherPrompts), of(record.PlainSteps), of(record.NoRoom), of(record.OutsideEngine), of(record.Unexplained)}
}

// Explained reports whether the ledger saw the steps that the request waited through.
func (r *Row) Explained() bool { return r.TTFT.Known() && r.Causes.Own.Known() }

// Size is the prompt's length in tokens, as reported or else as estimated.
func (r *Row) Size() stats.Value {
	if r.Prompt.Known() {
		return r.Prompt
	}
	return r.PromptEstimate
}

// Phase is 0 for a phase that the request lacks.
func (r *Row) Phase(p record.Phase) float64 { return r.Phases[p].Or(0) }

// Headers is when the engine had the request, which with vLLM is when the response headers were read.
func (r *Row) Headers() float64 {
	return r.Start + r.Phase(record.Router) + r.Phase(record.RemotePrefill) + r.Phase(record.Receive) + r.Phase(record.Forward) + r.Phase(record.Frontend)
}

// InEngine is the time from the headers to the first chunk. A record without phases has only its TTFT to go by.
func (r *Row) InEngine() (ms float64) {
	for p := record.StepWait; p <= record.RestOfEngine; p++ {
		ms += r.Phase(p)
	}
	if ms == 0 && !slices.ContainsFunc(r.Phases[:], stats.Value.Known) {
		return r.TTFT.Or(0)
	}
	return ms
}

// Chunk is when the first chunk was read.
func (r *Row) Chunk() float64 { return r.Headers() + r.InEngine() }

// End is when the request ended.
func (r *Row) End() float64 { return r.Start + r.Duration.Or(0) }

// Millis converts to the rows' scale.
func Millis(t time.Time) float64 { return float64(t.UnixMicro()) / 1e3 }

// Time converts from the rows' scale.
func Time(ms float64) time.Time { return time.UnixMicro(int64(math.Round(ms * 1e3))).UTC() }

func newRow(r *record.Request) Row {
	row := Row{
		ID: ParseID(r.ID), Causes: causesOf(r.Causes.Values()), DelayedOthers: stats.ValueOf(r.DelayedOthers),
		PromptEstimate: stats.Unknown, HadChunk: r.FirstChunk != nil || r.TTFT != nil,
		Start: Millis(r.Time), TTFT: stats.ValueOf(r.TTFT), TPOT: stats.ValueOf(r.TPOT), Duration: stats.ValueOf(r.Duration),
		FirstStep: stats.ValueOf(r.FirstStep), Blocked: stats.ValueOf(r.Blocked),
		ITLMean: stats.Unknown, ITLMedian: stats.Unknown, ProxyDelay: stats.Unknown, ReportedQueue: stats.Unknown,
		Prompt: stats.Unknown, Cached: stats.Unknown, Output: stats.Unknown,
		InFlight: stats.Value(r.InFlight), OK: r.Outcome == record.OK, Aborted: r.Outcome == record.ClientGone, Stream: r.Stream,
		Failed: r.Outcome.Failed(),
	}
	row.traits.set(opaque, r.Opaque())
	row.traits.set(session, r.IsSession())
	for p, ms := range r.Phases.Values() {
		row.Phases[p] = stats.ValueOf(ms)
	}
	if itl := r.ITL; itl != nil {
		row.ITLMean, row.ITLMedian, row.ITLCount = stats.Value(itl.Mean), stats.Value(itl.P50), stats.Value(itl.Count)
	}
	if t := r.Tokens; t != nil {
		row.Prompt, row.Cached, row.Output = stats.ValueOf(t.Prompt), stats.ValueOf(t.Cached), stats.ValueOf(t.Output)
		row.traits.set(countedInChunks, t.InChunks())
		row.traits.set(hiddenReasoning, t.Hidden != nil)
		row.PromptEstimate = stats.ValueOf(t.PromptEstimate)
	}
	if row.traits.set(cachedReported, row.Cached.Known()); r.Reuse != nil {
		row.HasReuse, row.Cached = true, stats.Value(r.Reuse.Cached)
	}
	if r.Untimed {
		row.InFlight = stats.Unknown
	}
	if r.Asked != nil {
		row.Asks, row.Priority = r.Asked.Set(), int16(min(max(r.Asked.Priority, math.MinInt16), math.MaxInt16))
	}
	if r.Engine != nil {
		row.ReportedQueue = stats.ValueOf(r.Engine.Queue)
		if !r.Stream && r.Engine.Queue == nil && engine.OfKind(r.Dialect).Slots {
			row.ReportedQueue = max(0, row.Duration-stats.ValueOf(r.Engine.Prefill)-stats.ValueOf(r.Engine.Decode))
		}
	}
	if r.Stall != nil && r.Stall.Cause == "request" {
		row.OwnStall = stats.Value(r.Stall.Length)
	}
	if r.ProxyDelay != nil {
		row.ProxyDelay = stats.Value(r.ProxyDelay.Mean)
	}
	return row
}

// TTFT is a row's.
func TTFT(r *Row) stats.Value { return r.TTFT }

// TPOT is a row's.
func TPOT(r *Row) stats.Value { return r.TPOT }

// EndToEnd leaves out sessions and requests that failed, whose durations are of something else.
func EndToEnd(r *Row) stats.Value {
	if !r.OK || r.Session() {
		return stats.Unknown
	}
	return r.Duration
}

// Rows are some requests, in the order of their starts.
type Rows []*Row

// Each yields the rows. A long loop over them gives way to the relay.
func (rows Rows) Each() iter.Seq2[int, *Row] { return budget.Paced(rows) }

// Quantile is NaN if no request has the figure.
func (rows Rows) Quantile(q float64, of func(*Row) stats.Value) float64 {
	var times stats.Times
	times.Grow(len(rows))
	for _, r := range rows.Each() {
		times.Add(of(r))
	}
	return times.Quantile(q)
}

// InChunks counts the requests whose TPOT took chunks for tokens.
func (rows Rows) InChunks() (n int) {
	for _, r := range rows {
		if r.CountedInChunks() && r.TPOT.Known() {
			n++
		}
	}
	return n
}

// Average is over the requests that have the figure.
func (rows Rows) Average(of func(*Row) stats.Value) (a stats.Average) {
	for _, r := range rows.Each() {
		a.Add(of(r))
	}
	return a
}

// StartedBetween returns the requests that started after one time, and by another.
func (rows Rows) StartedBetween(from, to float64) Rows {
	after := func(at float64) int { return sort.Search(len(rows), func(i int) bool { return rows[i].Start > at }) }
	return rows[after(from):after(to)]
}

// Sort puts rows in the order of their starts.
func (rows Rows) Sort() {
	budget.SortFunc(rows, func(a, b *Row) int {
		if a.Start != b.Start {
			return cmp.Compare(a.Start, b.Start)
		}
		return bytes.Compare(a.ID[:], b.ID[:])
	})
}

// Window numbers the stretch of some length in which the request started.
func (r *Row) Window(ms float64) int { return int(r.Start / ms) }

// Windows yields the requests of each such stretch that has any.
func (rows Rows) Windows(ms float64) iter.Seq2[int, Rows] {
	return func(yield func(int, Rows) bool) {
		for rest := rows; len(rest) > 0; {
			window := rest[0].Window(ms)
			end := sort.Search(len(rest), func(i int) bool { return rest[i].Window(ms) > window })
			if !yield(window, rest[:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}
