package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/knadh/koanf/parsers/yaml"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
)

func file(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "c.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func mustLoad(t *testing.T, src Sources) *Config {
	t.Helper()
	c, _, err := Load(src)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func allKeys() []string {
	l := loader{merged: koanf.New("."), settings: map[string]setting{}, origin: map[string]string{}}
	l.discover("", reflect.ValueOf(&Config{}).Elem())
	return l.keys()
}

func TestConfigYAMLListsEveryKeyWithItsDefault(t *testing.T) {
	text, _ := os.ReadFile("../../config.yaml")
	listed := koanf.New(".")
	if err := listed.Load(rawbytes.Provider(text), yaml.Parser()); err != nil || !slices.Equal(listed.Keys(), allKeys()) {
		t.Errorf("%v\nlisted %q\n  want %q", err, listed.Keys(), allKeys())
	}
	for name, text := range map[string]string{
		"as it is": string(text), "from Windows": "\xef\xbb\xbf" + strings.ReplaceAll(string(text), "\n", "\r\n"),
		"empty": "", "empty sections": "---\nupstream:\nlog: {}\n",
	} {
		if got, want := mustLoad(t, Sources{File: file(t, text)}), mustLoad(t, Sources{}); *got != *want {
			t.Errorf("%s:\n got %+v\nwant %+v", name, got, want)
		}
	}
}

func TestLaterSourcesWin(t *testing.T) {
	c, warnings, err := Load(Sources{
		File:    file(t, "listen: :1\nupstream.idle_timeout: 1s\ntiming: {hold_headers: 0, hold_preamble: 1s}\nadmin:\n  listen:\nrecord: {max_size: 1.5 MB}"),
		Environ: []string{"TTFTPROXY_LISTEN=:2", "TTFTPROXY_TIMING_HOLD_PREAMBLE=2s", "TTFTPROXY_UPSTREAM=x", "HOME=/"},
		Flags:   map[string]any{"listen": ":3"},
	})
	if err != nil || c.Listen != ":3" || c.Timing.HoldPreamble != 2*time.Second || c.Timing.HoldHeaders != 0 ||
		c.Upstream.IdleTimeout != time.Second || c.Admin.Listen != "" || c.Record.MaxSize != 1_500_000 {
		t.Errorf("%+v, %v", c, err)
	}
	if want := []string{"ignoring TTFTPROXY_UPSTREAM; the nearest setting is TTFTPROXY_UPSTREAM_URL"}; !slices.Equal(warnings, want) {
		t.Errorf("%q", warnings)
	}
}

func TestTextIsReadAsItWasTyped(t *testing.T) {
	for _, token := range []string{"012345", "0x1F", "1e3", "1_000", "1.50", "2026-01-31", "TRUE", ".inf", "123456789012345678901234567890"} {
		if got := mustLoad(t, Sources{File: file(t, "admin: {bearer_token: "+token+"}")}).Admin.BearerToken; got != token {
			t.Errorf("%s became %s", token, got)
		}
	}
	for text, want := range map[string]int{"010": 10, "1_000": 1000, "1e3": 1000, "0x10": 16, "&n 7": 7} {
		if got := mustLoad(t, Sources{File: file(t, "limits: {models: "+text+"}")}).Limits.Models; got != want {
			t.Errorf("%s became %d", text, got)
		}
	}
}

func TestLabelsMayBeAMapAListOrText(t *testing.T) {
	for _, text := range []string{"{team: X-Team, user: X-User}", "[team=X-Team, user=X-User]", "team=X-Team, user=X-User"} {
		if got := fmt.Sprint(mustLoad(t, Sources{File: file(t, "labels: "+text)}).LabelRules()); got != "[{team X-Team} {user X-User}]" {
			t.Errorf("%s gave %s", text, got)
		}
	}
}

func TestOriginsAreSpeltAsBrowsersSpellThem(t *testing.T) {
	for _, text := range []string{"cors: {origins: ['HTTPS://A.example:443/', 'http://b:3000']}", "cors.origins: https://a.example, http://b:3000"} {
		if got := fmt.Sprint(mustLoad(t, Sources{File: file(t, text)}).Origins()); got != "[https://a.example http://b:3000]" {
			t.Errorf("%s gave %s", text, got)
		}
	}
}

func TestAWrongFileSaysWhatAndWhy(t *testing.T) {
	for text, want := range map[string]string{
		"upstream: {idle_timout: 1s}":          `unknown key "upstream.idle_timout"; the nearest valid key is "upstream.idle_timeout"`,
		"hold_headers: 1s":                     `the nearest valid key is "timing.hold_headers"`,
		"upstream: http://a:1":                 `"upstream" is a section and takes no value; the nearest valid key is "upstream.url"`,
		"listen: {port: 1}":                    `unknown key "listen.port"`,
		"upstream: {idle_timeout: 10}":         `upstream.idle_timeout (from FILE): "10" is not a duration with a unit`,
		"upstream: {idle_timeout: 0}":          "it must be above 0",
		"timing: {hold_headers: -1s}":          `"-1s" is negative`,
		"limits: {request_size: '1,5MB'}":      "is not a size",
		"limits: {connections: 1.5}":           "is not a whole number",
		"limits: {header_size: 64}":            "from 1KiB",
		"labels: {team: }":                     "is not NAME=HEADER",
		"cors: {origins: [app.example.com]}":   "is not an origin",
		"cors: {origins: 'https://*.a.com'}":   "is not an origin",
		"cors: {origins: 'https://a.com/app'}": "is not an origin",
		"listen: [a]":                          "want a single value",
		"listen: 8080":                         `"8080" is not host:port`,
		"log: {level: loud}":                   "not one of debug, info, warn, error",
		"spans: {expected: maybe}":             "neither true nor false",
		"admin: {listen: ':8081'}":             "set admin.bearer_token",
		"tls: {cert_file: a}":                  "tls.key_file must be set too",
		"engine: {metrics_url: a}":             "want an http:// or https:// URL",
		"upstream: {url: 'ftp://a'}":           "is none of",
		"upstream: {url: 'http://u:secret@a'}": "no user or password",
		"listen: a:1\nlisten: a:2":             "already defined",
		"listen: a:1\n---\nlog: {}":            "several documents",
		"log:\n\tlevel: info":                  "line 2",
	} {
		path := file(t, text)
		_, _, err := Load(Sources{File: path})
		if err == nil || !strings.Contains(err.Error(), strings.ReplaceAll(want, "FILE", path)) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, want %s", text, err, want)
		}
	}
}

func TestUpstreamForms(t *testing.T) {
	for text, want := range map[string]Target{
		"vllm:8000":                {"tcp", "vllm:8000", false, "vllm:8000", ""},
		"http://[::1]:8000/v1/":    {"tcp", "[::1]:8000", false, "[::1]:8000", ""},
		"https://a.example/llm/v1": {"tcp", "a.example:443", true, "a.example", "/llm"},
		"unix:///run/vllm.sock":    {"unix", "/run/vllm.sock", false, "localhost", ""},
	} {
		if got, err := parseTarget(text); got != want || err != nil {
			t.Errorf("%s gave %+v, %v", text, got, err)
		}
	}
}

// An origin that is accepted is one that a browser can send: a scheme and a host, and nothing that could end a header.
func FuzzOrigins(f *testing.F) {
	f.Add("HTTPS://A.example:443/, http://[::1]:3000 *")
	f.Add("http://a:80:80")
	f.Fuzz(func(t *testing.T, text string) {
		origins, _ := parseOrigins(text)
		for _, origin := range origins {
			if origin != "*" && (strings.Count(origin, "/") != 2 || strings.ContainsAny(origin, "\r\n\x00 ?#@")) {
				t.Errorf("%q gave %q", text, origin)
			}
		}
		if again, err := parseOrigins(strings.Join(origins, ",")); err != nil || !slices.Equal(again, origins) {
			t.Errorf("%q gave %q, and that gives %q, %v", text, origins, again, err)
		}
	})
}
