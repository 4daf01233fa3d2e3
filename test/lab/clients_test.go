//go:build lab

package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"

	"ttftproxy/internal/load"
	"ttftproxy/test/rig"
	"ttftproxy/timing"
)

func TestOpenAIPythonGetsTheSameBodies(t *testing.T) {
	hurry(t)
	p := startProxy(t)
	out, err := rig.LabCommand("python", rig.Root("test", "lab", "clients.py"), lab.URL, p.URL)
	check(t, err)
	if n := strings.Count(string(out), "same:"); n != 16 {
		t.Errorf("%d of 16 calls were compared:\n%s", n, out)
	}
	records, err := p.Records()
	check(t, err)
	for _, r := range records {
		if (r.Status == http.StatusOK) != (r.Outcome == timing.OK) || r.Stream != (r.TTFT != nil) || r.Unmeasured != "" {
			t.Errorf("wrong record: %+v", r)
		}
	}
}

type rawJSON interface{ RawJSON() string }

func whole[T rawJSON](reply T, err error) ([]string, error) {
	if err != nil {
		return nil, err
	}
	return []string{reply.RawJSON()}, nil
}

func streamed[T rawJSON](s *ssestream.Stream[T]) (events []string, err error) {
	defer s.Close()
	for s.Next() {
		events = append(events, s.Current().RawJSON())
	}
	return events, s.Err()
}

func TestOpenAIGoGetsTheSameBodies(t *testing.T) {
	hurry(t)
	const think = "SAY[[<think>a b</think>c naïve 東京]]"
	type call func(c openai.Client, stream bool) ([]string, error)
	ctx := t.Context()
	chat := func(prompt string, p openai.ChatCompletionNewParams) call {
		p.Messages = append(p.Messages, openai.UserMessage(prompt))
		return func(c openai.Client, stream bool) ([]string, error) {
			if stream {
				return streamed(c.Chat.Completions.NewStreaming(ctx, p))
			}
			return whole(c.Chat.Completions.New(ctx, p))
		}
	}
	tools := []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: "now"})}
	cases := map[string]struct {
		call call
		has  string
	}{
		"chat":      {chat("hello", openai.ChatCompletionNewParams{Model: "lab", MaxCompletionTokens: openai.Int(8)}), " The"},
		"reasoning": {chat(think, openai.ChatCompletionNewParams{Model: "lab"}), `"reasoning_content":"a`},
		"n=2":       {chat(think, openai.ChatCompletionNewParams{Model: "lab", N: openai.Int(2)}), `"index":1`},
		"error":     {chat(think, openai.ChatCompletionNewParams{Model: "nope"}), "404"},
		"tool call": {chat("SAY[[<think>a</think><tool_call>\n{\"name\": \"now\", \"arguments\": {\"tz\": \"UTC\"}}\n</tool_call>]]",
			openai.ChatCompletionNewParams{Model: "lab", Tools: tools}), `"name":"now"`},
		"completions": {func(c openai.Client, stream bool) ([]string, error) {
			p := openai.CompletionNewParams{Model: "lab", Prompt: openai.CompletionNewParamsPromptUnion{OfString: openai.String("hi")}}
			if stream {
				return streamed(c.Completions.NewStreaming(ctx, p))
			}
			return whole(c.Completions.New(ctx, p))
		}, " The"},
		"responses": {func(c openai.Client, stream bool) ([]string, error) {
			p := responses.ResponseNewParams{Model: "lab", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String(think)}}
			if stream {
				return streamed(c.Responses.NewStreaming(ctx, p))
			}
			return whole(c.Responses.New(ctx, p))
		}, "output_text"},
	}
	varying := regexp.MustCompile(`"(id|item_id|created|created_at)":("[^"]*"|[\d.]+)`)
	body := func(url string, c call, stream bool) string {
		events, err := c(openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithMaxRetries(0)), stream)
		if refusal, ok := errors.AsType[*openai.Error](err); ok {
			return fmt.Sprint(refusal.StatusCode, refusal.RawJSON())
		}
		check(t, err)
		// Choices interleave in any order.
		slices.SortStableFunc(events, func(a, b string) int { return strings.Count(a, `[{"index":1`) - strings.Count(b, `[{"index":1`) })
		return varying.ReplaceAllString(strings.Join(events, "\n"), "")
	}
	p := startProxy(t)
	for name, c := range cases {
		for _, stream := range []bool{false, true} {
			// Calls can differ on their own: the first fills the cache, and vLLM merges chunks when it is late.
			want, got := "", "-"
			for try := 0; try < 5 && got != want; try++ {
				want, got = body(lab.URL, c.call, stream), body(p.URL, c.call, stream)
			}
			if got != want || !strings.Contains(got, c.has) {
				t.Errorf("%s, stream %v: want %s in, and the same as, the direct reply\n got %s\nwant %s", name, stream, c.has, got, want)
			}
		}
	}
}

func TestVLLMStopsWhenTheClientLeaves(t *testing.T) {
	p := startProxy(t)
	running := func(want float64) {
		t.Helper()
		check(t, rig.Eventually(5*time.Second, func() error {
			if got := scrape(t, p.URL).Sum("vllm:num_requests_running", ""); got != want {
				return fmt.Errorf("%v requests are running, want %v", got, want)
			}
			return nil
		}))
	}
	for _, whole := range []bool{false, true} {
		ctx, leave := context.WithCancel(t.Context())
		left := make(chan error)
		go func() {
			left <- load.Send(ctx, http.DefaultClient, load.Request{BaseURL: p.URL, Prompt: "hi", MaxTokens: 5000, Whole: whole})
		}()
		running(1)
		leave()
		<-left
		running(0)
	}
	if gone := scrape(t, p.URL).Sum("ttftproxy_requests_total", `outcome="client_gone"`); gone != 2 {
		t.Errorf("%v requests ended as client_gone, want 2", gone)
	}
}
