package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"ttftproxy/internal/stats"
	"ttftproxy/sse"
)

const (
	// late is how far behind its time a request may be sent before the load is no longer the recorded one.
	late = 50 * time.Millisecond
	// mostOpen bounds the connections. Further requests wait, and so are late.
	mostOpen = 8192
	// hopeless is how many requests may fail before any has succeeded.
	hopeless = 10
)

// Options say where and how a load is sent.
type Options struct {
	BaseURL string // without /v1
	APIKey  string
	Model   string            // in place of the recorded ones, if set
	Headers map[string]string // for each label
	Speed   float64           // times the recorded rate
	Clients int               // if set, so many each wait for a reply and then send the next request, whatever its time
	Timeout time.Duration     // of a request's silence
	// Progress, if set, is called whenever a request is sent or ends. Calls do not overlap.
	Progress func(*Result)
	// Now and Sleep are the clock. Sleep returns early if its context ends.
	Now   func() time.Time
	Sleep func(context.Context, time.Duration)
}

// Result is what became of a load.
type Result struct {
	Requests  int     `json:"requests"`
	Sent      int     `json:"sent"`
	OK        int     `json:"ok"`
	Cancelled int     `json:"cancelled"` // as they were in the recording
	Failed    int     `json:"failed"`
	Skipped   int     `json:"skipped"`
	Late      int     `json:"late"`
	MostLate  float64 `json:"most_late_ms"`
	Seconds   float64 `json:"seconds"`
	// Stopped says why not all were sent and waited for.
	Stopped  string   `json:"stopped,omitempty"`
	Warnings []string `json:"warnings"`

	firstFailure error
	// Sums over the replies that counted their tokens: as recorded, and as they came.
	prompt, cached, output [2]float64
}

type player struct {
	Options
	client *http.Client
	author author

	mu     sync.Mutex
	result Result
}

// Sleep is the real clock's.
func Sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// Play sends each request at its time, whatever became of the earlier ones, or else when a client is free, and waits for them all.
// When ctx ends it breaks off those that are open. It fails if the server takes none.
func (l Load) Play(ctx context.Context, o Options) (*Result, error) {
	p := &player{
		Options: o, result: Result{Requests: len(l.Requests), Warnings: []string{}},
		author: author{seed: rand.Uint64(), counts: map[string]wordCount{}},
		// No proxy from the environment and no redirect, so that nothing goes anywhere else.
		client: &http.Client{
			Transport:     &http.Transport{MaxIdleConnsPerHost: 1024, IdleConnTimeout: 3 * time.Second, DisableCompression: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	defer p.client.CloseIdleConnections()
	running, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var open sync.WaitGroup
	room, start := make(chan struct{}, cmp.Or(o.Clients, mostOpen)), o.Now()
	for _, r := range l.Requests {
		prompt := p.author.write(r)
		promptBytes := prompt.bytes()
		due := start.Add(time.Duration(float64(r.At) / o.Speed))
		if o.Clients == 0 {
			o.Sleep(running, due.Sub(o.Now()))
		}
		if room <- struct{}{}; running.Err() != nil {
			break
		}
		if o.Clients > 0 {
			due = o.Now()
		}
		p.sent(o.Now().Sub(due))
		open.Go(func() {
			r.Model = cmp.Or(o.Model, r.Model)
			reply, err := p.send(running, r, prompt, promptBytes)
			if running.Err() == nil && !p.ended(r, prompt.words(), reply, err) {
				giveUp()
			}
			<-room
		})
	}
	open.Wait()
	result := &p.result
	if result.OK == 0 && result.Failed > 0 && ctx.Err() == nil {
		return nil, fmt.Errorf("%s took none of the first %d requests: %w", o.BaseURL, result.Failed, result.firstFailure)
	}
	result.Seconds = stats.Round(o.Now().Sub(start).Seconds())
	if ctx.Err() != nil {
		result.Stopped = "interrupted"
	}
	result.explain(l)
	return result, nil
}

func (p *player) change(change func(*Result)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change(&p.result)
	if p.Progress != nil {
		p.Progress(&p.result)
	}
}

func (p *player) sent(behind time.Duration) {
	p.change(func(result *Result) {
		result.Sent, result.MostLate = result.Sent+1, max(result.MostLate, stats.Round(behind.Seconds()*1e3))
		if behind > late {
			result.Late++
		}
	})
}

// ended counts a request, and reports whether it is worth going on.
func (p *player) ended(r Request, words int, reply sse.Reply, err error) (goOn bool) {
	if reply.PromptTokens > 0 {
		p.author.learn(r.Endpoint, words, reply.PromptTokens)
	}
	p.change(func(result *Result) {
		switch {
		case errors.Is(err, errLeft):
			result.Cancelled++
		case err != nil:
			result.Failed, result.firstFailure = result.Failed+1, cmp.Or(result.firstFailure, err)
		default:
			result.OK++
			add(&result.prompt, r.Prompt, reply.PromptTokens)
			add(&result.cached, r.Cached, reply.CachedTokens)
			add(&result.output, r.Output, reply.OutputTokens)
		}
		// Failures come back sooner than replies, so those that are still open count as hope.
		goOn = result.OK > 0 || result.Failed < max(hopeless, result.Sent*9/10)
	})
	return goOn
}

func add(sums *[2]float64, recorded, replayed int) {
	if replayed >= 0 {
		sums[0], sums[1] = sums[0]+float64(recorded), sums[1]+float64(replayed)
	}
}

// explain warns of each way in which the replay was not the recorded load.
func (r *Result) explain(l Load) {
	warn := func(format string, args ...any) { r.Warnings = append(r.Warnings, fmt.Sprintf(format, args...)) }
	for _, count := range l.Skipped {
		r.Skipped += count
	}
	if r.Skipped > 0 {
		warn("some recorded requests were not sent: %s", l.WhySkipped())
	}
	if r.Failed > 0 {
		warn("%d of the requests failed; the first: %v", r.Failed, r.firstFailure)
	}
	if r.Late > 0 {
		warn("it could not keep the schedule: %d of the requests left over %v late, and one %.0f ms", r.Late, late, r.MostLate)
	}
	check := func(what string, sums [2]float64, of float64) {
		if math.Abs(sums[1]-sums[0]) > of/10 {
			warn("the replies counted %.0f %s tokens, where the recording had %.0f", sums[1], what, sums[0])
		}
	}
	check("prompt", r.prompt, r.prompt[0])
	check("cached", r.cached, r.prompt[0])
	check("output", r.output, r.output[0])
}

// WriteText prints the result for a terminal.
func (r *Result) WriteText(w io.Writer) error {
	text := fmt.Sprintf("Sent %d of %d requests in %.1f s: %d ok, %d cancelled as recorded, %d failed.", r.Sent, r.Requests, r.Seconds, r.OK, r.Cancelled, r.Failed)
	if r.Stopped != "" {
		text += " It was " + r.Stopped + "."
	}
	for _, warning := range r.Warnings {
		text += "\nWarning: " + warning
	}
	_, err := fmt.Fprintln(w, text)
	return err
}
