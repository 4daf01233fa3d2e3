package plan

import "ttftproxy/internal/model"

// usage is the most that one of a simulation's steps had.
type usage struct{ tokens, sequences, held float64 }

// reaches reports whether those steps would have been cut short under some settings.
func (u usage) reaches(s Settings) bool {
	const slack = 0.9 // a sequence in the midst of its prompt, or in its last step, has a place and is not counted
	return u.tokens >= slack*float64(s.Get(TokenBudget)) || u.sequences >= slack*float64(s.Get(MaxSequences))
}

// predict runs the plan's settings on some replicas at a pace, and warns of where that is on thin ice.
func (p *Plan) predict(m *simulation, f Fleet, at pace) (series, usage) {
	fleet := f.of(m.workload, p.Settings.server(m.costs.Costs))
	var all, beyond float64
	var used usage
	observed := fleet
	observed.Observe = func(_ int, _, length float64, step *model.Step) float64 {
		w := step.Work
		used = usage{max(used.tokens, w.Prompt+w.Sequences), max(used.sequences, w.Sequences), max(used.held, w.Context)}
		if all += length; w.Sequences > 1.25*m.costs.MostSequences+1 || (w.Prompt > 1.25*m.costs.MostPromptTokens && m.costs.OfSteps()) {
			beyond += length
		}
		return length
	}
	predicted := m.simulate(observed, at, 1)
	where, who := at.String(), "the engine keeps"
	if f.Replicas != p.Fleet.Replicas {
		where += " on " + ReplicasText(f.Replicas)
	}
	if f.Replicas > 1 {
		who = "the replicas keep"
	}
	if beyond > all/10 {
		p.warn("%s, %.0f%% of the time is in steps larger than any recorded (%.0f sequences, %.0f prompt tokens), whose costs are extrapolated",
			where, 100*beyond/all, m.costs.MostSequences, m.costs.MostPromptTokens)
	}
	if p.Settings.find(KVTokens).Source == assumed && used.held > 1.25*m.heldInRecording {
		p.warn("%s, the requests hold up to %.0f tokens. The KV cache's size is unknown, and is taken to be enough; give it with --set %s=", where, used.held, KVTokens)
	}
	if at.clients == 0 {
		if full := m.fullLoad(fleet); at.load > full && fleet.MostRequests+fleet.MostPromptTokens == 0 {
			p.warn("%s up only with load %.3g, so at %g the queue grows for as long as the run lasts", who, full, at.load)
		}
	}
	p.warnOfChangedFleet(m.workload, f)
	return predicted, used
}
