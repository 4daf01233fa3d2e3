package prompt

import "slices"

// This file says where each API has its prompt. Their keys do not clash, so one table serves for all.

// treatment is what is done with a value.
type treatment uint8

const (
	skipped   treatment = iota
	asBody              // its keys are sections
	asContent           // a text, token ids, a list of content, or an object whose keys are fields
	asRole
	asJSON    // a template writes it out as it is, so the order of its keys counts
	asMedia   // an address or some data, or an object that has one
	asOption  // it asks for something, and makes no tokens
	asUnshown // it says that the engine makes the prompt up: from a stored response, of a query and each document, or by cutting it
)

// field is a key that a template renders. The order of a table's fields is that in which it does.
type field struct {
	key       string
	treatment treatment
	kind      kind
	role      uint8 // of a message that has this field, and names none
}

// sections are the keys of a body. Those before toolsSection make its scope.
var sections = []field{
	{key: "model", treatment: asContent},
	{key: "lora_path", treatment: asContent},
	{key: "cache_salt", treatment: asContent},
	{key: "chat_template", treatment: asContent},
	{key: "tools", treatment: asContent},
	{key: "system", treatment: asContent},
	{key: "instructions", treatment: asContent},
	{key: "documents", treatment: asJSON},
	{key: "messages", treatment: asContent},
	{key: "input", treatment: asContent},
	{key: "prompt", treatment: asContent},
	{key: "text", treatment: asContent},
	{key: "token_ids", treatment: asContent},
	{key: "input_ids", treatment: asContent},
	{key: "input_prefix", treatment: asContent},
	{key: "input_suffix", treatment: asContent},
	{key: "previous_response_id", treatment: asUnshown},
	{key: "conversation", treatment: asUnshown},
	{key: "query", treatment: asUnshown},
	{key: "truncate_prompt_tokens", treatment: asUnshown},
}

const toolsSection, messagesSection = 4, 8

// fields are the keys of a message, of a part of one, and of a tool. Any other, such as an id or cache_control, makes no tokens.
var fields = []field{
	{key: "role", treatment: asRole, kind: opening},
	{key: "name", treatment: asContent},
	{key: "description", treatment: asContent},
	{key: "parameters", treatment: asJSON},
	{key: "input_schema", treatment: asJSON},
	{key: "reasoning", treatment: asContent, kind: reasoning},
	{key: "reasoning_content", treatment: asContent, kind: reasoning},
	{key: "thinking", treatment: asContent, kind: reasoning},
	{key: "summary", treatment: asContent, kind: reasoning, role: assistantRole},
	{key: "image_url", treatment: asMedia, kind: media},
	{key: "audio_url", treatment: asMedia, kind: media},
	{key: "video_url", treatment: asMedia, kind: media},
	{key: "input_audio", treatment: asMedia, kind: media},
	{key: "image_embeds", treatment: asMedia, kind: media},
	{key: "file_data", treatment: asMedia, kind: media},
	{key: "source", treatment: asMedia, kind: media},
	{key: "uuid", treatment: asContent},
	{key: "content", treatment: asContent},
	{key: "text", treatment: asContent},
	{key: "output", treatment: asContent, role: toolRole},
	{key: "tool_calls", treatment: asContent},
	{key: "function", treatment: asContent},
	{key: "arguments", treatment: asJSON, role: assistantRole},
	{key: "input", treatment: asJSON},
	{key: "format", treatment: asOption},
}

// mediaFields are the keys of an object that stands for an image or a sound.
var mediaFields = []field{
	{key: "url", treatment: asMedia, kind: media},
	{key: "data", treatment: asMedia, kind: media},
	{key: "image_embeds", treatment: asMedia, kind: media},
}

var tables = map[treatment][]field{asBody: slices.Concat(sections, options), asContent: fields, asMedia: mediaFields, asOption: optionFields}
