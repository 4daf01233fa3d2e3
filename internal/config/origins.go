package config

import (
	"fmt"
	"net/url"
	"strings"
)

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
			usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
			origins = append(origins, strings.TrimSuffix(u.String(), usualPort))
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
