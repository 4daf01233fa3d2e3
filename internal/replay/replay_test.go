package replay

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

var epoch = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// recorded makes a load of chat streams, a second apart, of 100 prompt and 5 output tokens.
func recorded(count int, change func(i int, r *record.Request)) Load {
	table := store.NewTable(store.Query{})
	for i := range count {
		r := &record.Request{
			ID: fmt.Sprint(i), Time: epoch.Add(time.Duration(i) * time.Second), Endpoint: "chat", Model: "m", Stream: true, Outcome: record.OK,
			TTFT: new(50.0), Duration: new(200.0), Tokens: &record.Tokens{Prompt: new(100), Cached: new(0), Output: new(5)},
		}
		change(i, r)
		table.AddRequest(r)
	}
	return NewLoad(table.Finish().Select(table.Scope))
}

// heard is a request as the server got it.
type heard struct {
	at        time.Duration
	path      string
	header    http.Header
	Model     string
	Stream    bool
	Prompt    string
	Messages  []struct{ Content string }
	MaxTokens int `json:"max_tokens"`
}

func (h heard) words() []string {
	if len(h.Messages) > 0 {
		return strings.Fields(h.Messages[0].Content)
	}
	return strings.Fields(h.Prompt)
}

// stage is a server, and a clock that moves on only when no request is open. A template adds ten tokens.
type stage struct {
	answer func(w http.ResponseWriter, r *http.Request) bool // if it returns true, in place of the usual reply
	lag    time.Duration

	mu    sync.Mutex
	now   time.Time
	heard []heard
	idle  chan struct{}
}

func (s *stage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := heard{path: r.URL.Path, header: r.Header}
	_ = json.NewDecoder(r.Body).Decode(&h) // a test finds an empty one
	s.mu.Lock()
	h.at = s.now.Sub(epoch)
	s.heard = append(s.heard, h)
	s.mu.Unlock()
	if s.answer != nil && s.answer(w, r) {
		return
	}
	if !h.Stream {
		w.Header().Set("Content-Type", "application/json")
	}
	fmt.Fprint(w, strings.Repeat(`data: {"choices":[{"text":"a"}]}`+"\n\n", h.MaxTokens))
	fmt.Fprintf(w, `data: {"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d}}`+"\n\ndata: [DONE]\n\n", len(h.words())+10, h.MaxTokens)
}

func (s *stage) play(ctx context.Context, l Load, speed float64) (*Result, error) {
	server := httptest.NewServer(s)
	defer server.Close()
	s.now, s.idle = epoch, make(chan struct{}, len(l.Requests)+1)
	s.idle <- struct{}{}
	return l.Play(ctx, Options{
		BaseURL: server.URL, APIKey: "key", Speed: speed, Timeout: time.Minute, Headers: map[string]string{"team": "X-Team"},
		Progress: func(r *Result) {
			if r.Sent == r.OK+r.Cancelled+r.Failed {
				s.idle <- struct{}{}
			}
		},
		Now: func() time.Time {
			s.mu.Lock()
			defer s.mu.Unlock()
			return s.now
		},
		Sleep: func(ctx context.Context, d time.Duration) {
			select {
			case <-s.idle:
			case <-ctx.Done():
			}
			s.mu.Lock()
			defer s.mu.Unlock()
			s.now = s.now.Add(max(0, d) + s.lag)
		},
	})
}

func TestALoadIsSentAgainAsItWas(t *testing.T) {
	l := recorded(8, func(i int, r *record.Request) {
		switch i {
		case 2:
			r.Endpoint, r.Stream, r.TTFT, r.Labels = "completions", false, nil, map[string]string{"team": "batch\r\n"}
		case 4:
			*r.Tokens.Prompt, *r.Tokens.Cached, *r.Tokens.Output = 300, 64, 9
		case 5:
			r.Outcome, r.Model = record.ClientGone, ""
		case 6:
			r.Outcome, r.TTFT = record.HTTPError, nil
		case 7:
			r.Endpoint = "transcriptions"
		}
	})
	var s, again stage
	result, err := s.play(t.Context(), l, 2)
	if err != nil || result.OK != 5 || result.Cancelled != 1 || result.Skipped != 2 || len(result.Warnings) != 1 || len(s.heard) != 6 {
		t.Fatalf("%v: %+v", err, result)
	}
	for i, h := range s.heard {
		if h.at != time.Duration(i)*time.Second/2 || h.Model != "m" || h.Stream != (i != 2) || h.header.Get("Authorization") != "Bearer key" {
			t.Errorf("request %d: %+v", i, h)
		}
	}
	if h := s.heard[2]; h.path != "/v1/completions" || h.header.Get("X-Team") != "batch" || s.heard[0].header.Get("X-Team") != "" {
		t.Errorf("%+v", h)
	}
	plain, cached := s.heard[3].words(), s.heard[4].words()
	if len(plain) != 90 || len(cached) != 290 || s.heard[4].MaxTokens != 9 || !slices.Equal(plain[:67], cached[:67]) || slices.Equal(plain[67:80], cached[67:80]) {
		t.Errorf("%d words, and then %d:\n%v\n%v", len(plain), len(cached), plain, cached)
	}
	if _, err := again.play(t.Context(), l, 1); err != nil || slices.Equal(again.heard[3].words(), plain) || slices.Equal(s.heard[1].words(), plain) {
		t.Errorf("%v, or a prompt was not made afresh", err)
	}
}

func TestItSaysWhenItCannotKeepTheSchedule(t *testing.T) {
	s := stage{lag: 80 * time.Millisecond}
	result, err := s.play(t.Context(), recorded(3, func(int, *record.Request) {}), 1)
	if err != nil || result.Late != 3 || result.MostLate != 80 || !strings.Contains(strings.Join(result.Warnings, ""), "schedule") {
		t.Errorf("%v: %+v", err, result)
	}
}

func TestItGivesUpOnAServerThatTakesNothingAndFollowsNoRedirect(t *testing.T) {
	s := stage{answer: func(w http.ResponseWriter, r *http.Request) bool {
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		return true
	}}
	_, err := s.play(t.Context(), recorded(100, func(int, *record.Request) {}), 1)
	followed := slices.ContainsFunc(s.heard, func(h heard) bool { return h.path == "/elsewhere" })
	if err == nil || !strings.Contains(err.Error(), "307") || len(s.heard) > hopeless+1 || followed {
		t.Errorf("%v, after %d requests", err, len(s.heard))
	}
}

func TestAnInterruptBreaksOffWhatIsOpen(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	s := stage{answer: func(_ http.ResponseWriter, r *http.Request) bool {
		interrupt()
		<-r.Context().Done()
		return true
	}}
	if result, err := s.play(ctx, recorded(5, func(int, *record.Request) {}), 1); err != nil || result.Stopped == "" || result.Sent != 1 || result.Failed > 0 {
		t.Errorf("%v: %+v", err, result)
	}
}

func TestARequestWithoutACountOfCachedTokensHadNoneIfOthersHaveOne(t *testing.T) {
	table := store.NewTable(store.Query{})
	for i, cached := range []*int{new(80), nil} {
		table.AddRequest(&record.Request{
			ID: fmt.Sprint(i), Time: epoch.Add(time.Duration(i)), Endpoint: "chat", Outcome: record.OK, TTFT: new(50.0),
			Tokens: &record.Tokens{Prompt: new(100), Cached: cached},
		})
	}
	table.AddEngine(&record.Engine{Time: epoch.Add(time.Second), Up: true, Interval: new(2000.0), PrefixQueries: new(200.0), PrefixHits: new(80.0)})
	if l := NewLoad(table.Finish().Select(table.Scope)); l.Requests[0].Cached != 80 || l.Requests[1].Cached != 0 {
		t.Errorf("%+v", l.Requests)
	}
}

func TestAPageInPlaceOfAReplyIsAFailure(t *testing.T) {
	for _, stream := range []bool{false, true} {
		s := stage{answer: func(w http.ResponseWriter, _ *http.Request) bool {
			fmt.Fprint(w, "<html>Please log in</html>")
			return true
		}}
		if result, err := s.play(t.Context(), recorded(2, func(_ int, r *record.Request) { r.Stream = stream }), 1); err == nil {
			t.Errorf("stream %v: %+v", stream, result)
		}
	}
}

func commonWords(a, b []string) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

func TestEachTeamKeepsItsOwnHits(t *testing.T) {
	for _, withReuse := range []bool{true, false} {
		s := new(stage)
		_, err := s.play(t.Context(), recorded(30, func(i int, r *record.Request) {
			r.Labels, r.Tokens.Prompt = map[string]string{"team": []string{"rag", "agent", "agent"}[i%3]}, new(2000+10*i)
			if r.Reuse = new(record.Reuse); i%3 > 0 && i > 2 { // two conversations
				*r.Tokens.Cached = 1968 + 10*i
				r.Reuse = &record.Reuse{Cached: *r.Tokens.Cached, Repeats: &record.Repeat{ID: fmt.Sprint(i - 3), Tokens: *r.Tokens.Cached}}
			}
			if !withReuse {
				r.Reuse = nil
			}
		}), 1)
		if err != nil {
			t.Fatal(err)
		}
		for i := 3; i < 30; i++ {
			var shared [3]int // with each of the three before
			for back := range shared {
				shared[back] = commonWords(s.heard[i].words(), s.heard[i-1-back].words())
			}
			switch most := slices.Max(shared[:]); {
			case i%3 == 0 && most > 5, i%3 > 0 && most < 1930+10*i, i%3 > 0 && withReuse && max(shared[0], shared[1]) > 5:
				t.Errorf("with reuse %v, request %d shares %v words", withReuse, i, shared)
			}
		}
	}
}

func TestClientsWaitForTheirRepliesAndNotForTheSchedule(t *testing.T) {
	const clients = 3
	var mu sync.Mutex
	var held []chan struct{}
	var most int
	s := &stage{answer: func(http.ResponseWriter, *http.Request) bool { // each is answered once all the clients are waiting
		mu.Lock()
		turn := make(chan struct{})
		if held = append(held, turn); len(held) == clients {
			for _, other := range held {
				close(other)
			}
			held = nil
		}
		mu.Unlock()
		<-turn
		return false
	}}
	server := httptest.NewServer(s)
	defer server.Close()
	result, err := recorded(4*clients, func(int, *record.Request) {}).Play(t.Context(), Options{
		BaseURL: server.URL, Speed: 1, Clients: clients, Timeout: time.Minute, Now: func() time.Time { return epoch },
		Sleep:    func(context.Context, time.Duration) { t.Error("it waited for a request's time") },
		Progress: func(r *Result) { most = max(most, r.Sent-r.OK) },
	})
	if err != nil || result.OK != 4*clients || most != clients || result.Late != 0 {
		t.Errorf("%+v, with %d open at most: %v", result, most, err)
	}
}
