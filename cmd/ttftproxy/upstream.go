package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"ttftproxy/internal/config"
	"ttftproxy/internal/feed"
)

// upstream is how to reach vLLM.
type upstream struct {
	cfg   *config.Config
	roots *x509.CertPool // nil for the system's
}

func newUpstream(cfg *config.Config) (upstream, error) {
	u := upstream{cfg: cfg}
	if cfg.Upstream.CAFile == "" {
		return u, nil
	}
	pem, err := os.ReadFile(cfg.Upstream.CAFile)
	if err != nil {
		return u, fmt.Errorf("upstream.ca_file: %w", err)
	}
	if u.roots = x509.NewCertPool(); !u.roots.AppendCertsFromPEM(pem) {
		return u, fmt.Errorf("upstream.ca_file: %s holds no PEM certificate", cfg.Upstream.CAFile)
	}
	return u, nil
}

func (u upstream) dial(ctx context.Context) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, u.cfg.Target.Network, u.cfg.Target.Address)
}

// tls is nil for a plain upstream.
func (u upstream) tls() *tls.Config {
	if !u.cfg.Target.TLS {
		return nil
	}
	name, _, _ := net.SplitHostPort(u.cfg.Target.Address)
	return &tls.Config{ServerName: name, RootCAs: u.roots, NextProtos: []string{"http/1.1"}, ClientSessionCache: tls.NewLRUClientSessionCache(4)}
}

// client reads vLLM's own routes, at the upstream or at engine.metrics_url.
func (u upstream) client() *feed.Client {
	e, target := &u.cfg.Engine, u.cfg.Target
	transport := &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: u.roots}, IdleConnTimeout: 4 * time.Second,
		DisableCompression: true, // it would cost time in the process that writes the streams
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			if target.Network == "unix" && address == target.Host+":80" {
				return u.dial(ctx)
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		},
	}
	return &feed.Client{
		HTTP: &http.Client{Transport: transport}, BaseURL: target.URL(""), MetricsURL: e.MetricsURL,
		Token: e.BearerToken, Timeout: e.Timeout, MaxBytes: int64(u.cfg.Limits.EngineMetricsSize),
	}
}
