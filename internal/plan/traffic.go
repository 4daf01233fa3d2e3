package plan

import (
	"errors"
	"fmt"
	"slices"

	"ttftproxy/internal/store"
)

// under returns the same engine under other traffic. Requests that its KV cache could never hold are left out, as vLLM refuses them.
func (m simulation) under(traffic *store.Selection, kvTokens int) (_ *simulation, tooLong int, _ error) {
	if slices.ContainsFunc(traffic.Rows, computedElsewhere) {
		return nil, 0, errors.New("the traffic is of a prefill/decode pair, and those are not simulated")
	}
	rows := slices.DeleteFunc(slices.Clone(traffic.Rows), func(r *store.Row) bool {
		return kvTokens > 0 && r.Size().Or(0)+r.Output.Or(0) > float64(kvTokens)
	})
	w := newWorkload(traffic, serversOf(traffic, rows), rows, m.step)
	if len(w.rows) < 2 {
		return nil, 0, fmt.Errorf("of the traffic's %d requests, %d reached an engine, have a known size and fit in the KV cache", len(traffic.Rows), len(w.rows))
	}
	w.borrowed, w.tokensPerStep, w.usualIn, w.usualOut, w.usualTransfer = true, m.tokensPerStep, m.usualIn, m.usualOut, 0
	m.workload, m.asItWas = w, series{}
	return &m, len(traffic.Rows) - len(rows), nil
}

// untimed reports whether the requests' starts only keep their order.
func (w *workload) untimed() bool { return w.table.Kind(w.rows[0]).Untimed }

func (w *workload) ofTool() bool { return w.table.Kind(w.rows[0]).Tool != "" }

// longestPrompts is the size that a tenth of the prompts exceed.
func (w *workload) longestPrompts() float64 { return w.rows.Quantile(0.9, (*store.Row).Size) }

// borrow changes a plan's traffic.
func (p *Plan) borrow(m *simulation, traffic *store.Selection) (*simulation, error) {
	other, tooLong, err := m.under(traffic, p.Settings.Get(KVTokens))
	if err != nil {
		return nil, err
	}
	p.Traffic, p.Fleet.borrowed, p.Warnings = len(other.rows), true, append(p.Warnings, traffic.Notes()...)
	if tooLong > 0 {
		p.warn("%d of the traffic's requests are left out, since each alone is larger than the KV cache", tooLong)
	}
	if theirs, ours := other.longestPrompts(), m.rows.Quantile(1, (*store.Row).Size); theirs > 2*ours {
		p.warn("a tenth of the traffic's prompts have over %.0f tokens, and no recorded one had over %.0f, so what their attention costs is extrapolated", theirs, ours)
	}
	return other, nil
}
