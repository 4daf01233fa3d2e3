package analysis

import (
	"fmt"
	"maps"
	"slices"

	"ttftproxy/internal/plan"
	"ttftproxy/internal/store"
)

// addValues replaces advice that names a flag by a value for it, with its gain and its price, where the
// traffic can be simulated.
func (g *diagnosis) addValues(findings []Finding, costs *plan.Costs) {
	namesFlag := func(f Finding) bool { return f.flag != "" }
	if !slices.ContainsFunc(findings, namesFlag) {
		return
	}
	advisor := plan.NewAdvisor(g.Selection, costs)
	for i := range findings {
		f := &findings[i]
		switch everyone := (plan.Party{Name: "all requests", Has: func(*store.Row) bool { return true }}); {
		case advisor == nil || !namesFlag(*f):
			continue
		case f.flag == plan.LongPrefill:
			f.Advice = advisor.ShorterSteps(g.victimsAndSenders(f))
		default:
			f.Advice = advisor.MoreSequences(everyone, everyone)
		}
		if f.Advice != nil {
			f.Try = adviceText(f.Advice)
		}
	}
}

// victimsAndSenders goes by labels if those tell the two apart, and else by the prompts' length.
func (g *diagnosis) victimsAndSenders(f *Finding) (victims, senders plan.Party) {
	labelled := func(p Party) plan.Party {
		return plan.Party{Name: store.LabelText(p.Labels), Has: func(r *store.Row) bool { return g.Matches(r, p.Labels) }}
	}
	if len(f.CausedBy) > 0 && len(f.CausedBy[0].Labels) > 0 {
		for _, p := range f.SufferedBy {
			if len(p.Labels) > 0 && !maps.Equal(p.Labels, f.CausedBy[0].Labels) && p.Share >= 0.2 {
				return labelled(p), labelled(f.CausedBy[0])
			}
		}
	}
	return plan.Party{Name: "short prompts", Has: func(r *store.Row) bool { return g.Uncached(r) < longPromptTokens }},
		plan.Party{Name: "long prompts", Has: func(r *store.Row) bool { return g.Uncached(r) >= longPromptTokens }}
}

func adviceText(a *plan.Advice) string {
	switch {
	case a.Gain == nil && a.Flag == plan.MaxSequences:
		return "Add a replica: in simulation, no higher limit on sequences shortens the queue by much."
	case a.Gain == nil:
		return "Give the long prompts a replica of their own: in simulation, cutting them finer no longer helps the others much."
	}
	effect := func(e *plan.Effect) string {
		figure := map[string]string{"ttft.p99": "p99 TTFT", "tpot.mean": "mean TPOT"}[e.Figure]
		if e.InChunks {
			figure += ", counted in chunks,"
		}
		return fmt.Sprintf("the %s of %s from %.0f to %.0f ms", figure, e.Of, e.Before, e.After)
	}
	text := fmt.Sprintf("Set --%s %d. In simulation that takes %s", a.Flag, a.Value, effect(a.Gain))
	if a.Price != nil {
		text += ", and " + effect(a.Price)
	}
	return text + "."
}
