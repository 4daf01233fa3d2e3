package admin

import (
	"encoding/json"
	"net/http"
)

// WriteJSON answers with a value.
func WriteJSON(w http.ResponseWriter, status int, v any) {
	body, err := json.Marshal(v)
	if err != nil {
		WriteError(w, http.StatusInternalServerError, "internal_error", err.Error())
		return
	}
	WriteEncoded(w, status, append(body, '\n'))
}

// WriteEncoded answers with JSON.
func WriteEncoded(w http.ResponseWriter, status int, body []byte) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_, _ = w.Write(body) // fails only if the client has gone
}

// WriteError answers with an error in OpenAI's form.
func WriteError(w http.ResponseWriter, status int, code, message string) {
	WriteJSON(w, status, map[string]any{"error": map[string]any{
		"message": "ttftproxy: " + message, "type": "invalid_request_error", "param": nil, "code": code,
	}})
}
