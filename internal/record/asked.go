package record

// Asked is what a request asked for beside its prompt, as flags and counts.
type Asked struct {
	Schema      bool `json:"schema,omitempty"` // or a grammar, or a tool that must be called
	LogProbs    bool `json:"logprobs,omitempty"`
	Choices     int  `json:"choices,omitempty"` // if more than one
	InlineMedia int  `json:"inline_media,omitempty"`
	LinkedMedia int  `json:"linked_media,omitempty"`
	Adapter     bool `json:"adapter,omitempty"`
	Priority    int  `json:"priority,omitempty"` // the lowest is served first
	// KVTransfer is SendsKV or ReceivesKV, for one half of a request whose prefill and decode are on different engines.
	KVTransfer string `json:"kv_transfer,omitempty"`
}

// The values of Asked.KVTransfer.
const (
	SendsKV    = "send"
	ReceivesKV = "receive"
)

// Asks is a set of the sorts of thing that can be asked for.
type Asks uint8

// The sorts.
const (
	AsksSchema Asks = 1 << iota
	AsksLogProbs
	AsksChoices
	AsksInlineMedia
	AsksLinkedMedia
	AsksAdapter
	AsksPriority
	AsksKV // from another engine
)

// AskTerms has each sort's name in JSON, and its words.
var AskTerms = map[Asks]struct{ Name, Words string }{
	AsksSchema: {"schema", "a schema"}, AsksLogProbs: {"logprobs", "log probabilities"}, AsksChoices: {"choices", "several choices"},
	AsksInlineMedia: {"inline_media", "media in their body"}, AsksLinkedMedia: {"linked_media", "media by URL"},
	AsksAdapter: {"adapter", "an adapter"}, AsksPriority: {"priority", "a priority"}, AsksKV: {"kv_transfer", "a KV transfer"},
}

// Set returns the sorts that it has. It may be nil.
func (a *Asked) Set() (set Asks) {
	if a == nil {
		return 0
	}
	for i, has := range [...]bool{a.Schema, a.LogProbs, a.Choices > 1, a.InlineMedia > 0, a.LinkedMedia > 0, a.Adapter, a.Priority != 0, a.KVTransfer == ReceivesKV} {
		if has {
			set |= 1 << i
		}
	}
	return set
}

// Each yields its sorts.
func (set Asks) Each(yield func(Asks) bool) {
	for sort := AsksSchema; sort != 0; sort <<= 1 {
		if set&sort != 0 && !yield(sort) {
			return
		}
	}
}
