package sse

import "slices"

// The finish reasons, in chat's words whatever the API.
const (
	finishStop   = "stop"
	finishTools  = "tool_calls"
	finishLength = "length"
	finishOther  = "other"
	finishAbort  = "abort"
	finishError  = "error"
)

// finishReasons are all that Reply.FinishReason can be. Of several choices' reasons, the one that
// stands later here is the reply's, so that one cut short is not hidden by one that ran to its end.
var finishReasons = []string{finishStop, finishTools, finishOther, "repetition", "content_filter", finishLength, finishAbort, finishError}

func finishReason(word []byte) string {
	switch string(word) {
	case "end_turn", "stop_sequence", "COMPLETE", "STOP_SEQUENCE":
		return finishStop
	case "tool_use", "function_call", "TOOL_CALL":
		return finishTools
	case "max_tokens", "max_output_tokens", "model_context_window_exceeded", "MAX_TOKENS":
		return finishLength
	case "refusal":
		return "content_filter"
	case "ERROR", "TIMEOUT":
		return finishError
	}
	for _, reason := range finishReasons {
		if reason == string(word) {
			return reason
		}
	}
	return finishOther
}

// ending is how Responses, Messages and Cohere's chat say why a reply ended.
type ending struct{ status, detail []byte }

// read consumes the value of a member, and keeps it if it tells of the ending.
func (e *ending) read(s *scanner, key []byte) {
	switch string(key) {
	case "status":
		e.status = s.rawString()
	case "stop_reason", "finish_reason":
		e.detail = s.rawString()
	case "incomplete_details":
		for key := range s.members {
			if string(key) == "reason" {
				e.detail = s.rawString()
			} else {
				s.skip()
			}
		}
	default:
		s.skip()
	}
}

// reason is empty if the reply has not ended.
func (e ending) reason() []byte {
	switch status := string(e.status); {
	case status == "cancelled":
		return []byte(finishAbort)
	case status == "failed":
		return []byte(finishError)
	case len(e.detail) > 0:
		return e.detail
	case status == "incomplete":
		return []byte(finishLength)
	case status == "completed":
		return []byte(finishStop)
	default:
		return nil
	}
}

// progress is how far one choice has come.
type progress uint8

const (
	unseen progress = iota
	opened          // only a role chunk or the like
	producing
	finished
)

func (r *Reader) choice(index int) *progress {
	if index == 0 {
		return &r.firstChoice
	}
	for len(r.otherChoices) < index {
		r.otherChoices = append(r.otherChoices, unseen)
	}
	return &r.otherChoices[index-1]
}

// emit passes on an output, with the finish reason that came with it, if any. What follows a
// choice's finish reason is no token: gateways send an empty delta beside the usage.
func (r *Reader) emit(out Output, reason []byte) {
	r.noteFinish(reason)
	state := r.choice(int(out.Choice))
	if *state == finished && !r.inParts {
		return
	}
	switch {
	case len(reason) > 0:
		*state = finished
	case out.Kind == Preamble:
		*state = max(*state, opened)
	default:
		*state = producing
	}
	r.outputs = append(r.outputs, out)
}

func (r *Reader) noteFinish(word []byte) {
	if len(word) == 0 {
		return
	}
	reason := finishReason(word)
	if slices.Index(finishReasons, reason) > slices.Index(finishReasons, r.Reply.FinishReason) {
		r.Reply.FinishReason = reason
	}
	if reason == finishAbort || reason == finishError {
		r.Reply.Failed = true
	}
}

// close notes the closing event. vLLM drops the error of a request that fails before its first
// token, so a choice with neither a delta nor a finish reason has failed.
func (r *Reader) close() {
	if r.Reply.Done {
		return
	}
	r.Reply.Done = true
	all := append([]progress{r.firstChoice}, r.otherChoices...)
	if r.Reply.Unread == "" && (slices.Contains(all, opened) || slices.Max(all) == unseen) {
		r.Reply.Failed = true
	}
}
