package timing

import "bytes"

// OtherEndpoint is that of every request that does not run the model.
const OtherEndpoint = "other"

// endpoints are matched by the end of the path, in order, so that a prefix or --root-path is no matter.
var endpoints = [...]struct{ suffix, name string }{
	{"/chat/completions", "chat"},
	{"/chat/completions/batch", "chat_batch"},
	{"/v2/chat", "cohere_chat"},
	{"/completions", "completions"},
	{"/completion", "completions"},
	{"/infill", "completions"},
	{"/responses", "responses"},
	{"/messages", "messages"},
	{"/audio/transcriptions", "transcriptions"},
	{"/audio/translations", "translations"},
	{"/invocations", "invocations"},
	{"/generate", "generate"},
	{"/embeddings", "embeddings"},
	{"/embed", "embeddings"},
	{"/generative_scoring", "generative_scoring"},
	{"/decisions", "decisions"},
	{"/pooling", "pooling"},
	{"/classify", "classify"},
	{"/score", "score"},
	{"/rerank", "rerank"},
}

// Classify names a request's endpoint, from a fixed set, and says whether it runs the model.
func Classify(post, upgrade bool, path []byte) (endpoint string, inference bool) {
	path = bytes.TrimSuffix(path, []byte("/"))
	if upgrade && bytes.HasSuffix(path, []byte("/realtime")) {
		return "realtime", true
	}
	for _, e := range endpoints {
		if post && bytes.HasSuffix(path, []byte(e.suffix)) {
			return e.name, true
		}
	}
	return OtherEndpoint, false
}
