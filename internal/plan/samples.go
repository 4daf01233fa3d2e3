package plan

import (
	"maps"
	"slices"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/model"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// How far off a prompt's uncached tokens may be, as a share: if they are from its body, and if the
// cache's hits on it are known only from vLLM's totals.
const estimateDoubt, hitDoubt = 0.06, 2.0

// pictureDoubt is how far off they may be, in tokens, if the hits are inferred.
const pictureDoubt = 60

// sampler reads one server's ledger as work and the time that it took.
type sampler struct {
	table   *store.Table
	server  *store.Server
	rows    store.Rows // the server's
	longest float64    // of their durations
	prompts map[string]*prompt

	seen, estimated []model.Sample // plain steps
	worked          []model.Sample
	limits          limits
}

// prompt is one request's, while its steps are read.
type prompt struct {
	row          *store.Row
	tokens       float64 // uncached; NaN if unknown
	ms, msSoFar  float64
	steps, begun int
}

// limits are the most that the engine was seen to do.
type limits struct {
	chunks        []float64 // the tokens of a prompt in a step that left it unfinished
	stepTokens    float64
	sequences     int
	ahead, behind int // lines with steps planned ahead, and without
}

func (l *limits) merge(o limits) {
	l.chunks, l.stepTokens, l.sequences = append(l.chunks, o.chunks...), max(l.stepTokens, o.stepTokens), max(l.sequences, o.sequences)
	l.ahead, l.behind = l.ahead+o.ahead, l.behind+o.behind
}

func newSampler(t *store.Table, server *store.Server, rows store.Rows, lines []*record.Ledger) *sampler {
	s := &sampler{table: t, server: server, rows: rows, prompts: map[string]*prompt{}}
	for _, r := range rows {
		s.longest = max(s.longest, r.Duration.Or(0))
	}
	for _, line := range lines {
		for _, part := range line.Prompts {
			p := s.prompt(part.ID)
			p.ms, p.steps = p.ms+max(part.Ms, 0.01), p.steps+1
		}
	}
	open := map[int]*episode{}
	for _, line := range lines {
		if open[line.Engine] == nil {
			open[line.Engine] = new(episode)
		}
		s.read(line, open[line.Engine])
	}
	for _, engine := range slices.Sorted(maps.Keys(open)) {
		s.close(open[engine], nil)
	}
	return s
}

func (s *sampler) prompt(id string) *prompt {
	p := s.prompts[id]
	if p == nil {
		p = &prompt{row: s.table.Find(id), tokens: float64(stats.Unknown)}
		// One that was cancelled may not have been finished.
		if p.row != nil && (p.row.HadChunk || p.row.OK) {
			if p.tokens = max(1, float64(s.table.Uncached(p.row))); computedElsewhere(p.row) {
				p.tokens = 1
			}
		}
		s.prompts[id] = p
	}
	return p
}

// episode is the steps from some prompts' start to where none is left unfinished. Only there are the
// tokens exactly known.
type episode struct {
	model.Sample
	sizeDoubt    stats.Average // of its prompts, weighed by their times
	spoilt, done bool
}

// close ends an episode whose prompts are done. If a plain step follows it is taken in: a step with a
// first token is seen a little later than others, which the next one makes up for.
func (s *sampler) close(e *episode, plain *model.Sample) {
	if !e.done {
		return
	}
	if plain != nil {
		e.Steps, e.Ms = append(e.Steps, plain.Steps...), append(e.Ms, plain.Ms...)
	}
	if e.SizeDoubt = stats.Value(e.sizeDoubt.Mean()).Or(0); !e.spoilt {
		s.worked = append(s.worked, e.Sample)
	}
	*e = episode{}
}

func (s *sampler) read(line *record.Ledger, e *episode) {
	budget.Pause()
	parts, unexplained := map[int][]record.StepPart{}, map[int]bool{}
	for _, part := range line.Prompts {
		parts[part.Step] = append(parts[part.Step], part)
	}
	for _, part := range line.Unexplained {
		unexplained[part.Step] = true
	}
	if line.Ahead {
		s.limits.ahead++
	} else {
		s.limits.behind++
	}
	at := store.Millis(line.Time)
	running := s.runningDuring(at, at+stats.Sum(line.Steps))
	var context float64
	for i, ms := range line.Steps {
		if i%8 == 0 || len(running) < 64 {
			context = meanContext(running, at+ms)
		}
		kind, work := line.Kinds[i], model.Work{Sequences: float64(line.Sequences[i]), Context: float64(line.Sequences[i]) * context}
		s.limits.sequences = max(s.limits.sequences, line.Sequences[i])
		switch {
		case len(parts[i]) > 0:
			s.close(e, nil)
			e.spoilt = e.spoilt || unexplained[i]
			s.addStep(e, kind, work, parts[i], at, ms)
		case unexplained[i] || line.Sequences[i] <= 0:
			s.close(e, nil)
		case kind == record.SeenStep:
			s.seen = append(s.seen, model.Sample{Steps: []model.Work{work}, Ms: []float64{ms}})
			s.close(e, &s.seen[len(s.seen)-1])
		case kind == record.EstimatedStep:
			s.close(e, nil)
			s.estimated = append(s.estimated, model.Sample{Steps: []model.Work{work}, Ms: []float64{ms}})
		}
		at += ms
	}
}

// addStep adds a step with prompt work to an episode. Each prompt's tokens are spread over its steps as its time was.
func (s *sampler) addStep(e *episode, kind byte, work model.Work, parts []record.StepPart, at, ms float64) {
	var promptMs, transferMs float64 // the second is part of the first
	unfinished := false
	for _, part := range parts {
		p, partMs := s.prompts[part.ID], max(part.Ms, 0.01)
		done := p.tokens * p.msSoFar / p.ms
		promptMs, p.msSoFar, p.begun = promptMs+partMs, p.msSoFar+partMs, p.begun+1
		unfinished = unfinished || p.begun < p.steps
		if !stats.Value(p.tokens).Known() {
			e.spoilt = true
			continue
		}
		if computedElsewhere(p.row) {
			transferMs += partMs
		}
		tokens := p.tokens * partMs / p.ms
		work.AddChunk(tokens, p.row.Size().Or(0)-p.tokens+done)
		e.sizeDoubt.Merge(stats.Average{Sum: s.sizeDoubt(p.row) * partMs, Weight: partMs})
		if p.begun < p.steps && kind == record.SeenStep && partMs > ms/4 && p.row.Stream {
			s.limits.chunks = append(s.limits.chunks, tokens)
		}
	}
	if kind == record.SeenStep {
		s.limits.stepTokens = max(s.limits.stepTokens, work.Prompt+work.Sequences)
	} else {
		// Its start was not seen, so there is only the ledger's word for its work. That is good on an idle engine.
		plain := s.server.PlainAt(at + ms).Or(ms - promptMs)
		ms, e.Doubt = plain+promptMs-transferMs, max(e.Doubt, 3)
		if work.Sequences > 1 {
			e.Doubt = max(e.Doubt, plain)
		} else {
			e.Woken = true
		}
	}
	e.Steps, e.Ms = append(e.Steps, work), append(e.Ms, ms)
	e.done = !unfinished
}

func (s *sampler) sizeDoubt(r *store.Row) (doubt float64) {
	if !r.Prompt.Known() {
		doubt = estimateDoubt
	}
	switch hitRate := s.table.HitRate(r).Or(0); {
	case !r.Cached.Known():
		doubt += hitDoubt * hitRate
	case !r.CachedReported() && r.Cached > pictureDoubt:
		doubt += pictureDoubt / max(pictureDoubt, float64(s.table.Uncached(r)))
	}
	return doubt
}

func (s *sampler) runningDuring(from, to float64) store.Rows {
	return slices.DeleteFunc(slices.Clone(s.rows.StartedBetween(from-s.longest, to)), func(r *store.Row) bool {
		return r.End() < from || !r.Size().Known() || !(r.Output > 0)
	})
}

// meanContext is the mean length of the sequences that were getting tokens at a time, or 0.
func meanContext(rows store.Rows, at float64) float64 {
	var context stats.Average
	for _, r := range rows {
		if first, end := r.Chunk(), r.End(); first <= at+10 && at < end {
			context.Add(r.Size() + r.Output*stats.Value(max(0, at-first)/max(1, end-first)))
		}
	}
	return stats.Value(context.Mean()).Or(0)
}
