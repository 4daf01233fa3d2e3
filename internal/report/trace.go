package report

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"strings"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// traceEvent is one of the Trace Event format's. Times are microseconds.
type traceEvent struct {
	Name     string         `json:"name"`
	Category string         `json:"cat,omitempty"`
	Phase    string         `json:"ph"`
	Start    int64          `json:"ts"`
	Length   int64          `json:"dur"`
	Process  int            `json:"pid"`
	Thread   int            `json:"tid"`
	Args     map[string]any `json:"args,omitempty"`
}

// tracer writes a trace as it goes, since one can be far larger than the table that it shows.
type tracer struct {
	table    *store.Selection
	out      *bufio.Writer
	events   int
	from, to float64
	ends     map[row]float64 // of each engine's last step
}

// row is a track of the viewer's.
type row struct{ process, thread int }

// WriteTrace writes the ledger and the selected requests in the Trace Event format, with a row for each
// engine and each request. The table must have kept its ledger.
func WriteTrace(w io.Writer, table *store.Selection) error {
	t := &tracer{table: table, out: bufio.NewWriter(w), ends: map[row]float64{}}
	requests := table.WithRunning()
	total := table.Total()
	t.from, t.to = total.From, total.To
	fmt.Fprintf(t.out, `{"displayTimeUnit":"ms","otherData":{"start":%q},"traceEvents":[`, store.Time(t.from).Format(time.RFC3339Nano))
	processes := map[*store.Server]int{}
	for i, server := range table.SelectedServers() {
		engines := 2*i + 1
		processes[server] = engines + 1
		t.name("process", row{engines, 0}, "engines of "+server.Instance)
		t.name("process", row{engines + 1, 0}, "requests to "+server.Instance)
		for engine := range server.Engines {
			t.name("thread", row{engines, engine + 1}, fmt.Sprint("engine ", engine))
		}
		for _, line := range server.Ledger {
			t.steps(row{engines, line.Engine + 1}, line)
		}
	}
	for i, r := range requests {
		t.request(row{processes[table.Server(r)], 1000 + i}, r) // no thread's id is a process's or an engine's
	}
	fmt.Fprint(t.out, "\n]}\n")
	return t.out.Flush() // which reports any error before it too
}

func (t *tracer) write(e traceEvent) {
	if t.events > 0 {
		fmt.Fprint(t.out, ",")
	}
	t.events++
	text, _ := json.Marshal(e) // it holds only text and finite numbers
	fmt.Fprintf(t.out, "\n%s", text)
}

// name names a process or a thread, and keeps it in the order of its id.
func (t *tracer) name(of string, r row, name string) {
	t.write(traceEvent{Name: of + "_name", Phase: "M", Process: r.process, Thread: r.thread, Args: map[string]any{"name": name}})
	t.write(traceEvent{Name: of + "_sort_index", Phase: "M", Process: r.process, Thread: r.thread, Args: map[string]any{"sort_index": r.process + r.thread}})
}

// slice rounds both ends, so that slices that touch or nest still do.
func (t *tracer) slice(r row, category, name string, from, to float64, args map[string]any) {
	start, end := int64(math.Round((max(from, t.from)-t.from)*1e3)), int64(math.Round((to-t.from)*1e3))
	if end > start {
		t.write(traceEvent{name, category, "X", start, end - start, r.process, r.thread, args})
	}
}

var stepNames = map[byte]string{record.SeenStep: "step", record.EstimatedStep: "step (estimated)", record.SeveralSteps: "steps (not told apart)"}

func (t *tracer) steps(r row, line *record.Ledger) {
	parts := make([][]record.StepPart, len(line.Steps))
	for _, list := range [][]record.StepPart{line.Prompts, line.Unexplained} {
		for _, part := range list {
			parts[part.Step] = append(parts[part.Step], part)
		}
	}
	end := store.Millis(line.Time)
	for i, ms := range line.Steps {
		// The lag's estimate moves between lines, and the viewer drops slices that overlap.
		start := max(end, t.ends[r])
		end += ms
		name, shown := stepNames[line.Kinds[i]]
		if !shown || end < t.from || start > t.to {
			continue
		}
		t.ends[r] = max(start, end)
		t.slice(r, "step", name, start, end, map[string]any{"sequences": line.Sequences[i]})
		for _, part := range parts[i] {
			t.part(r, part, start, min(end, start+part.Ms))
			start += part.Ms
		}
	}
}

func (t *tracer) part(r row, part record.StepPart, from, to float64) {
	if part.ID == "" {
		t.slice(r, "unexplained", "unexplained", from, to, nil)
		return
	}
	// The viewer colours by name, so that each team has a colour.
	owner, args := t.table.Nameable(part.ID), map[string]any{}
	if t.table.Shows(owner) {
		args["id"] = part.ID
	}
	t.slice(r, "prompt", strings.TrimSuffix("prompt: "+store.LabelText(t.table.Senders().Of(owner)), ": "), from, to, args)
}

func (t *tracer) request(r row, request *store.Row) {
	source, id := t.table.Kind(request), request.ID.String()
	t.name("thread", r, strings.TrimSpace(shortID(id)+" "+store.LabelText(t.table.Labels(request))))
	args := map[string]any{"id": id, "model": source.Model, "outcome": source.Outcome}
	for c, ms := range request.Causes.Values() {
		if ms.Known() {
			args[record.Cause(c).String()+"_ms"] = stats.Round(float64(ms))
		}
	}
	if size := request.Size(); size.Known() {
		args["prompt_tokens"] = size
	}
	end := request.End()
	t.slice(r, "request", source.Endpoint, request.Start, end, args)
	if !request.TTFT.Known() {
		return
	}
	at := request.Start
	for p := range record.PhaseCount {
		next := min(end, at+request.Phase(p))
		t.slice(r, "phase", p.String(), at, next, nil)
		at = next
	}
	t.slice(r, "phase", "decode", at, end, nil)
}
