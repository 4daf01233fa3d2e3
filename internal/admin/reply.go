package admin

import (
	"encoding/json"
	"net/http"

	"ttftproxy/internal/polite"
)

// WriteJSON answers with a small value.
func WriteJSON(w http.ResponseWriter, status int, v any) {
	MarkJSON(w)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(v) // fails only if the client has gone
}

// MarkJSON sets the headers of a reply in JSON.
func MarkJSON(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
}

// Encode returns a reply's JSON, with a newline.
func Encode(v any) ([]byte, error) {
	polite.Pause()
	defer polite.Pause()
	body, err := json.Marshal(v)
	return append(body, '\n'), err
}

// WriteError answers with an error in OpenAI's form.
func WriteError(w http.ResponseWriter, status int, code, message string) {
	WriteJSON(w, status, map[string]any{"error": map[string]any{
		"message": "ttftproxy: " + message, "type": "invalid_request_error", "param": nil, "code": code,
	}})
}
