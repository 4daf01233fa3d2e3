package main

import (
	"fmt"

	"ttftproxy/internal/model"
	"ttftproxy/test/tape"
)

// fault is one kind of slowdown. Its own requests, if it has any, are those of a team with its name.
type fault struct {
	name string
	// causes are the findings that are true of it. Where no finding names it, that is unexplained.
	causes   []string
	bySender bool // the finding must name its team
	apply    func(s *scene, team string)
}

var always = tape.Span{To: sceneMs}

var faults = []fault{
	{"long-prompts", []string{"prefill_stalls", "long_prompts"}, true, func(s *scene, team string) {
		ms, stream := s.between(500, 1500), s.IntN(3) > 0
		s.send(team, s.spell(), s.between(400, 700)/ms, func(c *tape.Call) { c.Prompt, c.Stream = int(ms/s.tokenMs*s.between(0.6, 1)), stream })
	}},
	{"flood", []string{"queueing"}, true, func(s *scene, team string) { flood(s, team, 0) }},
	{"urgent-flood", []string{"queueing"}, true, func(s *scene, team string) { flood(s, team, -1) }},
	{"full-kv", []string{"kv_pressure", "queueing"}, true, func(s *scene, team string) {
		s.server.KVTokens = 20_000
		s.send(team, s.spell(), 1.6*20/(400*s.stepMs/1e3), func(c *tape.Call) { c.Prompt, c.Output = s.count(600, 1000), s.count(300, 500) })
	}},
	{"timestamp", []string{"prefix_changed"}, true, func(s *scene, team string) {
		system, from := model.Block{Key: 2, Length: int(s.between(200, 400) / s.tokenMs)}, s.spell().From
		s.send(team, always, s.between(0.7, 1.5), func(c *tape.Call) {
			c.Shared, c.Prompt, c.Stamp = []model.Block{system}, c.Prompt+system.Length, c.Ms > from
		})
	}},
	{"small-cache", []string{"cache_evicted"}, true, func(s *scene, team string) {
		length := int(s.between(200, 300) / s.tokenMs)
		s.server.KVTokens = 20_000 + 8*length
		documents, next := s.server.KVTokens/length+4, 0
		s.send(team, always, 1.5, func(c *tape.Call) {
			next++
			c.Shared, c.Prompt, c.Output = []model.Block{{Key: uint64(100 + next%documents), Length: length}}, c.Prompt+length, 10
		})
	}},
	{"schemas", []string{"structured_output"}, true, func(s *scene, team string) {
		ms := s.between(700, 2000)
		s.send(team, always, s.between(0.4, 1.5), func(c *tape.Call) {
			c.Options, c.DeferMs = `,"response_format":{"type":"json_schema"}`, ms*s.between(0.7, 1.3)
		})
	}},
	{"kv-transfer", []string{"kv_transfer"}, false, func(s *scene, _ string) {
		ms := s.between(300, 800)
		for i := range s.calls {
			s.calls[i].Options, s.calls[i].DeferMs = s.calls[i].Options+`,"kv_transfer_params":{"do_remote_prefill":true}`, ms*s.between(0.8, 1.2)
		}
	}},
	{"heavy", []string{"heavy_requests"}, true, func(s *scene, team string) {
		ms, stream := s.between(80, 200), s.IntN(2) == 0
		s.sendEvery(team, 10_000, func(c *tape.Call) {
			c.Options, c.StepMs, c.Output, c.Stream = `,"n":8,"logprobs":true`, ms, s.count(10, 16), stream
		})
	}},
	{"blocker", []string{"api_server"}, true, func(s *scene, team string) {
		ms := s.between(500, 1200)
		s.sendEvery(team, 6000, func(c *tape.Call) { c.BlockMs = ms })
	}},
	{"stopped-api-server", []string{"api_server"}, false, func(s *scene, _ string) {
		for at := s.between(3000, 6000); at < sceneMs; at += s.between(4000, 8000) {
			s.Stops = append(s.Stops, tape.Span{From: at, To: at + s.between(600, 1500)})
		}
	}},
	{"buffering-hop", []string{"buffering"}, false, func(s *scene, _ string) { s.BufferedEvents = s.count(30, 70) }},
	{"holding-hop", []string{"unexplained"}, false, func(s *scene, _ string) { s.HoldMs = s.between(1000, 4000) }},
	{"throttled", []string{"low_throughput"}, false, func(s *scene, _ string) {
		during, factor := s.spell(), s.between(2, 4)
		s.Slow = func(_ int, ms float64) float64 {
			return map[bool]float64{false: 1, true: factor}[ms > during.From && ms < during.To]
		}
	}},
	{"adapters", []string{"adapter_load"}, true, func(s *scene, team string) {
		ms := s.between(600, 1500)
		s.sendEvery(team, 7000, func(c *tape.Call) { c.Model, c.AdmitMs = fmt.Sprintf("adapter-%.0f", c.Ms), ms })
	}},
	{"errors", []string{"errors"}, false, func(s *scene, team string) {
		s.send(team, s.spell(), s.between(1, 3), func(c *tape.Call) { c.Refused = true })
	}},
	{"bypass", []string{"unexplained"}, false, func(s *scene, team string) {
		ms := s.between(300, 800)
		s.send(team, s.spell(), 500/ms, func(c *tape.Call) { c.Prompt, c.Unseen = int(ms/s.tokenMs), true })
	}},
	{"cold-start", []string{"cold_start"}, false, func(s *scene, _ string) {
		s.Fresh = true
		s.sendAt("chat", 200, func(c *tape.Call) { c.AdmitMs = s.between(1000, 4000) })
	}},
}

// leftOut are kinds that no rule was tuned on.
var leftOut = []fault{
	{"one-slow-engine", []string{"low_throughput"}, false, func(s *scene, _ string) {
		factor := s.between(2, 4)
		s.server.Engines, s.Slow = 2, func(engine int, _ float64) float64 { return 1 + float64(engine)*(factor-1) }
	}},
	{"far-away", []string{"unexplained"}, false, func(s *scene, _ string) { s.DistanceMs = s.between(40, 200) }},
	{"image-encoder", []string{"heavy_requests", "prefill_stalls", "long_prompts"}, true, func(s *scene, team string) {
		ms := s.between(300, 900)
		s.send(team, always, 300/ms, func(c *tape.Call) { c.ImageBytes, c.ImageTokens, c.Prompt, c.AdmitMs = 20_000, 600, c.Prompt+600, ms })
	}},
}

// flood has a team want half as many sequences again as the engine runs.
func flood(s *scene, team string, priority int) {
	s.server.MaxSequences = int(3*s.usualRunning()) + 8
	stream := s.IntN(3) > 0
	s.send(team, s.spell(), 1.3*float64(s.server.MaxSequences)/(150*s.stepMs/1e3), func(c *tape.Call) {
		c.Output, c.Stream, c.Priority, c.Options = s.count(100, 200), stream, priority, fmt.Sprintf(`,"priority":%d`, priority)
	})
}
