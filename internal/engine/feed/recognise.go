package feed

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"ttftproxy/internal/engine"
)

// askTimeout bounds the question of what the upstream is, so that the first fetch of its metrics is not held up.
const askTimeout = time.Second

// Identity is what a server says of itself.
type Identity struct {
	Dialect engine.Dialect
	Owner   string // of its first model
	Models  []string
}

// Identify asks the upstream what it is, by routes that cost no engine anything. It fails only if the upstream
// cannot be reached, or says that it is not ready.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	ctx, cancel := context.WithTimeout(ctx, min(c.Timeout, askTimeout))
	defer cancel()
	body, header, err := c.do(ctx, http.MethodGet, c.BaseURL+"/v1/models", nil)
	id := readModels(body)
	for _, d := range engine.Recognised() {
		if strings.EqualFold(id.Owner, d.Owner) || (d.ServerHeader != "" && header.Get("Server") == d.ServerHeader) {
			id.Dialect = d
			return id, nil
		}
	}
	switch {
	case id.Owner != "":
		id.Dialect = engine.Other()
	case errors.Is(err, badStatus(http.StatusUnauthorized)): // vLLM's API key does not guard /version
		if _, err := c.Server(ctx); err == nil {
			id.Dialect = engine.VLLM()
		}
	case ctx.Err() == nil && away(err):
		return id, err
	}
	return id, nil
}

func readModels(body []byte) Identity {
	var list struct {
		Data []struct {
			ID    string `json:"id"`
			Owner string `json:"owned_by"`
		} `json:"data"`
	}
	id := Identity{Dialect: engine.Unknown()}
	if len(body) > 1<<20 || json.Unmarshal(body, &list) != nil || len(list.Data) == 0 {
		return id
	}
	id.Owner = list.Data[0].Owner
	for _, model := range list.Data {
		id.Models = append(id.Models, model.ID)
	}
	return id
}

// away reports whether an error may mean that the engine is starting, or being replaced.
func away(err error) bool {
	_, silent := errors.AsType[NoAnswer](err)
	status, _ := errors.AsType[badStatus](err)
	return silent || status == http.StatusBadGateway || status == http.StatusServiceUnavailable || status == http.StatusGatewayTimeout
}

// Dialect returns that of the engine whose series these are, if it is one of those known.
func (m *Metrics) Dialect() (engine.Dialect, bool) {
	for _, d := range engine.Recognised() {
		for name := range m.totals {
			if d.Series.Prefix != "" && strings.HasPrefix(name, d.Series.Prefix) {
				return d, true
			}
		}
	}
	return engine.Dialect{}, false
}

// errStatistics is the error of metrics that are a JSON list.
var errStatistics = errors.New("the reply is a JSON list, like TensorRT-LLM's statistics, which reading empties; it is not read again")

func isStatistics(text []byte) bool { return bytes.HasPrefix(bytes.TrimSpace(text), []byte("[")) }
