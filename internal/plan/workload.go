package plan

import (
	"math"
	"slices"

	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// These bound the time that one record can make a simulation take. No model has such lengths.
const longestPrompt, longestOutput = 1 << 24, 1 << 19

// workload is recorded traffic as the simulator takes it. Times are milliseconds. It keeps nothing for each request
// but its row, since there may be a million.
type workload struct {
	table     *store.Selection
	servers   []*store.Server
	replica   map[*store.Server]int // the place of each
	rows      store.Rows            // in order of their starts
	links     []store.Link          // one for each row, or nil if nothing says what they share
	continues []bool                // the same: whether it is a conversation's next turn
	skipped   int                   // requests whose size is unknown, or cannot be
	pace      pace                  // at which they were sent
	// borrowed says that they went to another engine, or to none, so that their recorded times say nothing of this one.
	borrowed bool

	step              float64 // the length of a plain one
	tokensPerStep     float64
	usualIn, usualOut float64 // outside the engine, for the requests that do not show theirs
	usualTransfer     float64 // the same
}

// computedElsewhere reports whether a request's prompt came from a prefill pod. It takes room here, and no work.
func computedElsewhere(r *store.Row) bool { return r.Asks&record.AsksKV != 0 }

// transfer is how long such a request waited for its prompt to come. The ledger takes that for work, or for a wait for room.
func transfer(r *store.Row) stats.Value {
	if !computedElsewhere(r) {
		return 0
	}
	return r.Causes.Own + r.Causes.Others + r.Causes.NoRoom + r.Causes.Unexplained
}

func wayIn(r *store.Row) stats.Value { return stats.Value(r.Headers() - r.Start).If(r.TTFT) }

func wayOut(r *store.Row) stats.Value { return (r.Causes.Outside - wayIn(r)).If(r.Causes.Own) }

// newWorkload takes rows of some servers.
func newWorkload(t *store.Selection, servers []*store.Server, rows store.Rows, step float64) *workload {
	w := &workload{
		table: t, servers: servers, replica: map[*store.Server]int{}, step: step, tokensPerStep: tokensPerStep(servers),
		usualIn: stats.Value(rows.Quantile(0.5, wayIn)).Or(0), usualOut: stats.Value(rows.Quantile(0.5, wayOut)).Or(0),
		usualTransfer: stats.Value(rows.Quantile(0.5, transfer)).Or(0),
	}
	for i, server := range servers {
		w.replica[server] = i
	}
	w.rows = slices.DeleteFunc(slices.Clone(rows), func(r *store.Row) bool {
		if reachedEngine(r) && !possible(r) {
			w.skipped++
		}
		return !reachedEngine(r) || !possible(r)
	})
	w.pace = recordedPace(w.rows)
	return w.with(w.rows, nil)
}

// reachedEngine is false for a request that had no prompt, was turned down, or got lost on its way.
func reachedEngine(r *store.Row) bool { return !r.Session() && (!r.Failed || r.HadChunk) }

func possible(r *store.Row) bool {
	return r.Size() >= 0 && r.Size() <= longestPrompt && r.Output.Or(0) <= longestOutput
}

// tokenGaps is what a record's TPOT divided by.
func tokenGaps(r *store.Row) float64 {
	return max(1, (r.ITLMean * r.ITLCount / r.TPOT).Or(r.Output.Or(1)-1))
}

// with returns a workload of some of the rows, in which those that are mended have prompts that did not change.
func (w workload) with(rows store.Rows, mended func(*store.Row) bool) *workload {
	w.rows, w.links = rows, w.table.Lineage(rows, mended)
	w.continues = findTurns(rows, w.links)
	return &w
}

// findTurns takes a request for a conversation's next turn if it is the first to repeat most of what another added. Later ones
// branch off, as from a system prompt. A few tokens may be the error in what two prompts share.
func findTurns(rows store.Rows, links []store.Link) (continues []bool) {
	const leastTokens = 64
	continues, continued := make([]bool, len(rows)), make([]bool, len(rows))
	for i, link := range links {
		before := float64(links[link.Parent].Shared)
		if float64(link.Shared)-before >= max(leastTokens, (float64(rows[link.Parent].Size())-before)/2) && !continued[link.Parent] {
			continues[i], continued[link.Parent] = true, true
		}
	}
	return continues
}

func (w *workload) replicaOf(row int) int { return w.replica[w.table.Server(w.rows[row])] }

// prompt is that of the request at a place among rounds of the rows. Rounds share nothing.
func (w *workload) prompt(place int) model.Prompt {
	i := place % len(w.rows)
	key := func(row int) uint64 { return uint64(place - i + row + 1) }
	p := model.Prompt{Tokens: int(w.rows[i].Size()), Key: key(i)}
	if computedElsewhere(w.rows[i]) {
		p.Cached = p.Tokens
		return p
	}
	if w.links == nil {
		p.Cached = int(w.table.Hits(w.rows[i]))
		return p
	}
	for ancestor, tokens := range store.Ancestry(w.links, i) {
		p.Shared = append(p.Shared, model.Block{Key: key(ancestor), Length: tokens})
	}
	slices.Reverse(p.Shared)
	p.Cached = int(w.links[i].Cached)
	return p
}

// request makes the one at such a place, without its arrival.
func (w *workload) request(place int) model.Request {
	i := place % len(w.rows)
	r := w.rows[i]
	request := model.Request{
		Prompt: w.prompt(place), Replica: w.replicaOf(i), Continues: w.continues[i], Steps: int(math.Round(r.Output.Or(1) / w.tokensPerStep)),
		Priority: int(r.Priority), Hidden: int(math.Round(r.Phase(record.Withheld) / max(w.step, r.TPOT.Or(0)))),
	}
	if r.CountedInChunks() {
		request.Steps = int(r.Output.Or(1)*w.chunkSteps(r)) + request.Hidden
	}
	request.Steps = max(request.Steps, request.Hidden+1)
	if r.Aborted && !r.TTFT.Known() {
		request.Patience, request.Steps = max(1, r.Duration.Or(0)-w.usualIn), 1+int(r.Duration.Or(0)/w.step)
	}
	request.Steps = min(request.Steps, longestOutput)
	return request
}

// asRecorded is the recorded replicas, each with its own requests.
func (w *workload) asRecorded(server model.Server) model.Fleet {
	return model.Fleet{Server: server, Replicas: len(w.servers), Routing: model.Pinned}
}

// length is the time from the first start to the last.
func (w *workload) length() float64 { return max(1, w.rows[len(w.rows)-1].Start-w.rows[0].Start) }

// rate is the requests in a second.
func (w *workload) rate() float64 { return 1e3 * float64(len(w.rows)-1) / w.length() }

// period is the time after which the recording begins again when it is repeated.
func (w *workload) period() float64 {
	return w.length() * float64(len(w.rows)) / float64(max(1, len(w.rows)-1))
}

// tokensPerStep is over 1 with speculative decoding. vLLM times each of a sequence's steps once.
func tokensPerStep(servers []*store.Server) float64 {
	var tokens stats.Average
	for _, server := range servers {
		tokens.Merge(server.Intervals.Average(func(in *store.Interval) stats.Average {
			return stats.Average{Sum: in.OutputTokens.Or(0), Weight: in.ITL.Average().Weight + in.TTFT.Average().Weight}
		}))
	}
	if ratio := tokens.Mean(); ratio > 1.1 && ratio < 20 {
		return ratio
	}
	return 1
}

// chunkSteps is how many steps each of a stream's chunks took: over 1 with --stream-interval.
func (w *workload) chunkSteps(r *store.Row) float64 {
	steps := math.Round(float64(r.ITLMedian) / w.step)
	if w.table.Kind(r).StepClock == record.Mismatch && steps >= 2 && r.ITLMean < 1.5*r.ITLMedian && r.Causes.Others < r.ITLMedian {
		return steps
	}
	return 1
}
