// Package page is the page on which an incident is understood: its JSON routes, its script, and the same
// views saved as one file. It reads a store.Memory, of a running proxy or filled from files.
package page

import (
	"cmp"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/analysis"
	"ttftproxy/internal/share"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

const (
	defaultWindow = 15 * time.Minute
	// An answer is shared for this long. One that takes a simulation is shared for longer.
	fresh, freshSimulation = 500 * time.Millisecond, 30 * time.Second
	sharedBytes            = 4 << 20
)

// Proxy is what the page asks of a running proxy.
type Proxy struct {
	Now     func() time.Time
	Running func() []*timing.Record
	Engine  func() Engine
	Outbox  *share.Outbox
	// BaseURL is where clients connect, for someone who reached the page by that Host.
	BaseURL func(host string) string
}

// Page answers the page's routes.
type Page struct {
	memory  *store.Memory
	labels  []string
	proxy   *Proxy // nil for files
	files   *files
	outbox  *share.Outbox
	answers *share.Results
	plans   *share.Results // apart, so that a simulation holds up no other answer
}

// files is what the page knows of the records that a command has read.
type files struct {
	names    []string
	from, to time.Time
	query    store.Query
	targets  analysis.Targets
	notes    []string
}

// Live returns the page of a running proxy whose requests have those labels.
func Live(memory *store.Memory, labels []string, proxy Proxy) *Page {
	return &Page{
		memory: memory, labels: labels, proxy: &proxy, outbox: cmp.Or(proxy.Outbox, share.NewOutbox(nil, time.Now)),
		answers: share.New(proxy.Now, sharedBytes), plans: share.New(proxy.Now, sharedBytes/4),
	}
}

// OfFiles returns the page of a finished table, which was given a Copy as it read the named files.
func OfFiles(t *store.Table, names []string, targets analysis.Targets) *Page {
	from, to := t.WithRunning().Span()
	return &Page{
		memory: t.Copy, labels: t.Names()[len(store.BuiltInNames()):],
		files:  &files{names, store.Time(from).Truncate(time.Millisecond), store.Time(to + 1).Truncate(time.Millisecond), t.Query, targets, t.Notes()},
		outbox: share.NewOutbox(nil, time.Now), answers: share.New(time.Now, sharedBytes), plans: share.New(time.Now, sharedBytes/4),
	}
}

// Register adds the page's routes.
func (p *Page) Register(mux *http.ServeMux) {
	mux.HandleFunc("GET /{$}", p.serveShell)
	mux.Handle("GET /assets/{name}", assetHandler())
	mux.Handle("GET /api/now", p.route(p.answers, fresh, p.status))
	mux.Handle("GET /api/overview", p.route(p.answers, fresh, p.overview))
	mux.Handle("GET /api/timeline", p.route(p.answers, fresh, p.timeline))
	mux.Handle("GET /api/list", p.route(p.answers, fresh, p.list, "sort", "order", "offset", "limit", "id"))
	mux.Handle("GET /api/explain", p.route(p.answers, fresh, p.explain, "id"))
	mux.Handle("GET /api/costs", p.route(p.plans, freshSimulation, p.costs, "slo"))
}

// question is one call of a route. Its window has both ends.
type question struct {
	store.Question
	parameters url.Values
	host       string
}

// notFound is an error that is answered with 404.
type notFound struct{ error }

func (p *Page) route(results *share.Results, lasting time.Duration, answer func(question) (any, error), own ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := results.Get(r.Context(), r.Host+r.URL.RequestURI(), func() ([]byte, time.Duration, error) {
			q, err := p.ask(r.URL.Query(), own...)
			if err != nil {
				return nil, 0, err
			}
			q.host = r.Host
			reply, err := answer(q)
			if err != nil {
				return nil, 0, err
			}
			body, err := admin.Encode(reply)
			return body, lasting, err
		})
		if _, missing := errors.AsType[notFound](err); missing {
			admin.WriteError(w, http.StatusNotFound, "not_found", err.Error())
		} else if err != nil {
			admin.WriteError(w, http.StatusBadRequest, "bad_request", err.Error())
		} else {
			admin.MarkJSON(w)
			p.outbox.Send(w, body)
		}
	})
}

func (p *Page) ask(parameters url.Values, own ...string) (question, error) {
	asking := store.Asking{Now: p.now(), Window: defaultWindow, Labels: p.labels, Own: own}
	if p.files != nil {
		asking.Window = 0
	}
	q, err := asking.Ask(parameters)
	if err != nil {
		return question{}, err
	}
	q.By, q.Until = p.labels, cmp.Or(q.Until, asking.Now)
	if p.files != nil {
		maps.Copy(q.Where, p.files.query.Where)
		q.Since = cmp.Or(q.Since, p.files.from)
		if len(p.files.query.By) > 0 {
			q.By = p.files.query.By
		}
	}
	if len(q.By) == 0 {
		q.By = []string{store.ByModel}
	}
	if !q.Until.After(q.Since) {
		return question{}, errors.New("that stretch of time is outside the records")
	}
	return question{Question: q, parameters: parameters}, nil
}

// now is the present, or the end of the files.
func (p *Page) now() time.Time {
	if p.files != nil {
		return p.files.to
	}
	return p.proxy.Now().UTC().Add(time.Microsecond) // a window leaves out its last instant
}

func (p *Page) running() []*timing.Record {
	if p.files != nil {
		return nil
	}
	return p.proxy.Running()
}

func (p *Page) targets() analysis.Targets {
	if p.files != nil {
		return p.files.targets
	}
	return analysis.Targets{}
}
