// Package follow fetches records from proxies' admin listeners: once, or again and again for a live page.
package follow

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/secret"
	"ttftproxy/internal/store"
)

const (
	// A source that is down should cost little time. One that answers may have much to say.
	connectTimeout, headerTimeout, replyTimeout = 5 * time.Second, 15 * time.Second, time.Minute
	// atOnce bounds the replies that are open for a command, or being decoded for a page.
	atOnce        = 16
	mostRedirects = 5
)

// Client says how admin listeners are reached.
type Client struct {
	Token string
	// TokenName is where a user sets that.
	TokenName string
	// Resolve returns the addresses of a host and port. Without it, the system's resolver is asked.
	Resolve func(ctx context.Context, host, port string) ([]netip.AddrPort, error)
}

// IsURL tells an admin listener from other sources.
func IsURL(source string) bool {
	return strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://")
}

// site is an admin URL, which stands for every address of its host.
type site struct {
	Client
	name    string // without credentials
	records *url.URL
	secrets secret.Set
}

func (c Client) site(adminURL string) (*site, error) {
	s := &site{Client: c, secrets: secret.Of(append(secret.InURL(adminURL), c.Token)...)}
	address, err := url.Parse(adminURL)
	if err == nil && address.Hostname() == "" {
		err = fmt.Errorf("%s names no host; write it as in http://127.0.0.1:8081", adminURL)
	}
	if err != nil {
		return nil, s.secrets.HideIn(err)
	}
	s.name = address.Scheme + "://" + address.Host + address.EscapedPath()
	address.Path = strings.TrimSuffix(strings.TrimRight(address.Path, "/"), "/api/records") + "/api/records"
	s.records = address
	return s, nil
}

// addresses returns one that is not valid if an HTTP proxy is to resolve the host.
func (s *site) addresses(ctx context.Context) ([]netip.AddrPort, error) {
	resolve := s.Resolve
	if resolve == nil {
		if through, _ := http.ProxyFromEnvironment(&http.Request{URL: s.records}); through != nil {
			return []netip.AddrPort{{}}, nil
		}
		resolve = askSystem
	}
	port := s.records.Port()
	if port == "" {
		port = s.records.Scheme
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	addresses, err := resolve(ctx, s.records.Hostname(), port)
	slices.SortFunc(addresses, netip.AddrPort.Compare)
	return slices.Compact(addresses), err
}

func askSystem(ctx context.Context, host, service string) (addresses []netip.AddrPort, _ error) {
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range found {
		addresses = append(addresses, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	return addresses, err
}

// target is one address of a site. Requests to it still name the site's host, for TLS and for the listener's guard.
type target struct {
	*site
	address netip.AddrPort
	http    *http.Client
	// answered is when it last gave records, and err why it did not at the last try.
	answered time.Time
	err      error
}

func (s *site) target(address netip.AddrPort) *target {
	dialer := &net.Dialer{Timeout: connectTimeout}
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DialContext: dialer.DialContext, TLSHandshakeTimeout: connectTimeout, ResponseHeaderTimeout: headerTimeout,
	}
	if address.IsValid() {
		transport.Proxy, transport.DialContext = nil, func(ctx context.Context, network, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, network, address.String())
		}
	}
	return &target{site: s, address: address, http: &http.Client{Transport: transport, Timeout: replyTimeout, CheckRedirect: stayOnSite}}
}

// stayOnSite is stricter than net/http, which sends the token on to a subdomain, another port and plain HTTP.
func stayOnSite(next *http.Request, before []*http.Request) error {
	if first := before[0].URL; next.URL.Scheme != first.Scheme || next.URL.Host != first.Host || len(before) > mostRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

// title names the target. among is how many its site has.
func (t *target) title(among int) string {
	if among == 1 {
		return t.name
	}
	return fmt.Sprintf("%s at %s", t.name, t.address.Addr())
}

// reply is an open one, without the credentials that its sender may have quoted.
type reply struct {
	io.Reader
	io.Closer
	empty     bool
	cursor    string // empty from a release that has none
	heldSince time.Time
}

func (t *target) open(ctx context.Context, query string) (*reply, error) {
	address := *t.records
	address.RawQuery = query
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, t.plain(err)
	}
	if t.Token != "" {
		req.Header.Set("Authorization", "Bearer "+t.Token)
	}
	resp, err := t.http.Do(req)
	if err != nil {
		return nil, t.plain(err)
	}
	if resp.StatusCode == http.StatusOK {
		since, _ := store.ParseInstant(resp.Header.Get(admin.HeldSinceHeader)) // it is absent if nothing is lacking
		return &reply{t.secrets.Reader(resp.Body), resp.Body, resp.ContentLength == 0, resp.Header.Get(admin.CursorHeader), since}, nil
	}
	resp.Body.Close()
	hint := "is that the admin listener (port 8081 by default), not the main one?"
	switch {
	case resp.StatusCode == http.StatusUnauthorized:
		hint = "set " + t.TokenName + " to its token"
	case resp.StatusCode == http.StatusForbidden:
		hint = "without admin.bearer_token, a proxy answers only to localhost"
	case resp.StatusCode/100 == 3:
		hint = "a redirect to another address is not followed, since the token would go with it"
	}
	return nil, fmt.Errorf("it answered %d %s: %s", resp.StatusCode, http.StatusText(resp.StatusCode), hint)
}

// plain returns an error without the URL, and without credentials.
func (t *target) plain(err error) error {
	if failure, is := errors.AsType[*url.Error](err); is {
		err = failure.Err
	}
	return t.secrets.HideIn(err)
}

// listening leaves out the IPv6 addresses of a site that has answered only on IPv4, and the other way around. Those are
// the same proxies, which do not listen there.
func listening[T interface{ base() *target }](targets []T) []T {
	answers := map[bool]bool{}
	for _, t := range targets {
		if !t.base().answered.IsZero() {
			answers[t.base().address.Addr().Is4()] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(targets), func(t T) bool { return len(answers) > 0 && !answers[t.base().address.Addr().Is4()] })
}

func (t *target) base() *target { return t }
