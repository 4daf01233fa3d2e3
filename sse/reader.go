package sse

import (
	"bytes"
	"math"
)

// Unknown stands for a count or time that the reply did not give.
const Unknown = -1

// maxChoices bounds the memory that one reply can claim through its choice indexes.
const maxChoices = 4096

// Kind is what an event shows of one choice.
type Kind uint8

// The kinds. Those from Finish on are deltas: the output of one engine step for one choice.
const (
	Lost      Kind = iota // an event that could not be read; it belongs to no choice
	Preamble              // shows that the engine produced output, but carries none: chat's role chunk
	Finish                // only a finish reason
	Empty                 // a token that ends inside a character
	Reasoning             // reasoning text
	Answer                // text, a tool call or token ids
)

// Output is one choice's part in one event.
type Output struct {
	Kind   Kind
	Tool   bool // it is part of a tool call
	Choice int32
	Tokens int32 // the choice's running total under continuous usage, else 0
	IDs    int32 // how many token ids it carries
}

// Reply is what the events so far said of the reply as a whole. It holds no generated text.
type Reply struct {
	ID, Model                                string
	PromptTokens, CachedTokens, OutputTokens int     // or Unknown
	QueueMs, PrefillMs                       float64 // by the engine's own account in the reply, or Unknown
	Choices                                  int     // of a non-streaming reply
	Done                                     bool    // the API's closing event came
	Failed                                   bool    // an error event came, the engine aborted it, or it closed with no output
	Unread                                   string  // why some event could not be read, if any

	// ReasoningTokens is the part of OutputTokens that was reasoning, or Unknown.
	ReasoningTokens int
	// FinishReason is stop, tool_calls, length, content_filter, repetition, abort, error or other,
	// in every API. It is empty if the reply gave none.
	FinishReason string
	// DecodeMs is the engine's own time from the first token to the last. It is known if it is above 0.
	DecodeMs float64
}

// NoReply returns a Reply of which nothing is known.
func NoReply() Reply {
	return Reply{
		PromptTokens: Unknown, CachedTokens: Unknown, OutputTokens: Unknown, ReasoningTokens: Unknown,
		QueueMs: Unknown, PrefillMs: Unknown,
	}
}

// Reader reads one reply. It tells the APIs apart by the shape of each event, not by the path,
// since /invocations and gateways serve several on one path.
type Reader struct {
	Reply    Reply
	last     template
	outputs  []Output
	parser   parser
	whole    bool // the reply is not a stream
	skimming bool

	firstChoice             progress
	otherChoices            []progress
	inParts                 bool // a transcription, in which each piece of the audio has a finish reason
	cacheRead, cacheWritten int32
}

// NewReader returns a Reader that reads at most maxEvent bytes of one event. It keeps a few thousand of them.
func NewReader(maxEvent int) *Reader {
	return &Reader{Reply: NoReply(), parser: parser{limit: maxEvent}}
}

// Feed consumes the next piece of a stream, and appends to dst what the events that end in it show.
func (r *Reader) Feed(dst []Output, p []byte) []Output {
	r.outputs = dst
	for len(p) > 0 {
		ev, rest, ok := r.parser.next(p)
		if !ok {
			break
		}
		r.read(ev)
		p = rest
	}
	dst, r.outputs = r.outputs, nil
	return dst
}

// FeedBody consumes the next piece of a non-streaming reply, which may be of any size.
func (r *Reader) FeedBody(p []byte) {
	if !r.skimming {
		r.parser.limit = math.MaxInt
	}
	r.parser.appendData(p)
}

// Skim makes the reader hold next to nothing from now on. It reads only the start of each event, which is
// enough to see how the reply ends.
func (r *Reader) Skim() {
	const startOfEvent = 1 << 10
	r.skimming = true
	r.parser.shrink(startOfEvent)
}

// Held is the bytes that the reader holds on to.
func (r *Reader) Held() int {
	held := cap(r.parser.data) + cap(r.otherChoices)
	if r.parser.squeezer != nil {
		held += cap(r.parser.squeezer.open)
	}
	return held
}

// Choices is one more than the highest index of a choice so far.
func (r *Reader) Choices() int { return 1 + len(r.otherChoices) }

// EndBody reads what FeedBody collected.
func (r *Reader) EndBody() {
	r.whole = true
	r.read(event{data: r.parser.data, cut: r.parser.cut})
	for _, out := range r.outputs {
		if out.Kind != Lost {
			r.Reply.Choices++
		}
	}
	r.parser, r.outputs = parser{}, nil
}

func (r *Reader) read(ev event) {
	data, plain := bytes.TrimSpace(ev.data), len(ev.name) == 0 && !ev.cut && !r.whole
	if plain && r.last.matches(data) {
		r.outputs = append(r.outputs, r.last.output)
		return
	}
	r.last = template{}
	if string(ev.name) == "error" {
		r.Reply.Failed = true
		return
	}
	if string(data) == "[DONE]" {
		r.close()
		return
	}
	if len(data) == 0 {
		return
	}
	before := len(r.outputs)
	s := scanner{b: data}
	r.readObject(&s, ev.name)
	switch {
	case ev.cut:
		r.Reply.Unread = "event_too_large"
		if len(r.outputs) > before {
			return
		}
	case s.bad || data[0] != '{' || s.peek() != 0:
		r.Reply.Unread = "bad_event"
	default:
		// With a finish reason or usage, the next such event could mean something else.
		if made := r.outputs[before:]; plain && len(made) == 1 && s.textTo > s.textFrom && made[0].Tokens+made[0].IDs == 0 && *r.choice(int(made[0].Choice)) == producing {
			r.last = newTemplate(data, s.textFrom, s.textTo, made[0])
		}
		return
	}
	r.outputs = append(r.outputs[:before], Output{Kind: Lost})
}
