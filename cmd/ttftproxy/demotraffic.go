package main

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"ttftproxy/internal/replay"
)

const firstBurst, betweenBursts = 10 * time.Second, 40 * time.Second

// demoTraffic sends three teams' steady requests, and a fourth's bursts of long prompts, until ctx ends.
func demoTraffic(ctx context.Context, baseURL string) {
	shared := replay.Words(rand.New(rand.NewPCG(1, 1)), 48)
	var teams sync.WaitGroup
	defer teams.Wait()
	send := func(seed uint64, team string, count int, perSecond float64, words, tokens int) {
		teams.Go(func() {
			// Requests fail when the demo ends, and any other failure shows in its figures.
			_ = replay.SendChats(ctx, seed, count, perSecond, func(_ int, random *rand.Rand) replay.Chat {
				return replay.Chat{
					BaseURL: baseURL, Team: team, Whole: team == "batch",
					Prompt: shared + replay.Words(random, words+random.IntN(words)), MaxTokens: tokens + random.IntN(tokens),
				}
			})
		})
	}
	send(1, "chat", math.MaxInt, 3, 15, 30)
	send(2, "agent", math.MaxInt, 0.7, 60, 50)
	send(3, "batch", math.MaxInt, 0.3, 40, 60)
	for seed, wait := uint64(4), firstBurst; ; seed, wait = seed+1, betweenBursts {
		select {
		case <-time.After(wait):
			send(seed, "rag", 7, 2, 1200, 20)
		case <-ctx.Done():
			return
		}
	}
}
