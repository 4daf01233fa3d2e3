package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"ttftproxy/internal/budget"
)

// Target is where the upstream is.
type Target struct {
	Network, Address string // to dial
	TLS              bool
	Host             string // its name in a Host header
	Prefix           string // the path under which it is served
}

// URL returns the address of one of the upstream's paths.
func (t Target) URL(path string) string {
	scheme := "http://"
	if t.TLS {
		scheme = "https://"
	}
	return scheme + t.Host + t.Prefix + path
}

// check looks at what no single value shows.
func (c *Config) check(fail func(key string, err error)) {
	var err error
	c.Target, err = parseTarget(c.Upstream.URL)
	fail("upstream.url", err)
	_, err = ParseLabels(c.Labels)
	fail("labels", err)
	_, err = parseOrigins(c.CORS.Origins)
	fail("cors.origins", err)
	fail("listen", checkAddress(c.Listen))
	if c.Admin.Listen != "" {
		err := checkAddress(c.Admin.Listen)
		if host, _, _ := net.SplitHostPort(c.Admin.Listen); err == nil && !IsLoopback(host) && c.Admin.BearerToken == "" {
			err = fmt.Errorf("%s is beyond loopback and would show everyone's requests; set admin.bearer_token", c.Admin.Listen)
		}
		fail("admin.listen", err)
	} else if c.Spans.Expected {
		fail("spans.expected", errors.New("spans come to the admin listener, and admin.listen is empty"))
	}
	if c.Engine.MetricsURL != "" {
		if u, err := url.Parse(c.Engine.MetricsURL); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
			fail("engine.metrics_url", errors.New("want an http:// or https:// URL"))
		}
	}
	if c.TLS.CertFile != "" && c.TLS.KeyFile == "" {
		fail("tls.cert_file", errors.New("tls.key_file must be set too"))
	}
	if c.TLS.KeyFile != "" && c.TLS.CertFile == "" {
		fail("tls.key_file", errors.New("tls.cert_file must be set too"))
	}
	if c.Limits.Memory > 0 && c.Limits.Memory < budget.Least {
		fail("limits.memory", fmt.Errorf("it must be at least %dMiB, or 0", budget.Least>>20))
	}
	if c.Limits.HeaderSize < 1<<10 || c.Limits.HeaderSize > 16<<20 {
		fail("limits.header_size", errors.New("it must be from 1KiB to 16MiB"))
	}
}

// IsLoopback reports whether a host name or address can only mean this machine.
func IsLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || (err == nil && ip.Unmap().IsLoopback())
}

func checkAddress(address string) error {
	_, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return fmt.Errorf("%q is not host:port, such as 127.0.0.1:8080 or :8080", address)
	}
	return nil
}

var usualPorts = map[string]string{"http": "80", "https": "443"}

func parseTarget(text string) (Target, error) {
	if path, ok := strings.CutPrefix(text, "unix://"); ok && path != "" {
		return Target{Network: "unix", Address: path, Host: "localhost"}, nil
	}
	full := text
	if !strings.Contains(text, "://") {
		full = "http://" + text
	}
	u, err := url.Parse(full)
	switch {
	case strings.Contains(text, "@"):
		return Target{}, errors.New("it must hold no user or password; clients send their own key")
	case strings.ContainsAny(text, "?#"):
		return Target{}, errors.New("it must have no query or fragment")
	case err != nil || u.Hostname() == "" || (u.Scheme != "http" && u.Scheme != "https") || (full != text && u.Port() == ""):
		return Target{}, fmt.Errorf("%q is none of http://host:port, https://host, unix:///path and host:port", text)
	}
	t := Target{Network: "tcp", TLS: u.Scheme == "https", Host: u.Host}
	t.Prefix = strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/v1")
	t.Address = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), usualPorts[u.Scheme]))
	return t, checkAddress(t.Address)
}

// Origins returns cors.origins as browsers spell them. Load has checked it.
func (c *Config) Origins() []string {
	origins, _ := parseOrigins(c.CORS.Origins)
	return origins
}

func parseOrigins(text string) (origins []string, _ error) {
	for _, given := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		u, err := url.Parse(strings.TrimSuffix(strings.ToLower(given), "/"))
		switch {
		case given == "*":
			origins = append(origins, given)
		case err != nil || strings.Contains(given, "*") || !isOrigin(u):
			return nil, fmt.Errorf("%q is not an origin, such as https://app.example.com or http://localhost:3000, nor *", given)
		default:
			origins = append(origins, strings.TrimSuffix(u.String(), ":"+usualPorts[u.Scheme]))
		}
	}
	return origins, nil
}

// isOrigin reports whether u is a scheme, a host and at most one port, and nothing else.
func isOrigin(u *url.URL) bool {
	host := u.Hostname()
	if strings.HasPrefix(u.Host, "[") {
		host = "[" + host + "]"
	} else if strings.Contains(host, ":") {
		return false
	}
	if u.Port() != "" {
		host += ":" + u.Port()
	}
	return u.Hostname() != "" && u.String() == u.Scheme+"://"+host
}
