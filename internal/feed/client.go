package feed

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/secret"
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

func (c *Client) do(ctx context.Context, method, address string, json []byte) ([]byte, http.Header, error) {
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(json))
	if err != nil {
		return nil, nil, err
	}
	req.Header.Set("Accept", "text/plain;version=0.0.4, */*;q=0.1")
	if json != nil {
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

// Metrics fetches and parses the metrics of an engine of some dialect.
func (c *Client) Metrics(ctx context.Context, d *engine.Dialect) (*Metrics, error) {
	text, err := c.Get(ctx, cmp.Or(c.MetricsURL, c.BaseURL+d.MetricsPath))
	if err != nil {
		return nil, err
	}
	if isStatistics(text) {
		return nil, ErrStatistics
	}
	return ParseMetrics(text, c.Budget.EngineBytes())
}
