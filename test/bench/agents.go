//go:build linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Each agent sends 400 KB, and gets a token in each of 300 steps.
const (
	agents, agentBytes, agentTokens = 48, 400_000, 300
	agentStep                       = 10 * time.Millisecond
)

// measureAgents lets agents take turns without a pause. Each has a history of its own, which it sends with a new last message.
func (l *lab) measureAgents(t *target, window time.Duration, out results) error {
	prompts, err := newLongPrompts()
	if err != nil {
		return err
	}
	var stopped atomic.Bool
	var running sync.WaitGroup
	errs := make([]error, agents)
	for i := range agents {
		history := strings.Join(prompts.turns[i*10:][:agentBytes/len(prompts.turns[0])], ",")
		running.Go(func() {
			time.Sleep(agentTokens * agentStep * time.Duration(i) / agents)
			errs[i] = beAgent(t, history, &stopped)
		})
	}
	time.Sleep(max(t.warmUp(), agentTokens*agentStep))
	cpu, tokens := t.cpu(), l.upstream.steps.tokens.Load()
	time.Sleep(window)
	cpu, tokens = t.cpu()-cpu, l.upstream.steps.tokens.Load()-tokens
	stopped.Store(true)
	running.Wait()
	out.add(cpuPerAgentRequest, t.name, cpu.Seconds()*1e3/(float64(tokens)/agentTokens))
	return errors.Join(append(errs, t.expectAny("ttftproxy_plain_steps_total"), t.expectAny("ttftproxy_prompt_reuse_tokens_total"))...)
}

func beAgent(t *target, history string, stopped *atomic.Bool) error {
	c, err := net.Dial("tcp", t.address)
	if err != nil {
		return err
	}
	defer c.Close()
	client := &shortClient{c, bufio.NewReader(c)}
	for turn := 0; err == nil && !stopped.Load(); turn++ {
		// The flag comes last, as OpenAI's client writes it.
		body := fmt.Sprintf(`{"messages":[%s,{"role":"user","content":"turn %d"}],"model":"lab","stream":true}`, history, turn)
		_, err = client.call(requestWith("stepped", body), time.Now())
	}
	return err
}

// stepper gives each of its streams a token in every step, as an engine does.
type stepper struct {
	tokens atomic.Int64 // that it has written

	mu      sync.Mutex
	streams []*stepped // it runs while there are any
}

type stepped struct {
	io.Writer
	left int
	done chan struct{}
}

// serve returns once the stream has had its tokens.
func (s *stepper) serve(w io.Writer) {
	stream := &stepped{w, agentTokens, make(chan struct{})}
	s.mu.Lock()
	if s.streams = append(s.streams, stream); len(s.streams) == 1 {
		go s.run()
	}
	s.mu.Unlock()
	<-stream.done
}

func (s *stepper) run() {
	ticker := time.NewTicker(agentStep)
	defer ticker.Stop()
	for more := true; more; {
		<-ticker.C
		s.mu.Lock()
		s.tokens.Add(int64(len(s.streams)))
		s.streams = slices.DeleteFunc(s.streams, (*stepped).step)
		more = len(s.streams) > 0
		s.mu.Unlock()
	}
}

func (s *stepped) step() (ended bool) {
	token := stampToken
	if s.left == agentTokens {
		token = roleChunk + firstToken
	}
	_, _ = io.WriteString(s, token) // a failure shows in what the client gets
	if s.left--; s.left == 0 {
		close(s.done)
	}
	return s.left == 0
}
