//go:build unix

package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"ttftproxy/internal/replay"
)

const (
	agents    = 12
	meanPause = 3 * time.Second
)

type object = map[string]any

// traffic is agents that each send their conversation again with its last reply and a tool's result. One seed always gives
// the same prompts and pauses.
type traffic struct {
	seed     uint64
	requests int    // of each agent
	salt     string // keeps them from the hits of an earlier run
	route    func(body []byte) (baseURL string, err error)
}

// send returns each request's TTFT in milliseconds, as its client saw it. That includes choosing a replica.
func (t traffic) send() (ttfts []float64, err error) {
	system := replay.Words(rand.New(rand.NewPCG(t.seed, 0)), 1000)
	var all sync.WaitGroup
	var mu sync.Mutex
	for agent := range agents {
		all.Go(func() {
			own, failure := t.converse(agent, system)
			mu.Lock()
			defer mu.Unlock()
			ttfts, err = append(ttfts, own...), errors.Join(err, failure)
		})
	}
	all.Wait()
	return ttfts, err
}

func (t traffic) converse(agent int, system string) (ttfts []float64, err error) {
	random := rand.New(rand.NewPCG(t.seed, 1+uint64(agent)))
	message := func(role, content string) object { return object{"role": role, "content": content} }
	var messages []object
	var session string
	for turnsLeft := 0; len(ttfts) < t.requests; turnsLeft-- {
		time.Sleep(time.Duration(float64(meanPause) * (0.2 + 1.6*random.Float64())))
		if turnsLeft == 0 {
			messages = []object{message("system", system), message("user", replay.Words(random, 200+random.IntN(600)))}
			session, turnsLeft = fmt.Sprintf("%016x", random.Uint64()), 5+random.IntN(8)
		}
		body, _ := json.Marshal(object{ // it holds only text and numbers
			"model": "lab", "messages": messages, "cache_salt": t.salt, "max_tokens": 15 + random.IntN(25), "ignore_eos": true,
			"stream": true, "stream_options": object{"include_usage": agent%2 == 0},
		})
		reply, ttft, err := t.ask(session, body)
		if err != nil {
			return nil, err
		}
		ttfts = append(ttfts, ttft.Seconds()*1e3)
		messages = append(messages, message("assistant", reply), message("tool", replay.Words(random, 200+random.IntN(600))))
	}
	return ttfts, nil
}

var client = &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: agents, DisableCompression: true}}

func (t traffic) ask(session string, body []byte) (reply string, ttft time.Duration, err error) {
	start := time.Now()
	baseURL, err := t.route(body)
	if err != nil {
		return "", 0, err
	}
	request, err := http.NewRequest(http.MethodPost, baseURL+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return "", 0, err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "X-Team": {"agent"}, "X-Session": {session}}
	response, err := client.Do(request)
	if err != nil {
		return "", 0, err
	}
	defer response.Body.Close()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		var event struct {
			Choices []struct{ Delta struct{ Content string } }
		}
		_ = json.Unmarshal(bytes.TrimPrefix(lines.Bytes(), []byte("data: ")), &event) // not every line is an event
		for _, choice := range event.Choices {
			if reply += choice.Delta.Content; reply != "" && ttft == 0 {
				ttft = time.Since(start)
			}
		}
	}
	if reply == "" {
		return "", 0, fmt.Errorf("%s answered %s, with no text", baseURL, response.Status)
	}
	return reply, ttft, lines.Err()
}
