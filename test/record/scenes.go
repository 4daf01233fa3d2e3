package main

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

type object = map[string]any

// scene is what one tape is of.
type scene struct {
	name           string
	seed           uint64 // scenes with the same one have the same traffic
	flags          []string
	tokenMicros    float64
	warmUp, length time.Duration
	traffic        func(*crowd)
}

func cacheOf(blocks string) []string {
	return []string{"--num-gpu-blocks-override", blocks, "--max-model-len", "12000"}
}

var scenes = []scene{
	{name: "cached-agents", seed: 1, tokenMicros: 150, length: 45 * time.Second, traffic: agentsAndRAG},
	{name: "warm-cache", seed: 2, tokenMicros: 150, warmUp: 15 * time.Second, length: 30 * time.Second, traffic: agentsAndRAG},
	{name: "changed-prefix", seed: 3, tokenMicros: 250, length: 45 * time.Second, traffic: timestamp},
	{name: "changed-parts", seed: 4, tokenMicros: 100, length: 45 * time.Second, traffic: changedParts},
	{name: "small-cache", seed: 5, flags: cacheOf("1100"), tokenMicros: 100, length: 55 * time.Second, traffic: conversations},
	{name: "large-cache", seed: 5, flags: cacheOf("4400"), tokenMicros: 100, length: 55 * time.Second, traffic: conversations},
}

// crowd runs the clients of a scene.
type crowd struct {
	*recorder
	sync.WaitGroup
	corpus  *corpus
	seed    uint64
	writers uint64
	end     time.Time
}

func (c *crowd) writer() writer {
	c.writers++
	return writer{c.corpus, rand.New(rand.NewPCG(c.seed, c.writers))}
}

// wait pauses, and reports whether the scene goes on.
func (c *crowd) wait(seconds float64) bool {
	time.Sleep(min(time.Duration(seconds*float64(time.Second)), time.Until(c.end)))
	return time.Now().Before(c.end)
}

func message(role, content string) object { return object{"role": role, "content": content} }

func streamed(w writer, messages ...object) object {
	return object{"model": "lab", "stream": true, "max_tokens": 15 + w.IntN(45), "messages": messages}
}

// poisson sends a team's requests, each without waiting for the one before.
func (c *crowd) poisson(team string, perSecond float64, next func(writer) object) {
	w := c.writer()
	c.Go(func() {
		for c.wait(w.ExpFloat64() / perSecond) {
			fields := next(w)
			c.Go(func() { c.send(team, fields) })
		}
	})
}

func (c *crowd) chat(usage bool) {
	c.poisson("chat", 1.2, func(w writer) object {
		fields := streamed(w, message("user", w.paragraph(80+w.IntN(600))))
		if usage {
			fields["stream_options"] = object{"include_usage": true}
		}
		return fields
	})
}

// agent is a client that sends its conversation again with each reply and each tool's result.
type agent struct {
	team    string
	system  string
	turns   int
	pause   float64 // the mean, in seconds
	further object  // fields of each request
	// edit, if set, returns the messages to send in place of the whole conversation.
	edit func(conversation []object) []object
}

func (c *crowd) run(count int, a agent) {
	for range count {
		w := c.writer()
		c.Go(func() {
			var conversation []object
			for left := 0; c.wait(a.pause * (0.2 + 1.6*w.Float64())); left-- {
				if left == 0 {
					conversation, left = []object{message("system", a.system), message("user", w.paragraph(600+w.IntN(1800)))}, a.turns/2+w.IntN(a.turns)
				}
				fields := streamed(w, conversation...)
				for name, value := range a.further {
					fields[name] = value
				}
				if a.edit != nil {
					fields["messages"] = a.edit(conversation)
				}
				conversation = append(conversation, message("assistant", replyText(c.send(a.team, fields))), message("tool", w.result(200+w.IntN(1200))))
			}
		})
	}
}

// replyText reads a stream or a whole reply.
func replyText(body []byte) (text string) {
	for line := range bytes.Lines(body) {
		var event struct {
			Choices []struct{ Delta, Message struct{ Content string } }
		}
		_ = json.Unmarshal(bytes.TrimPrefix(line, []byte("data: ")), &event) // not every line is an event
		for _, choice := range event.Choices {
			text += choice.Delta.Content + choice.Message.Content
		}
	}
	return text
}

func agentsAndRAG(c *crowd) {
	w := c.writer()
	tools := w.tools(6)
	c.run(3, agent{team: "agent", system: w.paragraph(4000), turns: 14, pause: 0.8, further: object{"tools": tools, "tool_choice": "none"}})
	c.run(1, agent{team: "batch", system: w.paragraph(6000), turns: 10, pause: 1, further: object{"stream": false}})
	c.poisson("rag", 0.25, func(w writer) object { return streamed(w, message("user", w.paragraph(7000+w.IntN(7000)))) })
	c.chat(true)
}

// timestamp has a team put the time 200 bytes into its system prompt, halfway through.
func timestamp(c *crowd) {
	w := c.writer()
	opening, rest := w.paragraph(200)[:200], w.paragraph(6000)
	c.poisson("support", 0.9, func(w writer) object {
		now := ""
		if time.Until(c.end) < c.end.Sub(c.start)/2 {
			now = time.Now().Format(" It is now 15:04:05.000. ")
		}
		return streamed(w, message("system", strings.ToValidUTF8(opening, "")+now+rest), message("user", w.paragraph(80+w.IntN(200))))
	})
	c.chat(false)
}

// changedParts has a team that shuffles its tools, one that keeps only the latest turns, and one that shuffles its documents.
func changedParts(c *crowd) {
	w := c.writer()
	system, tools := w.paragraph(5000), w.tools(8)
	c.poisson("tools", 0.4, func(w writer) object {
		fields := streamed(w, message("system", system), message("user", w.paragraph(200)))
		fields["tools"], fields["tool_choice"] = shuffled(w, tools), "none"
		return fields
	})
	c.run(2, agent{team: "history", system: w.paragraph(9000), turns: 40, pause: 0.7, edit: func(conversation []object) []object {
		return append(conversation[:1:1], conversation[max(1, len(conversation)-9):]...)
	}})
	instructions, documents := w.paragraph(6000), make([]string, 7)
	for i := range documents {
		documents[i] = w.paragraph(1100)
	}
	c.poisson("documents", 0.4, func(w writer) object {
		return streamed(w, message("system", instructions), message("user", strings.Join(shuffled(w, documents), "\n\n")+w.paragraph(100)))
	})
	c.chat(true)
}

func shuffled[T any](w writer, items []T) []T {
	items = slices.Clone(items)
	w.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func conversations(c *crowd) {
	c.run(10, agent{team: "agent", system: c.writer().paragraph(3000), turns: 10, pause: 3})
	c.chat(false)
}
