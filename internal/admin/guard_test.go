package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestGuard(t *testing.T) {
	for _, c := range []struct {
		token, host, authorization string
		status                     int
	}{
		{"", "127.0.0.1:8081", "", 200},
		{"", "[::1]", "", 200},
		{"", "LOCALHOST:1", "", 200},
		{"", "localhost.rebound.example:8081", "", 403},
		{"", "", "", 403},
		{"t", "pod.example", "bearer t", 200},
		{"t", "pod.example", "Basic dTp0", 200}, // u:t
		{"t", "localhost", "", 401},
		{"t", "localhost", "Bearer tt", 401},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
		r.Host = c.host
		r.Header.Set("Authorization", c.authorization)
		if Guard(c.token, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r); w.Code != c.status {
			t.Errorf("%+v: status %d", c, w.Code)
		}
	}
}
