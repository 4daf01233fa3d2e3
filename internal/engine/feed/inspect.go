package feed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"ttftproxy/sse"
)

// Version is what vLLM's /version says, such as 0.10.2 or 0.25.0rc1+cu129.
type Version string

// AtLeast is also true of a version that is not a release's, such as that of a build from source.
func (v Version) AtLeast(minor, patch int) bool {
	var got [3]int
	if n, _ := fmt.Sscanf(strings.TrimPrefix(string(v), "v"), "%d.%d.%d", &got[0], &got[1], &got[2]); n < 3 {
		return true
	}
	return got[0] > 0 || got[1] > minor || (got[1] == minor && got[2] >= patch)
}

// Server is what vLLM says of itself at /version.
type Server struct {
	Version Version `json:"version"`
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
