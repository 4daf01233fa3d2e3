package sse

import "bytes"

// typed is what an event of Responses, Messages or Cohere's chat says. Those APIs have one choice, and name each
// event's type.
type typed struct {
	name   []byte
	delta  Kind
	tool   bool // the delta is part of a tool call, or the event opens a call and names the tool
	failed bool
	ending ending
}

// readObject reads an event or a whole reply, in any of the APIs.
func (r *Reader) readObject(s *scanner, eventName []byte) {
	first, event, used := len(r.outputs), typed{name: eventName, delta: Empty}, noUsage
	hasChoices, extra := false, native{used: noUsage}
	for key := range s.members {
		switch string(key) {
		case "choices":
			for i := range s.elements {
				hasChoices = true
				r.readChoice(s, i)
			}
		case "type":
			event.name = s.rawString()
		case "delta":
			event.readDelta(s, &used)
		case "item", "content_block":
			event.readOpening(s)
		case "response", "message":
			for key := range s.members {
				r.readCommon(s, key, &used, &event.ending)
			}
		case "object":
			r.readObjectName(s.rawString())
		default:
			if !extra.read(s, key, &r.Reply) {
				r.readCommon(s, key, &used, &event.ending)
			}
		}
	}
	if extra.progress {
		r.outputs = r.outputs[:first]
		return
	}
	isNative := extra.own && !hasChoices && len(event.name) == 0 && !s.bad
	if isNative {
		r.emitNative(&extra)
	}
	if used == noUsage {
		used = extra.used
	}
	if string(event.name) == "message_start" {
		used.output = Unknown // a placeholder until message_delta
	}
	if used != noUsage && !s.bad {
		r.applyUsage(used, r.outputs[first:])
	}
	if !hasChoices && !isNative {
		r.applyTyped(event)
	}
}

func (r *Reader) readObjectName(name []byte) {
	switch string(name) {
	case "error":
		r.Reply.Failed = true
	case "transcription.chunk", "translation.chunk":
		r.inParts = true
	}
}

// readCommon reads the members that stand at the top in some APIs and one level down in others.
func (r *Reader) readCommon(s *scanner, key []byte, used *usage, end *ending) {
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
		end.read(s, key)
	}
}

func (r *Reader) readChoice(s *scanner, position int) {
	out, index := Output{Kind: Empty}, position
	var role bool
	var reason []byte
	for key := range s.members {
		switch string(key) {
		case "index":
			index = int(s.number())
		case "token_ids":
			for range s.elements {
				s.skip()
				out.IDs++
			}
		case "text":
			if s.text() {
				out.Kind = Answer
			}
		case "delta":
			role = readChatDelta(s, &out)
		case "finish_reason":
			reason = s.rawString()
		default:
			s.skip()
		}
	}
	switch {
	case index < 0 || index >= maxChoices:
		r.Reply.Unread = "too_many_choices"
		return
	case out.Kind != Empty:
	case out.IDs > 0:
		out.Kind = Answer
	case len(reason) > 0:
		out.Kind = Finish
	case role:
		out.Kind = Preamble
	case s.bad:
		return
	}
	out.Choice = int32(index)
	r.emit(out, reason)
}

// readChatDelta adds a delta's content to out, and reports whether it names a role.
func readChatDelta(s *scanner, out *Output) (role bool) {
	for key := range s.members {
		switch string(key) {
		case "content", "refusal":
			if s.peek() == '[' || s.peek() == '{' {
				out.Kind = max(out.Kind, readParts(s))
			} else if s.text() {
				out.Kind = Answer
			}
		case "tool_calls", "function_call":
			if s.filled() {
				out.Kind, out.Tool = Answer, true
			}
		case "reasoning", "reasoning_content", "thinking", "tool_plan":
			if s.text() {
				out.Kind = max(out.Kind, Reasoning)
			}
		case "reasoning_details", "thinking_blocks":
			out.Kind = max(out.Kind, min(readParts(s), Reasoning))
		case "role":
			role = s.filled()
		default:
			s.skip()
		}
	}
	return role
}

// readDelta reads the delta of Responses, which is a string, or of Messages or Cohere's chat, an object.
func (e *typed) readDelta(s *scanner, used *usage) {
	if s.peek() != '{' {
		if s.filled() {
			e.delta = Answer
		}
		return
	}
	for key := range s.members {
		switch string(key) {
		case "text":
			if s.filled() {
				e.delta = Answer
			}
		case "partial_json":
			e.tool = true
			if s.filled() {
				e.delta = Answer
			}
		case "thinking":
			if s.filled() {
				e.delta = Reasoning
			}
		case "signature":
			if s.filled() {
				e.delta = Preamble
			}
		case "message": // Cohere's, which has the members of chat's delta
			out := Output{Kind: Empty}
			readChatDelta(s, &out)
			e.delta, e.tool = out.Kind, out.Tool
		case "usage":
			*used = readUsage(s)
		case "error":
			e.failed = s.filled()
		default:
			e.ending.read(s, key)
		}
	}
}

// readOpening reads the item or block that an event opens. Only a tool call has a name.
func (e *typed) readOpening(s *scanner) {
	for key := range s.members {
		if string(key) == "name" {
			e.tool = s.filled()
		} else {
			s.skip()
		}
	}
}

// applyTyped gives meaning to a typed event, or to a whole reply in one of those APIs.
func (r *Reader) applyTyped(e typed) {
	if r.whole {
		r.noteFinish(e.ending.reason())
		return
	}
	r.Reply.Failed = r.Reply.Failed || e.failed
	switch string(e.name) {
	case "response.completed", "response.incomplete":
		r.endResponse(e)
	case "message_delta":
		if reason := e.ending.reason(); len(reason) > 0 {
			r.emit(Output{Kind: Finish}, reason)
		}
	case "message_stop":
		r.close()
	case "message-end":
		r.emit(Output{Kind: Finish}, e.ending.reason())
		r.close()
	case "response.failed", "error":
		r.Reply.Failed = true
	case "response.cancelled":
		r.noteFinish([]byte(finishAbort))
	case "response.output_item.added", "message_start", "content_block_start", "message-start", "tool-call-start":
		if e.tool { // as in chat, where a call's first delta is the tool's name
			r.emit(Output{Kind: Answer, Tool: true}, nil)
		} else {
			r.emit(Output{Kind: Preamble}, nil)
		}
	case "content_block_delta", "content-delta", "tool-plan-delta", "tool-call-delta":
		r.emit(Output{Kind: e.delta, Tool: e.tool}, nil)
	default:
		if !bytes.HasSuffix(e.name, []byte(".delta")) {
			return
		}
		out := Output{Kind: e.delta, Tool: bytes.Contains(e.name, []byte("_call_"))}
		if out.Kind == Answer && bytes.HasPrefix(e.name, []byte("response.reasoning")) {
			out.Kind = Reasoning
		}
		r.emit(out, nil)
	}
}

// endResponse reads the last event of Responses, which is its finish reason and its closing event in one.
func (r *Reader) endResponse(e typed) {
	if e.ending.status == nil {
		e.ending.status = bytes.TrimPrefix(e.name, []byte("response."))
	}
	reason := e.ending.reason()
	// vLLM calls a response completed even if the engine made nothing for it.
	if string(reason) != finishStop || r.Reply.OutputTokens > 0 || *r.choice(0) >= producing {
		r.emit(Output{Kind: Finish}, reason)
	}
	r.close()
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
