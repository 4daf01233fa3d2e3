package otlp

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// setVariables takes NAME=VALUE pairs between spaces, whose names lack OTEL_, and have + for EXPORTER_OTLP_.
func setVariables(t *testing.T, pairs string) {
	for pair := range strings.FieldsSeq(pairs) {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv("OTEL_"+strings.Replace(name, "+", "EXPORTER_OTLP_", 1), value)
	}
}

func TestSettingsAndStandardVariablesFindTheCollector(t *testing.T) {
	for _, c := range []struct{ endpoint, variables, want string }{
		{"", "", "none"},
		{"http://c:4318", "", "http://c:4318/v1/traces http/protobuf"},
		{"https://c/own/path", "+ENDPOINT=http://other +PROTOCOL=http/json", "https://c/own/path http/json"},
		{"c:4317", "", "http://c:4317 grpc"},
		{"grpc://c:9", "+PROTOCOL=http/protobuf", "http://c:9 grpc"},
		{"", "+ENDPOINT=http://c/base/", "http://c/base/v1/traces http/protobuf"},
		{"", "+ENDPOINT=http://other +TRACES_ENDPOINT=http://c/traces", "http://c/traces http/protobuf"},
		{"", "+ENDPOINT=c:9 +PROTOCOL=grpc", "https://c:9 grpc"},
		{"", "+ENDPOINT=c:9 +PROTOCOL=grpc +INSECURE=true", "http://c:9 grpc"},
		{"", "+ENDPOINT=http://c +HEADERS=Authorization=Bearer%20a=,b=c", "map[Authorization:Bearer a= b:c]"},
		{"", "+ENDPOINT=http://c SDK_DISABLED=true", "none"},
		{"", "+ENDPOINT=http://c TRACES_EXPORTER=none", "none"},
		{"ftp://c", "", "want an http://"},
		{"http://u:secret@c", "", "without a password"},
		{"http://c", "+PROTOCOL=thrift", "is not one of grpc"},
		{"http://c", "+HEADERS=secret", "want NAME=VALUE"},
		{"", "+ENDPOINT=http://c +PROTOCOL=thrift", "http/json. none"},
		{"http://c", "+CERTIFICATE=ca.pem", "is not https://"},
	} {
		t.Run(c.endpoint+" "+c.variables, func(t *testing.T) {
			setVariables(t, c.variables)
			got := ""
			target, err := NewTarget(Settings{Endpoint: c.endpoint, Protocol: "auto"}, func(warning string) { got = "warning: " + warning + ". " })
			switch {
			case err != nil:
				got += err.Error()
			case target == nil:
				got += "none"
			default:
				got += fmt.Sprint(target.URL, " ", target.Protocol, " ", target.headers)
			}
			if !strings.Contains(got, c.want) || strings.Contains(got, "secret") {
				t.Error(got)
			}
		})
	}
}

func TestHeadersThatOnlyHTTPCanSendAreRefusedForGRPC(t *testing.T) {
	for headers, fit := range map[string]bool{"X-Team_1.a=Bearer%20b": true, "a-bin=caf%C3%A9": true, "a=caf%C3%A9": false, "a=b%09c": false, "a+b=c": false} {
		for endpoint, want := range map[string]bool{"http://collector": true, "grpc://collector": fit} {
			if _, err := NewTarget(Settings{Endpoint: endpoint, Headers: headers}, func(string) {}); (err == nil) != want {
				t.Errorf("%s to %s: %v", headers, endpoint, err)
			}
		}
	}
}

// A header that is accepted can be sent over HTTP. Otherwise every batch would fail, long after the start.
func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"Authorization=Bearer%20a=,b=c", "a\nb=c", "a=%00", "é=1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		headers, _ := parseHeaders(text)
		for name, value := range headers {
			r := &http.Request{URL: &url.URL{Scheme: "http", Host: "collector"}, Header: http.Header{name: {value}}}
			transport := &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return nil, errNotSent }}
			if _, err := transport.RoundTrip(r); !errors.Is(err, errNotSent) { //nolint:bodyclose // there is no reply
				t.Errorf("%q: %v", text, err)
			}
		}
	})
}

// errNotSent stops a request that net/http has found valid.
var errNotSent = errors.New("not sent")
