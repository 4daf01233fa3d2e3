package report

import (
	"fmt"
	"slices"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// phase is 0 for one that the request lacks.
func (e Explanation) phase(p record.Phase) float64 {
	return stats.ValueOf(e.Request.Phases.Values()[p]).Or(0)
}

// half says what the request asked of a KV transfer, or is "".
func (e Explanation) half() string {
	if e.Request.Asked == nil {
		return ""
	}
	return e.Request.Asked.KVTransfer
}

func (e Explanation) hop(role string) *record.Hop {
	if i := slices.IndexFunc(e.Request.Hops, func(h record.Hop) bool { return h.Role == role }); i >= 0 {
		return &e.Request.Hops[i]
	}
	return nil
}

// hops says where the request was served, and what lay before that.
func (e Explanation) hops() (text string) {
	switch prefill := e.hop(record.PrefillHop); {
	case e.Request.Dialect == engine.BalancerKind:
		return "This is the record of a proxy before a balancer or another proxy. Read it together with the replicas' records to see why it waited."
	case prefill != nil && e.Halves != nil:
		text = fmt.Sprintf("Its prefill took %s on %s. On %s, the transfer then took about %s, and the first token %s more.",
			millis(e.Halves.Prefill), prefill.Instance, e.Replica, millis(e.Halves.Transfer), millis(e.Halves.FirstToken))
	case prefill != nil:
		text = fmt.Sprintf("Its prompt was computed on %s, and its output on %s.", prefill.Instance, e.Replica)
	case e.half() == record.SendsKV:
		text = "This is the prefill half of a request whose output came from another engine. All of its duration is a part of that request's TTFT."
	case e.half() == record.ReceivesKV:
		text = "This is the decode half of a request whose prompt another engine computed. Its times leave that prefill out."
	}
	if e.Replica != "" && e.hop(record.PrefillHop) == nil {
		text += " It was served by " + e.Replica + "."
	}
	if front := e.hop(record.FrontHop); front != nil && e.Request.Phases.Values()[record.Router] != nil {
		text += fmt.Sprintf(" It came through %s, as %s, and spent %.1f ms between the two proxies.", front.Instance, shortID(front.ID), e.phase(record.Router))
	}
	if held := e.phase(record.Buffering); held > 0 {
		text += " A hop between them then held its first token back for " + millis(held) + "."
	}
	return text
}

func (e Explanation) halvesTable() table {
	t := table{{"Two engines", "ms"}}
	if h := e.Halves; h != nil {
		t = append(t, []string{"prefill", show("%.1f", &h.Prefill)}, []string{"transfer (inferred)", show("%.1f", &h.Transfer)}, []string{"first token", show("%.1f", &h.FirstToken)})
	}
	return t
}
