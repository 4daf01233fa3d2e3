package replay

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"ttftproxy/internal/secret"
	"ttftproxy/sse"
)

const largestEvent = 1 << 20

type object = map[string]any

// api is how one endpoint is asked for that many tokens.
type api struct {
	path string
	body func(prompt string, tokens int) object
}

func asUser(prompt string) []object { return []object{{"role": "user", "content": prompt}} }

var apis = map[string]api{
	"chat": {"/v1/chat/completions", func(prompt string, tokens int) object {
		return object{"messages": asUser(prompt), "max_tokens": tokens, "ignore_eos": true}
	}},
	"completions": {"/v1/completions", func(prompt string, tokens int) object {
		return object{"prompt": prompt, "max_tokens": tokens, "ignore_eos": true}
	}},
	"responses": {"/v1/responses", func(prompt string, tokens int) object {
		return object{"input": prompt, "max_output_tokens": tokens, "ignore_eos": true, "store": false}
	}},
	"messages": {"/v1/messages", func(prompt string, tokens int) object {
		return object{"messages": asUser(prompt), "max_tokens": tokens}
	}},
	"cohere_chat": {"/cohere/v2/chat", func(prompt string, tokens int) object {
		return object{"messages": asUser(prompt), "max_tokens": tokens}
	}},
	"embeddings": {"/v1/embeddings", func(prompt string, _ int) object { return object{"input": prompt} }},
}

func (p *player) post(ctx context.Context, r Request, prompt text, promptBytes int64) (*http.Response, error) {
	tokens := r.Output
	if r.Leaves && r.Patience == 0 {
		tokens += 32 // so that there is something to leave
	}
	place := rand.Text() // where the prompt goes; no model's name has it
	fields := apis[r.Endpoint].body(place, tokens)
	if r.Model != "" {
		fields["model"] = r.Model
	}
	if r.Stream {
		fields["stream"] = true
	}
	if r.Stream && strings.HasSuffix(apis[r.Endpoint].path, "/completions") {
		fields["stream_options"] = object{"include_usage": true}
	}
	body, _ := json.Marshal(fields) // it holds only text and numbers
	before, after, _ := bytes.Cut(body, []byte(place))
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, p.BaseURL+apis[r.Endpoint].path, nil)
	if err != nil {
		return nil, err
	}
	request.GetBody = func() (io.ReadCloser, error) {
		return io.NopCloser(io.MultiReader(bytes.NewReader(before), prompt.reader(), bytes.NewReader(after))), nil
	}
	request.Body, _ = request.GetBody()
	request.ContentLength = int64(len(before)+len(after)) + promptBytes
	for name, value := range r.Labels() {
		request.Header.Set(p.Headers[name], strings.Map(func(c rune) rune { return max(c, ' ') }, strings.ReplaceAll(value, "\x7f", " ")))
	}
	request.Header.Set("Content-Type", "application/json")
	if p.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+p.APIKey)
	}
	return p.client.Do(request)
}

// errLeft is the end of a request whose client left, as it did in the recording.
var errLeft = errors.New("left")

// send makes one request, and returns what its reply said of itself.
func (p *player) send(ctx context.Context, r Request, prompt text, promptBytes int64) (sse.Reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	if r.Patience > 0 {
		defer time.AfterFunc(r.Patience, func() { cancel(errLeft) }).Stop()
	}
	silence := time.AfterFunc(p.Timeout, func() { cancel(fmt.Errorf("no reply for %v", p.Timeout)) })
	defer silence.Stop()
	reader := sse.NewReader(largestEvent)
	response, err := p.post(ctx, r, prompt, promptBytes)
	if err == nil {
		defer response.Body.Close()
		err = read(response, reader, r, func() { silence.Reset(p.Timeout) })
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return reader.Reply, secret.Of(p.APIKey).HideIn(err)
}

func read(response *http.Response, reader *sse.Reader, r Request, alive func()) error {
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 300)) // the status says enough without it
		hint := map[int]string{
			http.StatusNotFound: "; --as-model asks for another model", http.StatusUnauthorized: "; set VLLM_API_KEY",
		}[response.StatusCode]
		return fmt.Errorf("%s: %#q%s", response.Status, bytes.TrimSpace(text), hint)
	}
	if kind := response.Header.Get("Content-Type"); !r.Stream && !strings.Contains(kind, "json") {
		return fmt.Errorf("the reply is %q, not JSON", kind)
	}
	var outputs []sse.Output
	for buffer, deltas := make([]byte, 4096), 0; ; alive() {
		n, err := response.Body.Read(buffer)
		if r.Stream {
			outputs = reader.Feed(outputs[:0], buffer[:n])
		} else {
			reader.FeedBody(buffer[:n])
		}
		for _, out := range outputs {
			if out.Kind >= sse.Empty {
				deltas++
			}
		}
		switch {
		case r.Leaves && r.Patience == 0 && deltas >= r.Output:
			return errLeft
		case errors.Is(err, io.EOF):
			return judge(reader, r.Stream, deltas)
		case err != nil:
			return err
		}
	}
}

// judge calls a whole reply what the proxy would.
func judge(reader *sse.Reader, stream bool, deltas int) error {
	if !stream {
		reader.EndBody()
	}
	switch reply := &reader.Reply; {
	case reply.Failed:
		return errors.New("the reply carried an error, or no output (stream_error)")
	case !stream || reply.Done:
		return nil
	case deltas == 0:
		return errors.New("the reply was no stream of tokens")
	default:
		return errors.New("the stream ended without its closing event (truncated)")
	}
}
