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
		case err != nil || u.Host == "" || strings.Contains(given, "*") || u.String() != u.Scheme+"://"+u.Host:
			return nil, fmt.Errorf("%q is not an origin, such as https://app.example.com or http://localhost:3000, nor *", given)
		default:
			usualPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
			origins = append(origins, strings.TrimSuffix(u.String(), usualPort))
		}
	}
	return origins, nil
}
