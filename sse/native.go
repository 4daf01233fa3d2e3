package sse

// native is what llama.cpp and SGLang say beyond OpenAI's APIs: their timings, and the events of their own
// routes, /completion and /generate, which have the token at the top and no choices.
type native struct {
	own      bool // it has a member that only such an event has
	text     bool
	index    int
	reason   []byte // of its finish
	last     bool   // no closing event follows it
	progress bool   // it tells how much of the prompt is done, and is no output
	used     usage
}

// read consumes a member if it is one of these, and reports whether it was.
func (n *native) read(s *scanner, key []byte, reply *Reply) bool {
	switch string(key) {
	case "content", "text":
		n.text = s.filled()
	case "index":
		n.index = int(s.number())
	case "stop":
		n.own, n.last = n.own || s.peek() == 't' || s.peek() == 'f', s.peek() == 't'
		s.skip()
	case "stop_type":
		n.readStopType(s)
	case "tokens_predicted":
		n.used.output = int(s.number())
	case "tokens_evaluated":
		n.used.prompt = int(s.number())
	case "prompt_progress":
		n.progress = s.filled()
	case "timings":
		n.readTimings(s, reply)
	case "meta_info":
		n.own = true
		n.readMetaInfo(s, reply)
	default:
		return false
	}
	return true
}

func (n *native) readStopType(s *scanner) {
	switch string(s.rawString()) {
	case "limit":
		n.reason = []byte(finishLength)
	case "eos", "word":
		n.reason = []byte(finishStop)
	}
}

// readTimings reads llama.cpp's. Its prompt_n leaves out the cached tokens.
func (n *native) readTimings(s *scanner, reply *Reply) {
	computed := Unknown
	for key := range s.members {
		switch string(key) {
		case "cache_n":
			n.used.cached = int(s.number())
		case "prompt_n":
			computed = int(s.number())
		case "predicted_n":
			n.used.output = int(s.number())
		case "prompt_ms":
			reply.PrefillMs = s.number()
		case "predicted_ms":
			reply.DecodeMs = s.number()
		default:
			s.skip()
		}
	}
	if computed != Unknown && n.used.cached != Unknown {
		n.used.prompt = computed + n.used.cached
	}
}

// readMetaInfo reads SGLang's. Its times are in seconds.
func (n *native) readMetaInfo(s *scanner, reply *Reply) {
	var began, prefilled float64
	for key := range s.members {
		switch string(key) {
		case "id":
			s.textOnce(&reply.ID)
		case "prompt_tokens":
			n.used.prompt = int(s.number())
		case "cached_tokens":
			n.used.cached = int(s.number())
		case "completion_tokens":
			n.used.output = int(s.number())
		case "reasoning_tokens":
			n.used.reasoning = int(s.number())
		case "queue_time":
			if seconds := s.number(); seconds != Unknown {
				reply.QueueMs = 1e3 * seconds
			}
		case "forward_entry_time":
			began = s.number()
		case "prefill_finished_time":
			prefilled = s.number()
		case "finish_reason":
			n.readFinishReason(s)
		default:
			s.skip()
		}
	}
	if began > 0 && prefilled >= began {
		reply.PrefillMs = 1e3 * (prefilled - began)
	}
}

func (n *native) readFinishReason(s *scanner) {
	for key := range s.members {
		if string(key) == "type" {
			n.reason = s.rawString()
		} else {
			s.skip()
		}
	}
}

// emitNative passes on the output of an event of an engine's own route.
func (r *Reader) emitNative(n *native) {
	if n.index < 0 || n.index >= maxChoices {
		r.Reply.Unread = "too_many_choices"
		return
	}
	out := Output{Kind: Empty, Choice: int32(n.index)}
	if n.last && n.reason == nil {
		n.reason = []byte(finishStop)
	}
	if n.text {
		out.Kind = Answer
	} else if n.reason != nil {
		out.Kind = Finish
	}
	r.emit(out, n.reason)
	if n.last && !r.whole {
		r.Reply.Done = true
	}
}
