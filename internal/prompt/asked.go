package prompt

import (
	"bytes"
	"strconv"

	"ttftproxy/internal/record"
)

// options are the keys of a body that say what it asks for beside its prompt.
var options = optionsNamed("response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
	"output_config", "tool_choice", "logprobs", "top_logprobs", "prompt_logprobs", "n", "best_of", "priority", "kv_transfer_params")

// optionFields are the keys of an option that is an object.
var optionFields = optionsNamed("type", "format", "do_remote_prefill", "do_remote_decode")

func optionsNamed(keys ...string) (table []field) {
	for _, key := range keys {
		table = append(table, field{key: key, treatment: asOption})
	}
	return table
}

// noteOption takes the start of an option's value, which for an object or a list is its bracket.
func (r *Reader) noteOption(f *frame, value string) {
	if value == "null" || value == "false" || f.list {
		return
	}
	asked := &r.prompt.Asked
	number, _ := strconv.Atoi(value) // anything else asks for nothing
	switch key := f.value.key; {
	case key == "type" && f.own.key == "tool_choice":
		asked.Schema = asked.Schema || value == "function" || value == "tool" || value == "any"
	case key == "type":
		asked.Schema = asked.Schema || ((f.own.key == "response_format" || f.own.key == "format") && value != "text")
	case key == "tool_choice":
		asked.Schema = asked.Schema || value == "required"
	case key == "structured_outputs", key == "guided_json", key == "guided_regex", key == "guided_choice", key == "guided_grammar":
		asked.Schema = true
	case key == "logprobs", key == "prompt_logprobs", key == "top_logprobs" && number > 0:
		asked.LogProbs = true
	case (key == "n" || key == "best_of") && number > 1:
		asked.Choices = max(asked.Choices, number)
	case key == "priority":
		asked.Priority = number
	case key == "do_remote_prefill":
		asked.KVTransfer = record.ReceivesKV
	case key == "do_remote_decode":
		asked.KVTransfer = record.SendsKV
	}
}

// noteMedia takes the start of an image's or a sound's address or data.
func (r *Reader) noteMedia(start []byte) {
	if bytes.HasPrefix(start, []byte("http:")) || bytes.HasPrefix(start, []byte("https:")) || bytes.HasPrefix(start, []byte("file:")) {
		r.prompt.Asked.LinkedMedia++
	} else {
		r.prompt.Asked.InlineMedia++
	}
}
