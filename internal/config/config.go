// Package config reads and checks the proxy's settings. config.yaml describes each of them.
package config

import (
	"time"

	"ttftproxy/internal/engine"
	"ttftproxy/internal/secret"
)

// Size is a number of bytes.
type Size int64

// LabelRules returns what the labels setting means. Load has checked it.
func (c *Config) LabelRules() []LabelRule {
	rules, _ := ParseLabels(c.Labels)
	return rules
}

// EngineKind is engine.kind as a Meter takes it.
func (c *Config) EngineKind() string {
	if c.Engine.Kind == "auto" {
		return engine.UnknownKind
	}
	return c.Engine.Kind
}

// EngineHasCredential reports whether the engine's metrics are read with one.
func (c *Config) EngineHasCredential() bool {
	return c.Engine.BearerToken != "" || len(secret.InURL(c.Engine.MetricsURL)) > 0
}

// Config holds every setting. A field's tags give its key, its default, and what it may hold:
// "zero" lets a number be 0, and words between bars are the only values allowed.
type Config struct {
	Listen       string        `key:"listen" default:"127.0.0.1:8080"`
	DrainTimeout time.Duration `key:"drain_timeout" default:"1m" allow:"zero"`
	Instance     string        `key:"instance"`
	Labels       string        `key:"labels"`
	LabelKey     string        `key:"label_key"`

	TLS struct {
		CertFile string `key:"cert_file"`
		KeyFile  string `key:"key_file"`
	} `key:"tls"`

	Upstream struct {
		URL            string        `key:"url" default:"http://127.0.0.1:8000"`
		CAFile         string        `key:"ca_file"`
		HostHeader     string        `key:"host_header" default:"auto" allow:"auto|client|upstream"`
		ConnectTimeout time.Duration `key:"connect_timeout" default:"10s"`
		IdleTimeout    time.Duration `key:"idle_timeout" default:"10m"`
		KeepAlive      time.Duration `key:"keep_alive" default:"4s" allow:"zero"`
	} `key:"upstream"`

	Client struct {
		HeaderTimeout time.Duration `key:"header_timeout" default:"1m"`
		IdleTimeout   time.Duration `key:"idle_timeout" default:"10m"`
	} `key:"client"`

	Timing struct {
		HoldHeaders  time.Duration `key:"hold_headers" default:"10s" allow:"zero"`
		HoldPreamble time.Duration `key:"hold_preamble" default:"5ms" allow:"zero"`
	} `key:"timing"`

	Prompts struct {
		Read bool `key:"read" default:"true"`
	} `key:"prompts"`

	Engine struct {
		Kind          string        `key:"kind" default:"auto" allow:"auto|vllm|llama.cpp|sglang|tensorrt-llm|other"`
		MetricsURL    string        `key:"metrics_url"`
		BearerToken   string        `key:"bearer_token"`
		PollInterval  time.Duration `key:"poll_interval" default:"2s" allow:"zero"`
		Timeout       time.Duration `key:"timeout" default:"3s"`
		IncludeSeries bool          `key:"include_series" default:"true"`
	} `key:"engine"`

	Metrics struct {
		OnMainListener bool          `key:"on_main_listener" default:"true"`
		BearerToken    string        `key:"bearer_token"`
		Buckets        string        `key:"buckets" default:"fine" allow:"fine|coarse|none"`
		TTFTTarget     time.Duration `key:"ttft_target" default:"0s" allow:"zero"`
	} `key:"metrics"`

	Spans struct {
		Wait     time.Duration `key:"wait" default:"15s" allow:"zero"`
		Expected bool          `key:"expected" default:"false"`
	} `key:"spans"`

	OTLP struct {
		Endpoint   string        `key:"endpoint"`
		Protocol   string        `key:"protocol" default:"auto" allow:"auto|grpc|http/protobuf|http/json"`
		Headers    string        `key:"headers"`
		SlowerThan time.Duration `key:"slower_than" default:"0" allow:"zero"`
	} `key:"otlp"`

	CORS struct {
		Origins string `key:"origins"`
	} `key:"cors"`

	Admin struct {
		Listen       string `key:"listen" default:"127.0.0.1:8081"`
		BearerToken  string `key:"bearer_token"`
		KeepRequests int    `key:"keep_requests" default:"10000"`
	} `key:"admin"`

	Record struct {
		Path     string `key:"path"`
		MaxSize  Size   `key:"max_size" default:"256MiB"`
		MaxFiles int    `key:"max_files" default:"4"`
	} `key:"record"`

	Store struct {
		URL      string        `key:"url"`
		Password string        `key:"password"`
		Keep     time.Duration `key:"keep" default:"720h" allow:"zero"`
		Interval time.Duration `key:"interval" default:"5s"`
	} `key:"store"`

	Limits struct {
		Memory            Size `key:"memory" default:"0" allow:"zero"`
		HeaderSize        Size `key:"header_size" default:"64KiB"`
		RequestSize       Size `key:"request_size" default:"1GiB"`
		Connections       int  `key:"connections" default:"16384"`
		EventSize         Size `key:"event_size" default:"16MiB"`
		SpanBatchSize     Size `key:"span_batch_size" default:"4MiB"`
		EngineMetricsSize Size `key:"engine_metrics_size" default:"16MiB"`
		Models            int  `key:"models" default:"32"`
		LabelValues       int  `key:"label_values" default:"32"`
	} `key:"limits"`

	Log struct {
		Level  string `key:"level" default:"info" allow:"debug|info|warn|error"`
		Format string `key:"format" default:"console" allow:"console|json"`
	} `key:"log"`

	// Target is what upstream.url means.
	Target Target
}
