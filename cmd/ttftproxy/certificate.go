package main

import (
	"crypto/tls"
	"fmt"
	"os"
	"sync"
	"time"

	"go.uber.org/zap"

	"ttftproxy/internal/config"
)

// certificate serves a key pair from files, and takes up a renewed one without a restart.
type certificate struct {
	certFile, keyFile string
	log               *zap.Logger

	mu       sync.Mutex
	pair     *tls.Certificate
	modified [2]time.Time
}

// listenerTLS returns nil if the main listener is plain.
func listenerTLS(cfg *config.Config, log *zap.Logger) (*tls.Config, error) {
	if cfg.TLS.CertFile == "" {
		return nil, nil
	}
	c := &certificate{certFile: cfg.TLS.CertFile, keyFile: cfg.TLS.KeyFile, log: log}
	return &tls.Config{GetCertificate: c.get, NextProtos: []string{"http/1.1", "http/1.0"}}, c.load()
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.load(); err != nil {
		c.log.Warn("keeping the certificate that was loaded before", zap.Error(err))
	}
	return c.pair, nil
}

func (c *certificate) load() error {
	var modified [2]time.Time
	for i, path := range []string{c.certFile, c.keyFile} {
		if info, err := os.Stat(path); err == nil {
			modified[i] = info.ModTime()
		}
	}
	if c.pair != nil && modified == c.modified {
		return nil
	}
	c.modified = modified
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return fmt.Errorf("tls.cert_file and tls.key_file: %w", err)
	}
	c.pair = &pair
	return nil
}
