package admin

import (
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"ttftproxy/internal/budget"
)

// An answer is shared for this long by all who ask the same. One that takes a simulation is shared for longer.
const fresh, freshSimulation = 500 * time.Millisecond, 30 * time.Second

// sized is an answer that is shared only if it is of many requests, since a router wants it fresh.
type sized interface{ requests() int }

const manyRequests = 1000

// refusal is an error that has a status of its own. Any other is answered with 400.
type refusal struct {
	error
	status int
	code   string
}

func notFound(err error) error { return refusal{err, http.StatusNotFound, "not_found"} }

// unanswered marks a source's error, which may be nil.
func unanswered(err error) error {
	if err == nil {
		return nil
	}
	return refusal{err, http.StatusBadGateway, "source_error"}
}

// route is one that answers a question in JSON.
type route struct {
	answer func(question) (any, error)
	// window is the default. whileOpen makes a window that ends now one of what went on in it.
	window    time.Duration
	whileOpen bool
	own       []string // its further parameters
	simulates bool
}

func (p *Routes) serve(to route) http.Handler {
	shared, lasting := p.answers, fresh
	if to.simulates {
		shared, lasting = p.plans, freshSimulation
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := shared.Get(r.Context(), r.Host+r.URL.RequestURI(), func() ([]byte, time.Duration, error) {
			q, err := p.ask(r.Context(), to, r.URL.Query())
			if err != nil {
				return nil, 0, err
			}
			q.host = r.Host
			reply, err := to.answer(q)
			if err != nil {
				return nil, 0, err
			}
			body, err := encode(reply)
			if s, ok := reply.(sized); ok && s.requests() < manyRequests {
				return body, 0, err
			}
			return body, lasting, err
		})
		p.send(w, body, err)
	})
}

func encode(reply any) ([]byte, error) {
	if l, ok := reply.(*list); ok {
		return l.encode(), nil
	}
	budget.Pause()
	defer budget.Pause()
	body, err := json.Marshal(reply)
	return append(body, '\n'), err
}

// reply answers with a value that is not worth sharing.
func (p *Routes) reply(w http.ResponseWriter, v any) {
	body, err := encode(v)
	p.send(w, body, err)
}

// send answers with a body in JSON, or else with an error in OpenAI's form.
func (p *Routes) send(w http.ResponseWriter, body []byte, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	if err == nil {
		p.outbox.Send(w, body)
		return
	}
	status, code := http.StatusBadRequest, "bad_request"
	if r, is := errors.AsType[refusal](err); is {
		status, code = r.status, r.code
	}
	w.WriteHeader(status)
	// It fails only if the client has gone.
	_ = json.NewEncoder(w).Encode(map[string]any{"error": map[string]any{
		"message": "ttftproxy: " + err.Error(), "type": "invalid_request_error", "param": nil, "code": code,
	}})
}
