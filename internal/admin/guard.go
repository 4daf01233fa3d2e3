package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"strings"

	"ttftproxy/internal/config"
)

// Guard requires the token, as a bearer token or as a browser's password. With no token it requires
// a loopback Host, which a web page that has rebound its own name to 127.0.0.1 cannot send.
func Guard(token string, next http.Handler) http.Handler {
	if token != "" {
		next = require(token, "admin.bearer_token", next)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		if token == "" && !config.IsLoopback(hostname(r.Host)) {
			http.Error(w, "without admin.bearer_token, the admin listener answers only to localhost or a loopback address", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// require lets through only the requests that have the token of a setting.
func require(token, setting string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if got := sha256.Sum256([]byte(credential(r))); subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Add("WWW-Authenticate", `Bearer realm="ttftproxy"`)
		w.Header().Add("WWW-Authenticate", `Basic realm="ttftproxy"`)
		http.Error(w, "send "+setting+" as a bearer token, or as the password with any user name", http.StatusUnauthorized)
	})
}

func credential(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return token
	}
	_, password, _ := r.BasicAuth()
	return password
}

func hostname(host string) string {
	if name, _, err := net.SplitHostPort(host); err == nil {
		return name
	}
	return strings.Trim(host, "[]")
}
