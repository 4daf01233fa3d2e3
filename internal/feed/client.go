package feed

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/secret"
	"ttftproxy/sse"
)

// Client reads an engine's own routes.
type Client struct {
	HTTP       *http.Client
	BaseURL    string
	MetricsURL string // empty for the dialect's path under BaseURL
	Token      string
	Timeout    time.Duration
	MaxBytes   int64
	Budget     *budget.Budget // bounds what its metrics take once parsed
}

// NoAnswer is the error of a server that could not be reached, or took too long.
type NoAnswer struct{ error }

func (e NoAnswer) Unwrap() error { return e.error }

// badStatus is the error of a reply that is no success.
type badStatus int

func (s badStatus) Error() string {
	return fmt.Sprintf("status %d %s", int(s), http.StatusText(int(s)))
}

// Get returns the body of a successful GET.
func (c *Client) Get(ctx context.Context, address string) ([]byte, error) {
	body, _, err := c.get(ctx, address)
	return body, err
}

// get also returns the reply's headers, if they came.
func (c *Client) get(ctx context.Context, address string) ([]byte, http.Header, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	body, header, err := c.do(ctx, http.MethodGet, address, nil)
	if errors.Is(err, context.DeadlineExceeded) {
		return nil, header, NoAnswer{fmt.Errorf("no whole answer within engine.timeout (%v)", c.Timeout)}
	}
	return body, header, err
}

func (c *Client) do(ctx context.Context, method, address string, payload []byte) ([]byte, http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(payload))
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("Accept", "text/plain;version=0.0.4, */*;q=0.1")
	if payload != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	secrets := secret.Of(append(secret.InURL(c.MetricsURL), c.Token)...)
	resp, err := c.HTTP.Do(req)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = NoAnswer{secrets.HideIn(wrapped.Err)} // without the URL, which may hold a credential
	}
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, resp.Header, badStatus(resp.StatusCode)
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), c.MaxBytes)+bytes.MinRead))
	size, err := body.ReadFrom(io.LimitReader(budget.PacedReader{Reader: secrets.Reader(resp.Body)}, c.MaxBytes+1))
	if size > c.MaxBytes {
		return nil, resp.Header, fmt.Errorf("the reply is larger than limits.engine_metrics_size (%d bytes)", c.MaxBytes)
	}
	return body.Bytes(), resp.Header, secrets.HideIn(err)
}

// ErrStatistics is the error of metrics that are a JSON list.
var ErrStatistics = errors.New("the reply is a JSON list, like TensorRT-LLM's statistics, which reading empties; it is not read again")

// Metrics fetches and parses the metrics of an engine of some dialect.
func (c *Client) Metrics(ctx context.Context, d *engine.Dialect) (*Metrics, error) {
	text, err := c.Get(ctx, cmp.Or(c.MetricsURL, c.BaseURL+d.MetricsPath))
	if err != nil {
		return nil, err
	}
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) {
		return nil, ErrStatistics
	}
	return ParseMetrics(text, c.Budget.EngineBytes())
}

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
