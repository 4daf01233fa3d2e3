package sse

// usage is a usage object in the spelling of any API.
type usage struct {
	prompt, cached, output, reasoning int
	cacheRead, cacheWritten           int // Messages counts these apart from the prompt
}

var noUsage = usage{Unknown, Unknown, Unknown, Unknown, Unknown, Unknown}

func readUsage(s *scanner) usage {
	u := noUsage
	for key := range s.members {
		switch string(key) {
		case "prompt_tokens", "input_tokens":
			u.prompt = int(s.number())
		case "completion_tokens", "output_tokens":
			u.output = int(s.number())
		case "reasoning_tokens": // SGLang's
			u.reasoning = max(u.reasoning, int(s.number()))
		case "cached_tokens":
			u.cached = max(u.cached, int(s.number()))
		case "tokens": // Cohere's
			u.prompt, u.output = readCounts(s)
		case "cache_read_input_tokens":
			u.cacheRead = int(s.number())
		case "cache_creation_input_tokens":
			u.cacheWritten = int(s.number())
		case "prompt_tokens_details", "input_tokens_details":
			u.cached = max(u.cached, readDetail(s, "cached_tokens"))
		case "completion_tokens_details", "output_tokens_details":
			u.reasoning = max(u.reasoning, readDetail(s, "reasoning_tokens"))
		default:
			s.skip()
		}
	}
	return u
}

func readCounts(s *scanner) (input, output int) {
	input, output = Unknown, Unknown
	for key := range s.members {
		switch string(key) {
		case "input_tokens":
			input = int(s.number())
		case "output_tokens":
			output = int(s.number())
		default:
			s.skip()
		}
	}
	return input, output
}

func readDetail(s *scanner, name string) int {
	count := Unknown
	for key := range s.members {
		if string(key) == name {
			count = int(s.number())
		} else {
			s.skip()
		}
	}
	return count
}

// applyUsage takes usage beside a streamed choice as that choice's running count, and any other
// as the total of the reply.
func (r *Reader) applyUsage(u usage, choices []Output) {
	r.applyPrompt(u)
	if u.reasoning != Unknown {
		r.Reply.ReasoningTokens = u.reasoning
	}
	switch {
	case u.output == Unknown:
	case len(choices) == 1 && !r.whole:
		choices[0].Tokens = int32(u.output)
	default:
		r.Reply.OutputTokens = u.output
	}
}

// applyPrompt counts the whole prompt. In Messages input_tokens leaves out what was read from the
// cache or written to it, and a later usage need not repeat those two.
func (r *Reader) applyPrompt(u usage) {
	if u.cacheRead != Unknown {
		r.cacheRead, r.Reply.CachedTokens = int32(u.cacheRead), u.cacheRead
	}
	if u.cacheWritten != Unknown {
		r.cacheWritten = int32(u.cacheWritten)
	}
	if u.cached != Unknown { // OpenAI's spelling, whose prompt is whole, though a gateway may add the other
		r.Reply.CachedTokens = u.cached
		r.cacheRead, r.cacheWritten = 0, 0
	}
	if u.prompt != Unknown {
		r.Reply.PromptTokens = u.prompt + int(r.cacheRead) + int(r.cacheWritten)
	}
}
