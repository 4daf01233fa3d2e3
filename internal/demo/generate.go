package demo

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const (
	maxRequestBytes  = 16 << 20
	maxOutputTokens  = 100_000
	defaultMaxTokens = 32
)

var words = strings.Fields("These words come from a simulated engine, one for each of its steps.")

type generation struct {
	Model    string `json:"model"`
	Prompt   string `json:"prompt"`
	Messages []struct {
		Content any `json:"content"`
	} `json:"messages"`
	MaxTokens           int  `json:"max_tokens"`
	MaxCompletionTokens int  `json:"max_completion_tokens"`
	N                   int  `json:"n"`
	Stream              bool `json:"stream"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
}

// reply writes one generation in the shape of chat or of completions.
type reply struct {
	server *Server
	w      http.ResponseWriter
	chat   bool
	id     string
	seqs   []*sequence
	tokens chan token
}

func (s *Server) generate(w http.ResponseWriter, r *http.Request, chat bool) {
	arrived := time.Now()
	var g generation
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&g)
	n, maxTokens := cmp.Or(g.N, 1), cmp.Or(g.MaxCompletionTokens, g.MaxTokens, defaultMaxTokens)
	prompt := strings.Fields(g.Prompt)
	for _, m := range g.Messages {
		prompt = append(prompt, strings.Fields(fmt.Sprint(m.Content))...)
	}
	switch {
	case err != nil:
		writeError(w, http.StatusBadRequest, "BadRequestError", err.Error())
		return
	case g.Model != "" && g.Model != s.opts.Model:
		writeError(w, http.StatusNotFound, "NotFoundError", fmt.Sprintf("The model `%s` does not exist.", g.Model))
		return
	case len(prompt) == 0 || n < 1 || maxTokens < 1 || maxTokens > maxOutputTokens/n:
		writeError(w, http.StatusBadRequest, "BadRequestError", fmt.Sprintf("Give a prompt, and n times max_tokens from 1 to %d.", maxOutputTokens))
		return
	}
	time.Sleep(s.opts.Frontend)

	p := &reply{server: s, w: w, chat: chat, tokens: make(chan token, n*maxTokens)}
	p.id = "cmpl-" + cmp.Or(r.Header.Get("X-Request-Id"), strings.ToLower(rand.Text()))
	if chat {
		p.id = "chat" + p.id
	}
	if g.Stream {
		w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		_ = http.NewResponseController(w).Flush()
	}
	e := s.engines[int(s.requests.Add(1))%len(s.engines)]
	for i := range n {
		seq := &sequence{id: p.id, index: i, prompt: prompt, maxTokens: maxTokens, out: p.tokens, gone: r.Context().Done(), arrived: arrived}
		p.seqs = append(p.seqs, seq)
		e.submit(seq)
	}
	if g.Stream {
		p.stream(g.StreamOptions.IncludeUsage)
	} else {
		p.whole()
	}
}

// all yields every token. If the client leaves or the engine stops, it breaks the connection.
func (p *reply) all(yield func(i int, t token) bool) {
	for i := range cap(p.tokens) {
		select {
		case t := <-p.tokens:
			if !yield(i, t) {
				return
			}
		case <-p.seqs[0].gone:
			panic(http.ErrAbortHandler)
		case <-p.server.ctx.Done():
			panic(http.ErrAbortHandler)
		}
	}
}

func (p *reply) text(t token) string { return " " + words[(t.n-1)%len(words)] }

func (p *reply) stream(usage bool) {
	for i, t := range p.all {
		if i == 0 && p.chat {
			for index := range p.seqs {
				p.send(p.envelope(".chunk", object{"index": index, "delta": object{"role": "assistant", "content": ""}, "logprobs": nil, "finish_reason": nil}))
			}
		}
		choice := p.choice(t.seq.index, "delta", object{"content": p.text(t)})
		if t.n < t.seq.maxTokens {
			choice["finish_reason"] = nil
		}
		p.send(p.envelope(".chunk", choice))
	}
	if usage {
		p.send(p.withUsage(p.envelope(".chunk")))
	}
	_, _ = fmt.Fprint(p.w, "data: [DONE]\n\n")
}

func (p *reply) whole() {
	texts := make([]strings.Builder, len(p.seqs))
	for _, t := range p.all {
		texts[t.seq.index].WriteString(p.text(t))
	}
	var choices []object
	for i := range texts {
		choices = append(choices, p.choice(i, "message", object{"role": "assistant", "content": texts[i].String()}))
	}
	writeJSON(p.w, http.StatusOK, p.withUsage(p.envelope("", choices...)))
}

func (p *reply) choice(index int, key string, message object) object {
	if p.chat {
		return object{"index": index, key: message, "logprobs": nil, "finish_reason": "length"}
	}
	return object{"index": index, "text": message["content"], "logprobs": nil, "finish_reason": "length"}
}

func (p *reply) envelope(suffix string, choices ...object) object {
	kind := "text_completion"
	if p.chat {
		kind = "chat.completion" + suffix
	}
	return object{
		"id": p.id, "object": kind, "created": p.seqs[0].arrived.Unix(), "model": p.server.opts.Model,
		"choices": append([]object{}, choices...),
	}
}

func (p *reply) withUsage(body object) object {
	s := p.seqs[0]
	body["usage"] = object{
		"prompt_tokens": len(s.prompt), "completion_tokens": cap(p.tokens), "total_tokens": len(s.prompt) + cap(p.tokens),
		"prompt_tokens_details": object{"cached_tokens": s.inEngine.Hits},
	}
	if p.server.opts.BodyMetrics && len(p.seqs) == 1 {
		body["metrics"] = object{
			"queue_time_ms": ms(s.scheduled.Sub(s.queued)), "time_to_first_token_ms": ms(s.first.Sub(s.scheduled)), "generation_time_ms": ms(s.last.Sub(s.first)),
		}
	}
	return body
}

func (p *reply) send(event object) {
	text, _ := json.Marshal(event)
	_, _ = fmt.Fprintf(p.w, "data: %s\n\n", text) // a client that has gone is noticed by all
	_ = http.NewResponseController(p.w).Flush()
}
