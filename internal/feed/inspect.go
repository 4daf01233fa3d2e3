package feed

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"ttftproxy/internal/engine"
	"ttftproxy/sse"
)

// Server is what vLLM says of itself at /version.
type Server struct {
	Version engine.Version `json:"version"`
	// RustFrontend is the version of the Rust frontend, if that serves the API in place of the Python one.
	RustFrontend string `json:"rust_frontend_version"`
}

// Server asks vLLM for its version.
func (c *Client) Server(ctx context.Context) (server Server, err error) {
	body, err := c.Get(ctx, c.BaseURL+"/version")
	if err == nil && (json.Unmarshal(body, &server) != nil || server == Server{}) {
		err = errors.New("the reply names no version")
	}
	return server, err
}

// Probe generates one token twice from the same prompt, and returns what the second reply said.
// Only a reply shows whether the engine reports timings and cached tokens.
func (c *Client) Probe(ctx context.Context, model string) (reply sse.Reply, err error) {
	request, _ := json.Marshal(map[string]any{
		"model": model, "prompt": strings.Repeat("ttftproxy check ", 40), "max_tokens": 1,
		"stream": true, "stream_options": map[string]any{"include_usage": true},
	})
	for range 2 {
		body, _, err := c.do(ctx, http.MethodPost, c.BaseURL+"/v1/completions", request)
		if err != nil {
			return reply, err
		}
		reader := sse.NewReader(len(body))
		outputs := reader.Feed(nil, body)
		if reply = reader.Reply; len(outputs) == 0 || reply.Failed || !reply.Done {
			return reply, errors.New("the reply is not a whole stream of tokens")
		}
	}
	return reply, nil
}
