package feed

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strings"

	"ttftproxy/internal/engine"
)

// Identity is what a server says of itself.
type Identity struct {
	Dialect  engine.Dialect
	Owner    string // of its first model
	Models   []string
	WantsKey bool // it would not list them
}

// Identify asks the upstream what it is, by a route that costs no engine anything. It fails only if the upstream
// does not answer, or says that it is not ready.
func (c *Client) Identify(ctx context.Context) (Identity, error) {
	body, header, err := c.get(ctx, c.BaseURL+"/v1/models")
	id := readModels(body)
	id.WantsKey = errors.Is(err, badStatus(http.StatusUnauthorized)) || errors.Is(err, badStatus(http.StatusForbidden))
	for _, d := range engine.Recognised() {
		if strings.EqualFold(id.Owner, d.Owner) || (d.ServerHeader != "" && header.Get("Server") == d.ServerHeader) {
			id.Dialect = d
			return id, nil
		}
	}
	if _, refused := errors.AsType[badStatus](err); away(err) && (header == nil || refused) {
		return id, err
	}
	return id, nil
}

func readModels(body []byte) Identity {
	var list struct {
		Object string `json:"object"`
		Data   []struct {
			ID    string `json:"id"`
			Owner string `json:"owned_by"`
		} `json:"data"`
	}
	if len(body) > 1<<20 || json.Unmarshal(body, &list) != nil || (len(list.Data) == 0 && list.Object != "list") {
		return Identity{Dialect: engine.Unknown()}
	}
	id := Identity{Dialect: engine.Other()}
	for _, model := range list.Data {
		id.Models, id.Owner = append(id.Models, model.ID), cmp.Or(id.Owner, model.Owner)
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

// OfBalancer reports whether some series is a router's, or another proxy's.
func (m *Metrics) OfBalancer() bool {
	for name := range m.totals {
		if slices.ContainsFunc(engine.BalancerSeries, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return true
		}
	}
	return false
}
