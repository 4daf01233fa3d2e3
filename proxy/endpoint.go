package proxy

import "bytes"

const otherEndpoint = "other"

// endpoints are matched by the end of the path, in order, so that a prefix or --root-path is no matter.
var endpoints = [...]struct{ suffix, name string }{
	{"/chat/completions", "chat"},
	{"/completions", "completions"},
	{"/responses", "responses"},
	{"/messages", "messages"},
	{"/audio/transcriptions", "transcriptions"},
	{"/audio/translations", "translations"},
	{"/invocations", "invocations"},
	{"/generate", "generate"},
	{"/embeddings", "embeddings"},
	{"/pooling", "pooling"},
	{"/classify", "classify"},
	{"/score", "score"},
	{"/rerank", "rerank"},
}

// classify names a request's endpoint, from a fixed set, and says whether it runs the model.
func classify(post, upgrade bool, path []byte) (endpoint string, inference bool) {
	path = bytes.TrimSuffix(path, []byte("/"))
	if upgrade && bytes.HasSuffix(path, []byte("/realtime")) {
		return "realtime", true
	}
	for _, e := range endpoints {
		if post && bytes.HasSuffix(path, []byte(e.suffix)) {
			return e.name, true
		}
	}
	return otherEndpoint, false
}
