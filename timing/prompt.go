package timing

import (
	"cmp"
	"slices"

	"ttftproxy/internal/prompt"
	"ttftproxy/internal/record"
)

// ReadsPrompt reports whether ReadPrompt does anything.
func (r *Exchange) ReadsPrompt() bool { return r.Watch.meter.promptKey != nil }

// ReadPrompt hashes the next piece of an inference request's body.
func (r *Exchange) ReadPrompt(data []byte) {
	if r.ReadsPrompt() && r.prompt == nil && !r.dropped {
		r.prompt = prompt.NewReader(r.Watch.meter.promptKey, r.Budget)
	}
	if r.prompt != nil {
		_, _ = r.prompt.Write(data) // End says so too
	}
}

// EndPrompt gives the ledger what the whole body showed. Of one that could not be read there is only a size.
func (r *Exchange) EndPrompt() {
	given := r.closePrompt()
	if given == nil || given.Size.Empty() {
		given.Release()
		if given = (&prompt.Prompt{Size: prompt.Unread(r.bytes)}); takesSound(r.Watch.endpoint) {
			given.Size = prompt.Sound()
		}
	}
	w := r.Watch
	w.mu.Lock()
	defer w.mu.Unlock()
	if given.Asked != (record.Asked{}) {
		w.asked = new(given.Asked)
	}
	w.entry.Give(given)
	w.tell()
}

// DropPrompt gives up reading it.
func (r *Exchange) DropPrompt() {
	r.dropped = true
	r.closePrompt().Release()
}

// closePrompt returns nil unless the body was read, and was whole.
func (r *Exchange) closePrompt() (given *prompt.Prompt) {
	if reader := r.prompt; reader != nil {
		r.prompt = nil
		given, _ = reader.End() // such a body passes like any other
	}
	return given
}

// allAsked adds to what the body asked for what the headers and the reply show. It is nil if there is nothing.
func (w *Stopwatch) allAsked() *record.Asked {
	priority, adapter := w.priority(), w.meter.isAdapter(w.reply.Model)
	if priority == 0 && !adapter {
		return w.asked
	}
	asked := *cmp.Or(w.asked, &record.Asked{})
	asked.Priority, asked.Adapter = priority, adapter
	return &asked
}

// priority is that of the header, or else of the body.
func (w *Stopwatch) priority() int {
	if w.sender.Priority == 0 && w.asked != nil {
		return w.asked.Priority
	}
	return w.sender.Priority
}

// isAdapter reports whether a reply names a model that the engine's metrics do not.
func (m *Meter) isAdapter(model string) bool {
	models := m.models.Load()
	return model != "" && models != nil && len(*models) > 0 && !slices.Contains(*models, model)
}
