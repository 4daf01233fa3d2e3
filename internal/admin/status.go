package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

const (
	// present is how far back "now" reaches, and usual how far back its norms do.
	present, usual = 30 * time.Second, 5 * time.Minute
	// leastSilence is the shortest time without any token, in milliseconds, that is worth telling.
	leastSilence = 3000
	// failuresInARow is how many of the latest requests must have failed for that to be a run.
	failuresInARow = 3
)

// The states of an Engine.
const (
	EngineUp         = "up"
	EngineDown       = "down"       // it does not answer
	EngineUnreadable = "unreadable" // it answers, but not with metrics
	EngineUnasked    = "unasked"    // nothing has fetched its metrics lately
	EngineBalancer   = "balancer"   // there is none: a balancer or another proxy is behind this one
)

// Engine is what the last fetch of the engine's metrics showed.
type Engine struct {
	State   string   `json:"state"`
	Address string   `json:"address"` // without credentials
	Error   string   `json:"error,omitempty"`
	Models  []string `json:"models,omitempty"`
	// Tokens is how many it counted of late, if that is known.
	Tokens *float64 `json:"-"`
}

// status is the reply of /api/now. Of files, it is of all their time.
type status struct {
	Time     time.Time          `json:"time"`
	Live     bool               `json:"live"`
	Files    []string           `json:"files,omitempty"`
	Window   float64            `json:"window_ms"`
	Requests int                `json:"requests"`
	Running  int                `json:"running"`
	Waiting  analysis.Waiting   `json:"waiting"`
	TTFT     *analysis.Latency  `json:"ttft_ms,omitempty"`
	Causes   *analysis.Causes   `json:"causes,omitempty"`
	Phases   map[string]float64 `json:"phases_ms,omitempty"`
	Problems []problem          `json:"problems"`
	Followed []Followed         `json:"followed,omitempty"`
	Engine   *Engine            `json:"engine,omitempty"`
	FirstRun *firstRun          `json:"first_run,omitempty"`
}

// problem is something that is wrong now. Its cause is a finding's, or engine_down, no_metrics, silence, odd_replica or source_down.
type problem struct {
	Cause   string `json:"cause"`
	Severe  bool   `json:"severe"` // requests are not being served
	Text    string `json:"text"`
	Command string `json:"command,omitempty"`
}

// firstRun is there until the proxy has had a request.
type firstRun struct {
	BaseURL string `json:"base_url"`
	Curl    string `json:"curl,omitempty"` // absent while the engine is down
}

func (p *Routes) status(q question) (any, error) {
	now := p.reader.present()
	q.Since, q.Until = time.Time{}, time.Time{}
	if p.reader.live() {
		q.Since, q.Until, q.WhileOpen = now.Add(-present), now, true
	}
	q.narrowTo(p.reader.Scope)
	selected, held, err := p.selection(q)
	if err != nil {
		return nil, err
	}
	s := p.statusOf(p.diagnose(selected), now)
	if s.Live {
		s.Waiting = analysis.WaitingOf(held.Running, q.Query)
	}
	if p.proxy != nil {
		p.addEngine(s, held, q.host)
	}
	if p.reader.Followed != nil {
		s.addFollowed(p.reader.Followed())
	}
	slices.SortStableFunc(s.Problems, func(a, b problem) int { return cmp.Compare(a.rank(), b.rank()) })
	return s, nil
}

// addEngine adds what only the proxy itself knows. It is of all traffic: no filter hides a dead engine.
func (p *Routes) addEngine(s *status, held store.Lines, host string) {
	now, engine := s.Time, p.proxy.Engine()
	held.Slow, held.Requests = nil, slices.DeleteFunc(held.Requests, func(r *record.Request) bool { return now.Sub(r.End()) > usual })
	quiet := sinceOutput(held, now)
	for _, found := range []*problem{engineProblem(engine, quiet), failureRun(held, now), silence(held, engine, quiet, now)} {
		if found != nil {
			s.addProblem(*found)
		}
	}
	if s.Engine = &engine; len(held.Running) == 0 && p.proxy.Memory.Empty() {
		s.FirstRun = newFirstRun(p.proxy.BaseURL(host), engine)
	}
}

// addFollowed names each proxy that gives no records. That is severe if none does.
func (s *status) addFollowed(followed []Followed) {
	s.Followed = followed
	allDown := !slices.ContainsFunc(followed, func(f Followed) bool { return f.Error == "" })
	var down []problem
	for _, f := range followed {
		text := fmt.Sprintf("%s: %s.", f.Name, f.Error)
		if !f.Answered.IsZero() {
			text += " What it gave until " + f.Answered.UTC().Format(time.DateTime) + " UTC is kept."
		}
		if f.Error != "" {
			down = append(down, problem{Cause: "source_down", Severe: allDown, Text: text})
		}
	}
	s.Problems = append(down, s.Problems...)
}

func (p *Routes) statusOf(r *analysis.Report, now time.Time) *status {
	s := &status{Time: now, Requests: r.Requests, Running: r.Running, TTFT: r.TTFT, Causes: r.Causes, Problems: []problem{}}
	s.Live, s.Files, s.Window = p.reader.live(), p.reader.Names, float64(present.Milliseconds())
	if !s.Live {
		s.Window = float64(p.reader.To.Sub(p.reader.From).Milliseconds())
	}
	if r.Waterfall != nil {
		s.Phases = r.Waterfall.Mean.Phases
	}
	for _, f := range r.Findings {
		s.Problems = append(s.Problems, problem{Cause: f.Cause, Severe: f.Cause == "stuck", Text: f.Summary})
	}
	for _, replica := range r.Replicas {
		if replica.Odd != nil {
			s.Problems = append(s.Problems, problem{Cause: "odd_replica", Text: replica.Instance + ". " + replica.Odd.Why})
		}
	}
	return s
}

// addProblem leaves out what another says already.
func (s *status) addProblem(p problem) {
	has := func(cause string) func(problem) bool { return func(o problem) bool { return o.Cause == cause } }
	if p.Cause != "silence" || !slices.ContainsFunc(s.Problems, has("stuck")) {
		s.Problems = append(slices.DeleteFunc(s.Problems, has(p.Cause)), p)
	}
}

func (p problem) rank() int {
	switch {
	case p.Cause == "stuck":
		return 0
	case p.Severe:
		return 1
	default:
		return 2
	}
}

// sinceOutput is how long ago, in milliseconds, any request last had output. It is unknown if none has.
func sinceOutput(held store.Lines, now time.Time) stats.Value {
	least := stats.Unknown
	for _, r := range budget.Paced(held.Records()) {
		quiet := analysis.Silence(r)
		if r.Outcome == record.OK || r.Outcome == record.Unread {
			quiet = stats.Value(store.Millis(now) - store.Millis(r.End()))
		} else if r.Outcome != "" {
			continue
		}
		if quiet < least || !least.Known() {
			least = quiet
		}
	}
	return least
}

func engineProblem(e Engine, quiet stats.Value) *problem {
	check := "ttftproxy check --upstream " + shellWord(e.Address)
	switch {
	case e.State == EngineDown && !(quiet < leastSilence):
		return &problem{"engine_down", true, fmt.Sprintf("The engine at %s does not answer: %s.", e.Address, e.Error), check}
	case e.State == EngineDown, e.State == EngineUnreadable:
		return &problem{"no_metrics", false, fmt.Sprintf("The metrics of the engine at %s cannot be read: %s.", e.Address, e.Error), check}
	default:
		return nil
	}
}

// failureRun looks at the latest requests, but for those whose clients left.
func failureRun(held store.Lines, now time.Time) *problem {
	var latest *record.Request
	run := 0
	for _, r := range slices.Backward(held.Requests) {
		if r.Outcome == record.OK || r.Outcome == record.Unread || now.Sub(r.End()) > present {
			break
		}
		if r.Outcome != record.ClientGone {
			latest, run = cmp.Or(latest, r), run+1
		}
	}
	if run < failuresInARow {
		return nil
	}
	text := fmt.Sprintf("The last %d requests all failed. The latest %s", run, strings.Replace(analysis.FailureText(latest.Outcome), "were", "was", 1))
	if latest.Status >= 400 {
		text += fmt.Sprintf(" (%d)", latest.Status)
	}
	return &problem{Cause: "errors", Severe: true, Text: text + "."}
}

// unserved returns how many requests have gone without output since any had some, and for how long that has been
// so. Those whose clients gave up count. One that does not stream counts only if the engine's own tokens are known.
func unserved(held store.Lines, e Engine, quiet stats.Value, now time.Time) (requests int, lasted float64) {
	age := func(at time.Time) float64 { return store.Millis(now) - store.Millis(at) }
	from := time.Time{} // when the earliest of them began
	for _, r := range slices.Backward(slices.Concat(held.Requests, held.Running)) {
		// A pause between the requests ends the search: the engine may have been well meanwhile.
		if r.Outcome != "" && (age(r.End()) > quiet.Or(math.Inf(1)) || r.End().Before(cmp.Or(from, now).Add(-leastSilence*time.Millisecond))) {
			break
		}
		if waits := r.Outcome == "" || (r.Outcome == record.ClientGone && r.FirstChunk == nil); waits && !r.Opaque() && (r.Stream || e.Tokens != nil) {
			requests++
			if from.IsZero() || r.Time.Before(from) {
				from = r.Time
			}
		}
	}
	if requests == 0 {
		return 0, 0
	}
	return requests, min(age(from), quiet.Or(age(from)))
}

// silence tells of an engine that has stopped, before its requests have waited long enough to be stuck.
func silence(held store.Lines, e Engine, quiet stats.Value, now time.Time) *problem {
	var ttfts record.Histogram
	for _, r := range budget.Paced(held.Requests) {
		if r.TTFT != nil {
			ttfts.Add(*r.TTFT)
		}
	}
	requests, lasted := unserved(held, e, quiet, now)
	if stats.ValueOf(e.Tokens) > 0 || lasted < max(leastSilence, 5*ttfts.Quantile(0.5)) {
		return nil
	}
	waited := "1 request has"
	if requests > 1 {
		waited = fmt.Sprint(requests, " requests have")
	}
	return &problem{Cause: "silence", Severe: requests > 1, Text: fmt.Sprintf("No token has come for %.0f s, and %s waited for one.", lasted/1e3, waited)}
}

func newFirstRun(baseURL string, e Engine) *firstRun {
	f := &firstRun{BaseURL: baseURL + "/v1"}
	if e.State != EngineDown {
		model, _ := json.Marshal(append(slices.Clone(e.Models), "MODEL")[0])
		body := `{"model":` + string(model) + `,"stream":true,"max_tokens":20,"messages":[{"role":"user","content":"Hello"}]}`
		f.Curl = "curl -iN " + shellWord(f.BaseURL+"/chat/completions") + " -H 'Content-Type: application/json' \\\n  -d " + shellWord(body)
	}
	return f
}

// shellWord quotes a text for a POSIX shell, if it needs that.
func shellWord(text string) string {
	if text != "" && strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:/._-") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
