package admin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/record"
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
	Time  time.Time `json:"time"`
	Live  bool      `json:"live"`
	Files []string  `json:"files,omitempty"`
	// Tool and Untimed are as in a report.
	Tool    string `json:"tool,omitempty"`
	Untimed bool   `json:"untimed,omitempty"`
	// Scope says which requests the command was limited to.
	Scope    string             `json:"scope,omitempty"`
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

// problem is something that is wrong now. Its cause is a finding's, or engine_down, no_metrics, silence, slow_now, odd_replica or source_down.
type problem struct {
	Cause   string `json:"cause"`
	Severe  bool   `json:"severe"` // requests are not being served
	Text    string `json:"text"`
	Command string `json:"command,omitempty"`
	// CausedBy and Try are a finding's, and Instance is the odd replica.
	CausedBy []analysis.Party `json:"caused_by,omitempty"`
	Try      string           `json:"try,omitempty"`
	Instance string           `json:"instance,omitempty"`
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
	if s.Live && len(s.Problems) == 0 {
		s.Problems = slowNow(held, q.Query, now)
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
	held.Slow, held.Requests = nil, slices.DeleteFunc(slices.Clone(held.Requests), func(r *record.Request) bool { return now.Sub(r.End()) > usual })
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
	s.Tool, s.Untimed, s.Scope = r.Tool, r.Untimed, store.LabelText(p.reader.Scope.Where)
	if !s.Live {
		s.Window = float64(p.reader.To.Sub(p.reader.From).Milliseconds())
	}
	if r.Waterfall != nil {
		s.Phases = r.Waterfall.Mean.Phases
	}
	for _, f := range r.Findings {
		s.Problems = append(s.Problems, problem{Cause: f.Cause, Severe: f.Cause == "stuck", Text: f.Summary, CausedBy: f.CausedBy, Try: f.Try})
	}
	for _, replica := range r.Replicas {
		if replica.Odd != nil {
			s.Problems = append(s.Problems, problem{Cause: "odd_replica", Text: replica.Odd.Why, Instance: replica.Instance})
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
