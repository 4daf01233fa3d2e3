package record

// Bytes is at least the memory that a record takes, with its place in an index.
func (r *Request) Bytes() int {
	const fixed, choice, wait, labelMap, label, reuse = 1500, 96, 80, 340, 48, 250
	n := fixed + len(r.ID) + len(r.ResponseID) + len(r.Model) + len(r.RequestID) + len(r.FinishReason) + len(r.Instance) + len(r.UpstreamID) + cap(r.Marks) +
		choice*cap(r.Choices) + wait*cap(r.WaitedFor)
	if r.Stall != nil {
		n += wait * cap(r.Stall.WaitedFor)
	}
	if r.Reuse != nil || r.Resent != nil {
		n += reuse
	}
	if r.Parent != nil {
		n += label + len(r.Parent.State)
	}
	if r.Labels != nil {
		n += labelMap
	}
	for name, value := range r.Labels {
		n += label + len(name) + len(value)
	}
	gaps := r.ITL.Histogram()
	return n + gaps.Bytes()
}

// Bytes is the same for an engine line.
func (r *Engine) Bytes() int {
	gaps := r.EdgeITL.Histogram()
	n := 700 + gaps.Bytes()
	for _, model := range r.Models {
		n += 32 + len(model)
	}
	return n
}

// Bytes is the same for a ledger line.
func (r *Ledger) Bytes() int {
	return 256 + len(r.Kinds) + 8*(cap(r.Steps)+cap(r.Sequences)) + 64*(cap(r.Prompts)+cap(r.Unexplained))
}
