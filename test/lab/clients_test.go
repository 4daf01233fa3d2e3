//go:build lab

package lab

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"

	"ttftproxy/internal/record"
	"ttftproxy/internal/replay"
	"ttftproxy/test/rig"
)

// received is what a real client got from one call, and what it made of that.
type received struct {
	reply
	Name   string
	Stream bool
	Parsed []string // the JSON of each event or of the whole reply; none for an error
}

// checkReceived compares each call with what the lab sent for that very call.
func checkReceived(t *testing.T, calls []received, sent []reply) {
	t.Helper()
	if len(calls) != len(sent) {
		t.Fatalf("the client made %d calls, and the lab sent %d replies", len(calls), len(sent))
	}
	for i, call := range calls {
		if call.reply != sent[i] {
			t.Errorf("%s, stream %v:\n got %+v\nsent %+v", call.Name, call.Stream, call.reply, sent[i])
		}
		want := 1
		if call.Stream {
			want = strings.Count(sent[i].Body, "data: {")
		}
		if call.Status == http.StatusOK && (want == 0 || len(call.Parsed) != want) {
			t.Errorf("%s, stream %v: the client parsed %d objects of the %d in %s", call.Name, call.Stream, len(call.Parsed), want, sent[i].Body)
		}
	}
}

func TestOpenAIPythonGetsTheSameBodies(t *testing.T) {
	hurry(t)
	p, wire := startTappedProxy(t)
	file := filepath.Join(t.TempDir(), "calls.json")
	_, err := rig.LabCommand("python", rig.Root("test", "lab", "clients.py"), p.URL, file)
	check(t, err)
	text, err := os.ReadFile(file)
	check(t, err)
	var calls []received
	check(t, json.Unmarshal(text, &calls))
	if len(calls) != 16 {
		t.Errorf("%d of 16 calls were made", len(calls))
	}
	checkReceived(t, calls, wire.take(t))
	records, err := p.Records()
	check(t, err)
	for _, r := range records {
		if (r.Status == http.StatusOK) != (r.Outcome == record.OK) || r.Stream != (r.TTFT != nil) || r.Unmeasured != "" {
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
	p, wire := startTappedProxy(t)
	var calls []received
	for name, c := range cases {
		for _, stream := range []bool{false, true} {
			got := received{Name: name, Stream: stream}
			client := openai.NewClient(option.WithBaseURL(p.URL+"/v1"), option.WithMaxRetries(0), option.WithMiddleware(keepIn(&got.reply)))
			var err error
			got.Parsed, err = c.call(client, stream)
			_, refused := errors.AsType[*openai.Error](err)
			if refused != (name == "error") || (err != nil && !refused) {
				t.Fatalf("%s, stream %v: the error is %v", name, stream, err)
			}
			// What vLLM's parsers make of a stream depends on how its chunks were merged.
			if !stream && !strings.Contains(got.Body, c.has) {
				t.Errorf("%s: no %s in %s", name, c.has, got.Body)
			}
			calls = append(calls, got)
		}
	}
	checkReceived(t, calls, wire.take(t))
}

// keepIn copies a reply on its way to the client's parser.
func keepIn(kept *reply) option.Middleware {
	return func(request *http.Request, next option.MiddlewareNext) (*http.Response, error) {
		response, err := next(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		*kept = reply{response.StatusCode, string(body)}
		response.Body = io.NopCloser(bytes.NewReader(body))
		return response, err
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
			left <- replay.SendChat(ctx, http.DefaultClient, replay.Chat{BaseURL: p.URL, Prompt: "hi", MaxTokens: 5000, Whole: whole})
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
