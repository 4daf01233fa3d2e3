package clickhouse

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// The hops, by which totals count a request once though several proxies recorded it.
const (
	innerHop    = ""         // the proxy before the engine that answered
	frontHop    = "front"    // one before a balancer
	prefillHop  = "prefill"  // one before a prefill pod
	unservedHop = "unserved" // a front, for a request that failed without reaching another
)

func hopOf(r *record.Request) string {
	switch {
	case r.UpstreamID == "" && r.Dialect == engine.BalancerKind && r.Outcome.Failed():
		return unservedHop
	case r.UpstreamID != "" || r.Dialect == engine.BalancerKind:
		return frontHop
	case r.Asked != nil && r.Asked.KVTransfer == record.SendsKV && !r.Outcome.Failed():
		return prefillHop
	default:
		return innerHop
	}
}

// traits are what lines are filtered by.
type traits struct {
	kind, hop, instance, model, endpoint, outcome string
	labelNames, labelValues                       []string
}

func (t *traits) columns() []any {
	return []any{t.kind, t.hop, t.instance, t.model, t.endpoint, t.outcome, t.labelNames, t.labelValues}
}

// values returns those that are not empty, by their names.
func (t *traits) values() map[string]string {
	values := map[string]string{}
	set := func(name, value string) {
		if value != "" {
			values[name] = value
		}
	}
	for i, name := range t.labelNames {
		set(name, t.labelValues[i])
	}
	set(store.ByModel, t.model)
	set(store.ByEndpoint, t.endpoint)
	set(store.ByInstance, t.instance)
	return values
}

// row is a line as it is stored.
type row struct {
	traits
	time        int64
	key, series uint64 // key is the same for two copies of a line
	id          string
	ids         []uint64
	// These are for sorting. An unknown one is NaN.
	waited, ttft, tpot, duration, delayed, prompt stats.Value

	figures []uint32
	amounts []float32
	line    string
}

func (r *row) slot() uint32 { return uint32(r.time / slotMicros) }

func (r *row) day() uint32 { return uint32(r.time / dayMicros) }

func (r *row) columns() []any {
	return append([]any{
		r.slot(), r.time, r.key, r.series, r.id, r.ids,
		float32(r.waited), float32(r.ttft), float32(r.tpot), float32(r.duration), float32(r.delayed), float32(r.prompt),
		r.figures, r.amounts, r.line,
	}, r.traits.columns()...)
}

// newRow takes a request that has ended, an engine line or a ledger line, and its text.
func newRow(line any, text []byte) (*row, error) {
	unknown := stats.Unknown
	r := &row{line: string(text), waited: unknown, ttft: unknown, tpot: unknown, duration: unknown, delayed: unknown, prompt: unknown}
	var at time.Time
	switch l := line.(type) {
	case *record.Request:
		at, r.key = l.Time, requestKey(l)
		r.setRequest(l)
	case *record.Engine:
		at, r.kind, r.instance = l.Time, record.EngineKind, l.Instance
		r.key = keyOf(r.kind, at, l.Instance, cmp.Or(l.Started, &at).UnixMicro())
		setFigures(r, engineFigures, store.EngineTallyOf(l))
	case *record.Ledger:
		at, r.kind, r.instance = l.Time, record.LedgerKind, l.Instance
		r.key = keyOf(r.kind, at, l.Instance, int64(l.Engine))
	}
	if r.time = at.UnixMicro(); r.time < always.from || r.time >= always.to {
		return nil, fmt.Errorf("a store takes times from 1970 to 2199, and not %s", at.Format(time.RFC3339))
	}
	return r, nil
}

// keyOf tells lines apart by what store.Table does.
func keyOf(kind string, at time.Time, name string, also int64) uint64 {
	return hash(fmt.Sprintf("%s %d %d %s", kind, at.UnixMicro(), also, name))
}

func requestKey(r *record.Request) uint64 {
	return keyOf(record.RequestKind, r.Time, cmp.Or(r.ID, r.Instance), 0)
}

func (r *row) setRequest(request *record.Request) {
	r.traits = traits{record.RequestKind, hopOf(request), request.Instance, request.Model, request.Endpoint, string(request.Outcome), sortedKeys(request.Labels), nil}
	for _, name := range r.labelNames {
		r.labelValues = append(r.labelValues, request.Labels[name])
	}
	r.id = request.ID
	for _, id := range []string{request.ID, request.RequestID, request.TraceID, request.ResponseID, request.UpstreamID} {
		if id != "" {
			r.ids = append(r.ids, hash(id))
		}
	}
	r.waited, r.ttft, r.tpot = store.Waited(request), stats.ValueOf(request.TTFT), stats.ValueOf(request.TPOT)
	r.duration, r.delayed = stats.ValueOf(request.Duration), stats.ValueOf(request.DelayedOthers)
	if tokens := request.Tokens; tokens != nil {
		r.prompt = stats.ValueOf(cmp.Or(tokens.Prompt, tokens.PromptEstimate))
	}
	const usualFigures = 48
	r.figures, r.amounts = append(make([]uint32, 0, usualFigures), outcomeName(request.Outcome).key(0)), append(make([]float32, 0, usualFigures), 1)
	setFigures(r, requestFigures, store.TallyOf(request))
}

func hash(text string) uint64 {
	sum := sha256.Sum256([]byte(text))
	return binary.BigEndian.Uint64(sum[:])
}
