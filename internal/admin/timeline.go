package admin

import (
	"cmp"
	"errors"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	longestTimeline = time.Hour
	// timelineSteps is about how many steps of each engine a reply has. Shorter ones are merged.
	timelineSteps = 4000
	timelineLives = 1000
	// mergedSteps is the letter of several steps that were made one, beside those of a ledger line.
	mergedSteps = 'm'
)

// timeline is the reply of /api/timeline. Its instants are Unix milliseconds.
type timeline struct {
	Runs  []run  `json:"runs"`
	Lives []life `json:"lives"`
	// Requests is how many were open. Lives has those that waited, or made others wait, longest.
	Requests int `json:"requests"`
	// Senders are what each sender field is an index of. They are as the labels of a finding's party.
	Senders []map[string]string `json:"senders"`
	// Looks has for each of those its place in the order of all senders' first requests, so that it keeps its colour.
	Looks   []int    `json:"looks"`
	Ignored []string `json:"ignored_parameters,omitempty"`

	table    *store.Table
	senders  store.Senders
	senderAt map[string]int
}

// run is a ledger line, with the sender of each prompt.
type run struct {
	Instance    string            `json:"instance,omitempty"`
	Engine      int               `json:"engine"`
	Start       float64           `json:"start"`
	Kinds       string            `json:"kinds"`
	Steps       []float64         `json:"steps_ms"`
	Sequences   []int             `json:"sequences"`
	Prompts     []shownPrompt     `json:"prompts"`
	Unexplained []record.StepPart `json:"unexplained,omitempty"`
}

type shownPrompt struct {
	record.StepPart
	Sender int `json:"sender"` // -1 if the request is no longer held, or not for the reader to know
}

type life struct {
	ID       string         `json:"id"`
	Sender   int            `json:"sender"`
	Start    float64        `json:"start"`
	TTFT     *float64       `json:"ttft_ms,omitempty"`
	Duration float64        `json:"duration_ms"`
	Stream   bool           `json:"stream"`
	Outcome  record.Outcome `json:"outcome,omitempty"`
	Weight   float64        `json:"weight_ms"`
}

func (p *Routes) timeline(q question) (any, error) {
	span := q.to.Sub(q.from)
	if span > longestTimeline {
		return nil, errors.New("a timeline is of an hour at most; give since and until, or a shorter window")
	}
	return p.timelineOf(q, float64(span.Milliseconds())/timelineSteps, timelineLives)
}

// timelineOf merges the steps that are shorter than some milliseconds.
func (p *Routes) timelineOf(q question, shortest float64, mostLives int) (*timeline, error) {
	q.Since, q.Until, q.WhileOpen = q.from, q.to, true
	s, held, err := p.selection(q)
	if err != nil {
		return nil, err
	}
	t := &timeline{
		Runs: []run{}, Lives: []life{}, Senders: []map[string]string{}, Ignored: q.ignored,
		table: s.Table, senders: s.Senders(), senderAt: map[string]int{},
	}
	type weighed struct {
		*record.Request
		weight float64
	}
	records := held.Records()
	open := make([]weighed, 0, len(records))
	for _, r := range budget.Paced(records) {
		if q.Takes(r) {
			open = append(open, weighed{r, stats.Round(store.Weight(r))})
		}
	}
	budget.SortFunc(open, func(a, b weighed) int { return cmp.Or(cmp.Compare(b.weight, a.weight), cmp.Compare(a.ID, b.ID)) })
	t.Requests = len(open)
	for _, r := range budget.Paced(open[:min(len(open), mostLives)]) {
		t.Lives = append(t.Lives, life{
			ID: r.ID, Sender: t.sender(r.ID), Start: store.Millis(r.Time), TTFT: r.TTFT, Duration: *cmp.Or(r.Duration, new(0.0)),
			Stream: r.Stream, Outcome: r.Outcome, Weight: r.weight,
		})
	}
	for _, line := range held.Ledger {
		budget.Rest()
		if q.TakesLedger(line) {
			t.Runs = append(t.Runs, t.runOf(line, shortest))
		}
	}
	t.findLooks()
	return t, nil
}

func (t *timeline) findLooks() {
	t.Looks = make([]int, len(t.Senders))
	seen, lacking := map[string]bool{}, len(t.Senders)
	for _, rows := range []store.Rows{t.table.All, t.table.Open} {
		for _, r := range rows.Each() {
			if lacking == 0 {
				return
			}
			name := t.senders.Key(r)
			if place, shown := t.senderAt[name]; shown && !seen[name] {
				t.Looks[place], lacking = len(seen), lacking-1
			}
			seen[name] = true
		}
	}
}

func (t *timeline) sender(id string) int {
	r := t.table.Nameable(id)
	if r == nil {
		return -1
	}
	name := t.senders.Key(r)
	if _, known := t.senderAt[name]; !known {
		t.senderAt[name], t.Senders = len(t.Senders), append(t.Senders, t.senders.Of(r))
	}
	return t.senderAt[name]
}

func (t *timeline) runOf(line *record.Ledger, shortest float64) run {
	r := run{Instance: line.Instance, Engine: line.Engine, Start: store.Millis(line.Time), Prompts: []shownPrompt{}}
	var kinds []byte
	places := make([]int, len(line.Steps)) // of each step, in the run
	for i, ms := range line.Steps {
		last := len(kinds) - 1
		if last >= 0 && r.Steps[last]+ms < shortest {
			kinds[last], r.Steps[last], r.Sequences[last] = mergedSteps, stats.Round(r.Steps[last]+ms), max(r.Sequences[last], line.Sequences[i])
		} else {
			kinds, r.Steps, r.Sequences = append(kinds, line.Kinds[i]), append(r.Steps, ms), append(r.Sequences, line.Sequences[i])
		}
		places[i] = len(kinds) - 1
	}
	r.Kinds = string(kinds)
	// In a merged step, each sender's prompts are one, under the id of the longest.
	longest := map[[2]int]struct {
		place int
		ms    float64
	}{}
	for _, part := range line.Prompts {
		next := shownPrompt{record.StepPart{Step: places[part.Step], ID: part.ID, Ms: part.Ms}, t.sender(part.ID)}
		if !t.table.Shows(t.table.Find(part.ID)) {
			next.ID = ""
		}
		key := [2]int{next.Step, next.Sender}
		before, again := longest[key]
		if !again || kinds[next.Step] != mergedSteps {
			before.place, r.Prompts = len(r.Prompts), append(r.Prompts, next)
		} else {
			r.Prompts[before.place].Ms = stats.Round(r.Prompts[before.place].Ms + part.Ms)
		}
		if part.Ms > before.ms {
			before.ms, r.Prompts[before.place].ID = part.Ms, next.ID
		}
		longest[key] = before
	}
	for _, part := range line.Unexplained {
		r.Unexplained = append(r.Unexplained, record.StepPart{Step: places[part.Step], Ms: part.Ms})
	}
	return r
}
