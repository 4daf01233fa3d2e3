package foreign

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// arrays is one run of vllm bench serve or of SGLang's benchmark, which list each figure for all requests in turn. Times are seconds.
type arrays struct {
	settings                        map[string]string
	seconds                         float64
	prompts, outputs, ttfts, starts []float64
	gaps                            []streamGaps
	completed                       float64
	unfailed                        int // that have no error. A request can fail without one
	failed                          []bool
}

// streamGaps are one request's, with what it takes to leave out the first or the last.
type streamGaps struct {
	packed      gaps
	count       int
	ms          float64
	first, last float64 // seconds
}

// labelOf has the settings that become labels.
var labelOf = map[string]string{"max_concurrency": "concurrency", "request_rate": "rate", "label": "label", "tag": "label", "dataset_name": "dataset"}

// undated is when a run is taken to have begun if its file does not say.
var undated = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func readArrays(d *document, add func(*run)) error {
	after, number := store.Millis(undated), 0
	return d.each(func() error {
		a := &arrays{settings: map[string]string{}}
		if err := d.members(func(key string) error { return a.read(d, key) }); err != nil {
			return err
		}
		r, err := a.run(after)
		if err != nil {
			return err
		}
		if number++; number > 1 || d.More() {
			r.labels["run"] = fmt.Sprint(number)
		}
		after += 1e3*a.seconds + 60e3
		add(r)
		return nil
	})
}

func (a *arrays) read(d *document, key string) error {
	if list := map[string]*[]float64{"input_lens": &a.prompts, "output_lens": &a.outputs, "ttfts": &a.ttfts, "start_times": &a.starts}[key]; list != nil {
		var numbers []*float64
		err := d.value(&numbers)
		*list = make([]float64, len(numbers))
		for i, n := range numbers {
			(*list)[i] = *cmp.Or(n, new(math.NaN()))
		}
		return err
	}
	switch {
	case key == "completed":
		return d.value(&a.completed)
	case key == "duration":
		return d.value(&a.seconds)
	case key == "itls":
		var seconds []float64
		return d.elements(func() error {
			seconds = seconds[:0]
			err := d.value(&seconds)
			g := streamGaps{count: len(seconds)}
			if g.packed, g.ms = packGaps(seconds, 1e3); g.count > 0 {
				g.first, g.last = seconds[0], seconds[g.count-1]
			}
			a.gaps = append(a.gaps, g)
			return err
		})
	case key == "errors":
		return d.elements(func() error {
			var text string
			err := d.value(&text)
			a.failed = append(a.failed, text != "")
			return err
		})
	case labelOf[key] != "", key == "date", key == "backend", key == "model_id":
		var value any
		err := d.value(&value)
		switch value.(type) {
		case string, float64:
			a.settings[key] = record.Text(fmt.Append(nil, value), 128)
		}
		return err
	default:
		return d.skip()
	}
}

// run makes the requests. If the file has no date, they begin at a given time.
func (a *arrays) run(begins float64) (*run, error) {
	n, backend := len(a.ttfts), a.settings["backend"]
	for _, length := range []int{len(a.prompts), len(a.outputs), len(a.starts), len(a.gaps), len(a.failed)} {
		if n > 0 && length != 0 && length != n {
			return nil, errors.New("its lists do not all have an element for each request")
		}
	}
	r := &run{model: a.settings["model_id"], endpoint: "completions", labels: map[string]string{}, untimed: len(a.starts) == 0, requests: make([]request, n)}
	if strings.Contains(backend, "chat") {
		r.endpoint = "chat"
	}
	if strings.HasPrefix(backend, "sglang") {
		r.dialect = engine.SGLang().Kind
	} else if backend != "" && !strings.HasPrefix(backend, "vllm") && !strings.HasPrefix(backend, "openai") {
		r.dialect = engine.OtherKind
	}
	for key, label := range labelOf {
		if value := a.settings[key]; !slices.Contains([]string{"", "0", "-1", "inf"}, value) { // those mean no limit
			r.labels[label] = value
		}
	}
	// The date is of the run's end, in a zone that the file does not name.
	if ended, err := time.Parse("20060102-150405", a.settings["date"]); err == nil {
		begins = store.Millis(ended) - 1e3*a.seconds
	}
	a.unfailed = n - len(slices.DeleteFunc(slices.Clone(a.failed), func(failed bool) bool { return !failed }))
	for i := range r.requests {
		if math.IsNaN(at(a.starts, i, 0)) || (math.IsNaN(a.ttfts[i]) && !at(a.failed, i, false)) {
			return nil, fmt.Errorf("%w: ttfts or start_times holds a null", errImpossible)
		}
		r.requests[i] = a.request(i)
	}
	a.place(r.requests, begins)
	for i := range r.requests {
		if err := r.requests[i].check(); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func at[T any](list []T, i int, otherwise T) T {
	if i < len(list) {
		return list[i]
	}
	return otherwise
}

func (a *arrays) request(i int) request {
	unknown := float64(stats.Unknown)
	r := request{
		headers: stats.Unknown, ttft: stats.Unknown, last: stats.Unknown, duration: stats.Unknown, outcome: record.OK,
		prompt: stats.Value(at(a.prompts, i, unknown)), output: stats.Value(at(a.outputs, i, unknown)),
	}
	if at(a.failed, i, false) || (a.ttfts[i] == 0 && a.completed < float64(a.unfailed)) { // the tool leaves it out of its figures
		r.outcome, r.output = record.StreamError, stats.Unknown
		return r
	}
	r.ttft = stats.Value(1e3 * a.ttfts[i])
	if len(a.gaps) == 0 {
		return r
	}
	g := a.gaps[i]
	r.gaps, r.last = g.packed, r.ttft+stats.Value(g.ms)
	r.duration = r.last
	// A chunk that is no token comes with the first or the last: a chat's role, or the reason for finishing.
	const together = 1e-3
	if extra := stats.Value(g.count) >= r.output && g.count > 1; extra && g.first < min(together, g.last) {
		first, rest := g.packed.next()
		second, rest := rest.next()
		r.gaps, _ = packGaps([]float64{(first + second).Seconds()}, 1e3)
		r.gaps = append(r.gaps, rest...)
	} else if last, _ := packGaps([]float64{g.last}, 1e3); extra && g.last < together {
		r.gaps = g.packed[:len(g.packed)-len(last)]
	}
	a.gaps[i].packed = nil
	return r
}

// place gives the requests their starts. Without any in the file they are spread evenly, so that the last ends with the run.
func (a *arrays) place(requests []request, begins float64) {
	if sent := slices.DeleteFunc(slices.Clone(a.starts), func(s float64) bool { return s == 0 }); len(a.starts) > 0 {
		first := slices.Min(append(sent, slices.Max(a.starts)))
		if a.starts[0] == 0 && requests[0].outcome == record.OK { // they count from the run's start
			first = 0
		}
		for i := range requests {
			requests[i].start = begins + 1e3*max(0, a.starts[i]-first)
		}
		return
	}
	apart := 1e3 * a.seconds
	for i := 1; i < len(requests); i++ {
		apart = min(apart, (1e3*a.seconds-requests[i].duration.Or(0))/float64(i))
	}
	for i := range requests {
		requests[i].start = begins + float64(i)*max(0.001, apart)
	}
}
