package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"time"
)

// Chat is one chat request.
type Chat struct {
	BaseURL   string // without /v1
	System    string // a message before the prompt, if set
	Prompt    string
	MaxTokens int
	Whole     bool           // not streaming
	Team      string         // sent as X-Team, if set
	Extra     map[string]any // further fields of the body
}

// common are words that are each one token for the simulator, the lab and the usual tokenizers.
var common = strings.Fields("the of a is to in and for be an by or as it if not are that with on from this can name type class object value function method")

func word(random *rand.Rand) string { return common[random.IntN(len(common))] }

// Words returns n random words, each after a space.
func Words(random *rand.Rand, n int) string {
	var text strings.Builder
	for range n {
		text.WriteString(" " + word(random))
	}
	return text.String()
}

// SendChats sends count requests with Poisson arrivals, and waits for them. It stops early when ctx ends.
// It returns the error of a request that failed, if any did.
func SendChats(ctx context.Context, seed uint64, count int, perSecond float64, next func(i int, random *rand.Rand) Chat) (failure error) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024, IdleConnTimeout: 3 * time.Second}}
	defer client.CloseIdleConnections()
	var running sync.WaitGroup
	var mu sync.Mutex
	random, at := rand.New(rand.NewPCG(seed, 0)), time.Now()
	for i := 0; i < count && ctx.Err() == nil; i++ {
		request := next(i, random)
		running.Go(func() {
			if err := SendChat(ctx, client, request); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failure = err
			}
		})
		at = at.Add(time.Duration(random.ExpFloat64() / perSecond * float64(time.Second)))
		Sleep(ctx, time.Until(at))
	}
	running.Wait()
	return failure
}

// SendChat makes one request and reads its reply to the end.
func SendChat(ctx context.Context, client *http.Client, r Chat) error {
	fields := object{"messages": asUser(r.Prompt), "max_tokens": r.MaxTokens}
	if r.System != "" {
		fields["messages"] = append([]object{{"role": "system", "content": r.System}}, asUser(r.Prompt)...)
	}
	if !r.Whole {
		fields["stream"], fields["stream_options"] = true, object{"include_usage": true}
	}
	maps.Copy(fields, r.Extra)
	body, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, r.BaseURL+"/v1/chat/completions", bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	if r.Team != "" {
		req.Header.Set("X-Team", r.Team)
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if _, err = io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %d", resp.StatusCode)
	}
	return err
}
