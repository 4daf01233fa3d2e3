package foreign

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// run is one benchmark, or one stage of one.
type run struct {
	model, endpoint, dialect string
	labels                   map[string]string
	requests                 []request
	// untimed says that the file has no starts, so that those of the requests only keep their order.
	untimed bool
	// stated is how many requests the tool counted, and statedTTFT their mean, where it may keep only a sample.
	stated     int
	statedTTFT float64
	// Of a trace: only its start was read; it says what its prompts share.
	cut, hashed bool
}

// request is what a tool measured of one. Lengths are milliseconds from its start.
type request struct {
	start                         float64 // Unix milliseconds
	headers, ttft, last, duration stats.Value
	gaps                          gaps
	prompt, output                stats.Value
	outcome                       record.Outcome
	status, inFlight              int
	requestID, responseID         string
	// A trace's prompt has some blocks' hashes. Its first tokens, repeated, are those of the request at the place repeats.
	blocks            []int64
	repeats, repeated int
}

// longest bounds any length of time in a file, in milliseconds, and mostTokens any count.
const longest, mostTokens = 24 * 3600e3, 1 << 30

var errImpossible = errors.New("a request has a time or a count that cannot be")

// check also refuses what is too far from today to be a date.
func (r *request) check() error {
	const latest = 7e12
	for _, ms := range []stats.Value{r.headers, r.ttft, r.last, r.duration} {
		if ms < 0 || ms > longest {
			return errImpossible
		}
	}
	if !(r.start >= 0 && r.start < latest) || r.prompt < 0 || r.output < 0 || r.prompt > mostTokens || r.output > mostTokens {
		return errImpossible
	}
	return nil
}

func (r *run) sort() {
	slices.SortStableFunc(r.requests, func(a, b request) int { return cmp.Compare(a.start, b.start) })
}

func (r *run) count(is func(request) bool) (n int) {
	for _, q := range r.requests {
		if is(q) {
			n++
		}
	}
	return n
}

// countOpen gives each request the number that were open at its start.
func (r *run) countOpen() {
	ends := make([]float64, len(r.requests))
	for i, q := range r.requests {
		ends[i] = q.start + q.duration.Or(0)
	}
	slices.Sort(ends)
	for i := 0; i < len(r.requests) && !r.untimed; i++ {
		ended, _ := slices.BinarySearch(ends, r.requests[i].start)
		r.requests[i].inFlight = max(1, i+1-ended)
	}
}

// gaps are those between a stream's chunks, as varints of microseconds. A large file has tens of millions.
type gaps []byte

// packGaps takes lengths in some unit, and also returns their sum in milliseconds.
func packGaps(lengths []float64, unitMs float64) (packed gaps, ms float64) {
	packed = make(gaps, 0, 3*len(lengths))
	for _, length := range lengths {
		micros := math.Round(1e3 * min(max(0, length*unitMs), longest))
		packed, ms = binary.AppendUvarint(packed, uint64(micros)), ms+micros/1e3
	}
	return packed, ms
}

// next returns the first gap, and the rest.
func (g gaps) next() (time.Duration, gaps) {
	micros, size := binary.Uvarint(g)
	return time.Duration(micros) * time.Microsecond, g[size:]
}

// destination makes lines of a file's runs.
type destination struct {
	*File
	take           func(line any)
	requests, runs int
	warnings       []string
}

func (to *destination) warn(format string, args ...any) {
	to.warnings = append(to.warnings, fmt.Sprintf(format, args...))
}

func (to *destination) add(r *run) {
	if to.runs++; len(r.requests) == 0 {
		return
	}
	to.requests += len(r.requests)
	for i, q := range r.requests {
		if q.outcome != record.OK && q.outcome != record.ClientGone && !q.ttft.Known() {
			r.requests[i].prompt = stats.Unknown // nothing shows that the engine took it
		}
	}
	if r.sort(); r.cut {
		to.warn("only the first %d requests of %s are read", len(r.requests), to.name)
	}
	if r.stated > len(r.requests) {
		to.warn("%s holds only %d of a stage's %d requests, whose mean TTFT was %.1f ms by %s's own count; %s",
			to.name, len(r.requests), r.stated, r.statedTTFT, to.tool.name, to.tool.details)
	}
	if instant := r.count(func(q request) bool { return q.ttft == 0 }); instant > 0 {
		to.warn("%d requests in %s have a TTFT of 0, since their replies had no text. They are counted so, as %s does, which lowers the mean", instant, to.name, to.tool.name)
	}
	// The same run has the same ids, however its file is named or packed.
	ids := rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, to.runs, r.requests[0], r.requests[len(r.requests)-1])))
	r.countOpen()
	if !r.untimed && engine.OfKind(r.dialect).Ledger && slices.ContainsFunc(r.requests, func(q request) bool { return len(q.gaps) > 0 }) {
		to.replay(r, ids)
		return
	}
	id := make([]byte, 16*len(r.requests))
	_, _ = ids.Read(id) // it never fails
	idOf := func(i int) string { return hex.EncodeToString(id[16*i:][:16]) }
	for i, q := range r.requests {
		out := to.record(r, &q, idOf(i))
		if r.hashed { // as a cache without limit would have it
			cached := min(q.repeated, max(0, int(q.prompt)-1))
			out.Reuse = &record.Reuse{Cached: cached, New: int(q.prompt) - cached, Repeats: &record.Repeat{ID: idOf(q.repeats), Tokens: q.repeated}}
		}
		to.take(out)
	}
}

// record has all that the tool measured, and nothing inferred.
func (to *destination) record(of *run, r *request, id string) *record.Request {
	figure := func(v stats.Value) *float64 { return stats.Figure(float64(v)) }
	count := func(v stats.Value) *int {
		if !v.Known() {
			return nil
		}
		return new(int(v))
	}
	out := &record.Request{
		V: record.Version, Kind: record.RequestKind, ID: id, Time: store.Time(r.start), Instance: to.name, Tool: to.tool.name, Untimed: of.untimed,
		Model: of.model, Endpoint: of.endpoint, Dialect: of.dialect, Labels: of.labels, RequestID: r.requestID, ResponseID: r.responseID,
		Stream: r.ttft.Known() || r.outcome != record.OK || to.tool.isTrace(), Status: r.status, Outcome: r.outcome, InFlight: r.inFlight,
		TTFT: figure(r.ttft), Duration: figure(r.duration), Tokens: &record.Tokens{Prompt: count(r.prompt), Output: count(r.output), Source: "usage"},
	}
	if r.output > 1 && r.last > r.ttft {
		out.TPOT = figure((r.last - r.ttft) / (r.output - 1))
	}
	var itl record.Histogram
	for rest := r.gaps; len(rest) > 0; {
		var gap time.Duration
		gap, rest = rest.next()
		itl.Add(float64(gap) / float64(time.Millisecond))
	}
	out.ITL = itl.ITL()
	return out
}
