package sse

import "bytes"

// usage is a usage object in the spelling of any API.
type usage struct{ prompt, cached, output int }

var noUsage = usage{Unknown, Unknown, Unknown}

// readObject reads an event or a whole reply, in any of the APIs.
func (r *Reader) readObject(s *scanner, eventName []byte) {
	first, eventType, delta, used := len(r.outputs), eventName, Empty, noUsage
	for key := range s.members {
		switch string(key) {
		case "choices":
			for i := range s.elements {
				r.readChoice(s, i)
			}
		case "type":
			eventType = s.rawString()
		case "delta":
			delta = readTypedDelta(s)
		case "response", "message":
			for key := range s.members {
				r.readCommon(s, key, &used)
			}
		case "object":
			if string(s.rawString()) == "error" {
				r.Reply.Failed = true
			}
		default:
			r.readCommon(s, key, &used)
		}
	}
	if len(r.outputs) == first && len(eventType) > 0 {
		r.readTyped(eventType, delta)
		if string(eventType) == "message_start" {
			used.output = Unknown // a placeholder until message_delta
		}
	}
	if used != noUsage && !s.bad {
		r.applyUsage(used, r.outputs[first:])
	}
}

// readCommon reads the members that stand at the top in some APIs and one level down in others.
func (r *Reader) readCommon(s *scanner, key []byte, used *usage) {
	switch string(key) {
	case "id", "request_id":
		s.textOnce(&r.Reply.ID)
	case "model":
		s.textOnce(&r.Reply.Model)
	case "usage":
		*used = readUsage(s)
	case "metrics":
		r.readMetrics(s)
	case "error":
		if s.filled() {
			r.Reply.Failed = true
		}
	default:
		s.skip()
	}
}

func (r *Reader) readChoice(s *scanner, position int) {
	index, kind := position, Empty
	var role, ids, finished bool
	for key := range s.members {
		switch string(key) {
		case "index":
			index = int(s.number())
		case "token_ids":
			ids = s.filled()
		case "text":
			if s.filled() {
				kind = Answer
			}
		case "delta":
			var inner Kind
			inner, role = readChatDelta(s)
			kind = max(kind, inner)
		case "finish_reason":
			reason := s.rawString()
			finished = len(reason) > 0
			if string(reason) == "error" {
				r.Reply.Failed = true
			}
		default:
			s.skip()
		}
	}
	switch {
	case index < 0 || index >= maxChoices:
		r.Reply.Unread = "too_many_choices"
		return
	case kind != Empty:
	case ids:
		kind = Answer
	case finished:
		kind = Finish
	case role:
		kind = Preamble
	case s.bad:
		return
	}
	r.outputs = append(r.outputs, Output{Kind: kind, Choice: int32(index)})
}

func readChatDelta(s *scanner) (kind Kind, role bool) {
	kind = Empty
	for key := range s.members {
		switch string(key) {
		case "content", "tool_calls", "function_call", "refusal":
			if s.filled() {
				kind = Answer
			}
		case "reasoning", "reasoning_content":
			if s.filled() {
				kind = max(kind, Reasoning)
			}
		case "role":
			role = s.filled()
		default:
			s.skip()
		}
	}
	return kind, role
}

// readTypedDelta reads the delta of Responses, which is a string, or of Messages, an object.
func readTypedDelta(s *scanner) Kind {
	kind := Empty
	if s.peek() != '{' {
		if s.filled() {
			kind = Answer
		}
		return kind
	}
	for key := range s.members {
		switch string(key) {
		case "text", "partial_json":
			if s.filled() {
				kind = Answer
			}
		case "thinking":
			if s.filled() {
				kind = Reasoning
			}
		case "signature":
			if s.filled() {
				kind = Preamble
			}
		default:
			s.skip()
		}
	}
	return kind
}

// readTyped gives meaning to the events of Responses and Messages, which carry a type.
func (r *Reader) readTyped(eventType []byte, delta Kind) {
	switch string(eventType) {
	case "response.completed", "response.incomplete", "message_stop":
		r.Reply.Done = true
	case "response.failed", "error":
		r.Reply.Failed = true
	case "response.output_item.added", "message_start", "content_block_start":
		r.outputs = append(r.outputs, Output{Kind: Preamble})
	case "content_block_delta":
		r.outputs = append(r.outputs, Output{Kind: delta})
	default:
		if !bytes.HasSuffix(eventType, []byte(".delta")) {
			return
		}
		if delta == Answer && bytes.HasPrefix(eventType, []byte("response.reasoning")) {
			delta = Reasoning
		}
		r.outputs = append(r.outputs, Output{Kind: delta})
	}
}

func readUsage(s *scanner) usage {
	u := noUsage
	for key := range s.members {
		switch string(key) {
		case "prompt_tokens", "input_tokens":
			u.prompt = int(s.number())
		case "completion_tokens", "output_tokens":
			u.output = int(s.number())
		case "cache_read_input_tokens":
			u.cached = int(s.number())
		case "prompt_tokens_details", "input_tokens_details":
			for key := range s.members {
				if string(key) == "cached_tokens" {
					u.cached = int(s.number())
				} else {
					s.skip()
				}
			}
		default:
			s.skip()
		}
	}
	return u
}

// applyUsage takes usage beside a streamed choice as that choice's running count, and any other
// as the total of the reply.
func (r *Reader) applyUsage(u usage, choices []Output) {
	if u.prompt != Unknown {
		r.Reply.PromptTokens = u.prompt
	}
	if u.cached != Unknown {
		r.Reply.CachedTokens = u.cached
	}
	switch {
	case u.output == Unknown:
	case len(choices) == 1 && !r.whole:
		choices[0].Tokens = int32(u.output)
	default:
		r.Reply.OutputTokens = u.output
	}
}

func (r *Reader) readMetrics(s *scanner) {
	for key := range s.members {
		switch string(key) {
		case "queue_time_ms":
			r.Reply.QueueMs = s.number()
		case "time_to_first_token_ms": // counted from scheduling, so it is the prefill time
			r.Reply.PrefillMs = s.number()
		default:
			s.skip()
		}
	}
}
