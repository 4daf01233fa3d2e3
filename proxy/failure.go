package proxy

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"

	"ttftproxy/internal/record"

	"github.com/valyala/fasthttp"
)

// failure is why the proxy ended a request. With a status, it is sent to a client that has had no
// reply yet. The message holds nothing of the request and no address.
type failure struct {
	outcome record.Outcome
	status  int
	code    string
	message string
}

var (
	errClientGone     = &failure{outcome: record.ClientGone}
	errClientStalled  = &failure{record.Timeout, http.StatusRequestTimeout, "client_timeout", "the client was silent for longer than client.idle_timeout"}
	errHeadTimeout    = &failure{record.Timeout, http.StatusRequestTimeout, "client_timeout", "the request's headers took longer than client.header_timeout"}
	errUpstreamSilent = &failure{record.Timeout, http.StatusGatewayTimeout, "upstream_timeout", "the upstream was silent for longer than upstream.idle_timeout"}
	errConnectTimeout = &failure{record.Timeout, http.StatusGatewayTimeout, "upstream_timeout", "connecting to the upstream took longer than upstream.connect_timeout"}
	errShutdown       = &failure{record.Shutdown, http.StatusServiceUnavailable, "shutting_down", "the proxy is shutting down"}
	errTooManyConns   = &failure{record.Refused, http.StatusServiceUnavailable, "too_many_connections", "more connections are open than limits.connections allows"}
	errNoMemory       = &failure{record.Refused, http.StatusServiceUnavailable, "out_of_memory", "the proxy has no room for another request within limits.memory"}
	errNoDescriptors  = &failure{record.Refused, http.StatusServiceUnavailable, "out_of_descriptors", "the proxy has run out of file descriptors"}
	errLoop           = &failure{record.Refused, http.StatusLoopDetected, "proxy_loop", "the request came back to this proxy: upstream.url points at the proxy itself"}
	errInternal       = &failure{record.Refused, http.StatusInternalServerError, "internal_error", "the proxy failed; its log has the details"}
)

func badRequest(message string) *failure {
	return &failure{record.Refused, http.StatusBadRequest, "bad_request", message}
}

func requestTooLarge(limit int64) *failure {
	return &failure{
		record.Refused, http.StatusRequestEntityTooLarge, "request_too_large",
		fmt.Sprintf("the request's body is larger than limits.request_size (%d bytes)", limit),
	}
}

func headTooLarge(limit int) *failure {
	return &failure{
		record.Refused, http.StatusRequestHeaderFieldsTooLarge, "headers_too_large",
		fmt.Sprintf("the request's headers are larger than limits.header_size (%d bytes)", limit),
	}
}

func badUpstream(message string) *failure {
	return &failure{record.Unreachable, http.StatusBadGateway, "bad_upstream_reply", message}
}

func dialFailure(err error) *failure {
	switch {
	case errors.Is(err, syscall.EMFILE), errors.Is(err, syscall.ENFILE):
		return errNoDescriptors
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return errConnectTimeout
	}
	return &failure{record.Unreachable, http.StatusBadGateway, "upstream_unreachable", "cannot connect to the upstream: " + cause(err)}
}

// cause names a network error without the addresses in it.
func cause(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return "its name does not resolve: " + dns.Err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return "its TLS certificate is not trusted, or is for another name (see upstream.ca_file)"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return op.Err.Error()
	}
	if errors.Is(err, io.EOF) {
		return "connection closed"
	}
	return err.Error()
}

// response is the failure in the shape of OpenAI's errors.
func (f *failure) response(timingID, origin string) *fasthttp.Response {
	kind := "proxy_error"
	if f.status < http.StatusInternalServerError {
		kind = "invalid_request_error"
	}
	body, _ := json.Marshal(map[string]any{"error": map[string]any{
		"message": "ttftproxy: " + f.message, "type": kind, "param": nil, "code": f.code,
	}})
	r := &fasthttp.Response{}
	r.SetStatusCode(f.status)
	r.Header.SetContentType("application/json")
	if timingID != "" {
		r.Header.Set("X-Timing-Id", timingID)
	}
	corsFields(origin, origin, r.Header.Add)
	r.SetBody(body)
	return r
}
