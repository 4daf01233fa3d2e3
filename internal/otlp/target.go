package otlp

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/go-logr/logr"
	"go.opentelemetry.io/otel"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"golang.org/x/net/http/httpguts"

	"ttftproxy/internal/secret"
)

// The protocols, as OpenTelemetry's variables name them.
const protocolGRPC, protocolProtobuf, protocolJSON = "grpc", "http/protobuf", "http/json"

// Settings are the keys under otlp. What they leave empty, or auto, the OTEL_ variables may say.
type Settings struct{ Endpoint, Protocol, Headers string }

// Target is the collector. OpenTelemetry's clients read their variables themselves, but none chooses the protocol,
// and a malformed address or header would be dropped without a word.
type Target struct {
	URL        *url.URL
	Protocol   string
	headers    map[string]string
	secrets    secret.Set // in the headers
	onlyEngine bool       // the proxy makes no spans of its own
}

// variable returns the exporter's variable for traces, or else that for all signals.
func variable(name string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name)))
}

// NewTarget returns nil if spans go nowhere. Variables are often inherited, so a wrong one is an error only
// if the settings ask for spans, and otherwise a warning.
func NewTarget(s Settings, warn func(string)) (*Target, error) {
	t, err := newTarget(s)
	if err != nil && s.Endpoint == "" {
		warn("no spans are sent: " + err.Error())
		return nil, nil
	}
	return t, err
}

func newTarget(s Settings) (t *Target, err error) {
	disabled := strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || strings.EqualFold(os.Getenv("OTEL_TRACES_EXPORTER"), "none")
	if s.Endpoint == "" && (disabled || variable("ENDPOINT") == "") {
		return nil, nil
	}
	t = &Target{onlyEngine: disabled}
	if err := t.locate(s); err != nil {
		return nil, err
	}
	if t.headers, err = parseHeaders(cmp.Or(s.Headers, variable("HEADERS"))); err != nil {
		return nil, err
	}
	if t.Protocol == protocolGRPC && !fitGRPC(t.headers) {
		return nil, errors.New("otlp.headers, or OTEL_EXPORTER_OTLP_HEADERS: gRPC takes only letters, digits and -_. in a name, and printable ASCII in a value")
	}
	t.secrets = secretsIn(t.headers)
	return t, nil
}

func (t *Target) locate(s Settings) (err error) {
	address := cmp.Or(s.Endpoint, variable("ENDPOINT"))
	if !strings.Contains(address, "://") {
		scheme := "https://"
		if s.Endpoint != "" || strings.EqualFold(variable("INSECURE"), "true") {
			scheme = "http://"
		}
		address = scheme + address
	}
	t.URL, err = url.Parse(address)
	if err != nil || t.URL.Hostname() == "" || t.URL.User != nil || t.URL.RawQuery != "" ||
		(t.URL.Scheme != "http" && t.URL.Scheme != "https" && t.URL.Scheme != protocolGRPC) {
		return errors.New("otlp.endpoint, or OTEL_EXPORTER_OTLP_ENDPOINT: want an http://, https:// or grpc:// URL, without a password or a query")
	}
	switch t.Protocol = s.Protocol; {
	case t.Protocol != "auto" && t.Protocol != "":
	case t.URL.Scheme == protocolGRPC, t.URL.Port() == "4317" && variable("PROTOCOL") == "":
		t.Protocol = protocolGRPC
	default:
		t.Protocol = cmp.Or(strings.ToLower(variable("PROTOCOL")), protocolProtobuf)
	}
	if t.URL.Scheme == protocolGRPC {
		t.URL.Scheme = "http"
	}
	if t.URL.Scheme == "http" && variable("CERTIFICATE")+variable("CLIENT_CERTIFICATE") != "" {
		return errors.New("OTEL_EXPORTER_OTLP_CERTIFICATE or _CLIENT_CERTIFICATE is set, and the collector's URL is not https://")
	}
	// The variable for all signals holds a base, and that for traces a whole URL.
	isBase := s.Endpoint == "" && os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == ""
	switch {
	case t.Protocol == protocolGRPC:
		t.URL.Path = ""
	case t.Protocol != protocolProtobuf && t.Protocol != protocolJSON:
		return fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL: %q is not one of grpc, http/protobuf, http/json", t.Protocol)
	case isBase || strings.Trim(t.URL.Path, "/") == "":
		t.URL.Path = strings.TrimRight(t.URL.Path, "/") + "/v1/traces"
	}
	return nil
}

// parseHeaders reads NAME=VALUE pairs between commas. Its error quotes nothing, since they hold credentials.
func parseHeaders(text string) (map[string]string, error) {
	headers := map[string]string{}
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' }) {
		name, escaped, _ := strings.Cut(pair, "=")
		value, err := url.PathUnescape(strings.TrimSpace(escaped))
		if name = strings.TrimSpace(name); err != nil || value == "" || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, errors.New("otlp.headers, or OTEL_EXPORTER_OTLP_HEADERS: want NAME=VALUE pairs between commas, with %2C for a comma in a value")
		}
		headers[name] = value
	}
	return headers, nil
}

// secretsIn takes every value for one, with and without its scheme, and the password in Basic's.
func secretsIn(headers map[string]string) secret.Set {
	var credentials []string
	for _, value := range headers {
		credential := value[strings.LastIndex(value, " ")+1:]
		pair, _ := base64.StdEncoding.DecodeString(credential)
		_, password, _ := strings.Cut(string(pair), ":")
		credentials = append(credentials, value, credential, password)
	}
	return secret.Of(credentials...)
}

var grpcName, grpcValue = regexp.MustCompile(`^[\w.-]+$`), regexp.MustCompile(`^[ -~]*$`)

// fitGRPC reports whether gRPC, which is stricter than HTTP, will send the headers. It encodes a value whose name ends in -bin.
func fitGRPC(headers map[string]string) bool {
	for name, value := range headers {
		binary := strings.HasSuffix(strings.ToLower(name), "-bin")
		if !grpcName.MatchString(name) || (!binary && !grpcValue.MatchString(value)) {
			return false
		}
	}
	return true
}

// client returns OpenTelemetry's own, which reads the variables for TLS, compression and the timeout itself.
func (t *Target) client() otlptrace.Client {
	otel.SetLogger(logr.Discard()) // it would quote a malformed variable, credentials and all
	retry := otlptracehttp.RetryConfig{Enabled: true, InitialInterval: 500 * time.Millisecond, MaxInterval: 5 * time.Second, MaxElapsedTime: time.Minute}
	if t.Protocol == protocolGRPC {
		return otlptracegrpc.NewClient(otlptracegrpc.WithEndpointURL(t.URL.String()), otlptracegrpc.WithHeaders(t.headers),
			otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(retry)))
	}
	encoding := otlptracehttp.EncodingProtobuf
	if t.Protocol == protocolJSON {
		encoding = otlptracehttp.EncodingJSON
	}
	return otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(t.URL.String()), otlptracehttp.WithHeaders(t.headers),
		otlptracehttp.WithRetry(retry), otlptracehttp.WithEncoding(encoding))
}
