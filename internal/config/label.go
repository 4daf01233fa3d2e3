package config

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ttftproxy/internal/record"
)

const (
	maxRules = 8
	maxValue = 64 // bytes
)

// LabelRule takes a label from a request header.
type LabelRule struct{ Name, Header string }

var (
	validName   = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_]*$`)
	validHeader = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
	// secretHeader and secretStarts err on the side of hiding.
	secretHeader = regexp.MustCompile(`(?i)auth|key|token|secret|passw|cookie|credential|session|signature|jwt|bearer|assertion`)
	secretStarts = []string{"bearer ", "basic ", "sk-", "hf_", "eyJ"}
)

// taken are the names that the proxy's series, its filters or Prometheus already use.
var taken = []string{"model", "endpoint", "instance", "job", "outcome", "source", "finish_reason", "cause", "le", "quantile"}

// ParseLabels reads rules of the form "team=X-Team,user=X-User".
func ParseLabels(text string) (rules []LabelRule, err error) {
	for part := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(part) == "" {
			continue
		}
		name, header, _ := strings.Cut(part, "=")
		rule := LabelRule{strings.TrimSpace(name), strings.TrimSpace(header)}
		switch {
		case !validName.MatchString(rule.Name) || !validHeader.MatchString(rule.Header):
			return nil, fmt.Errorf("%q is not NAME=HEADER, such as team=X-Team; a name has letters, digits and _", strings.TrimSpace(part))
		case slices.Contains(taken, rule.Name):
			return nil, fmt.Errorf("%q is taken; so are %s", rule.Name, strings.Join(taken, ", "))
		case slices.Contains(LabelNames(rules), rule.Name):
			return nil, fmt.Errorf("%q is given twice", rule.Name)
		case len(rules) == maxRules:
			return nil, fmt.Errorf("there can be at most %d", maxRules)
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// LabelNames returns the labels that the rules make.
func LabelNames(rules []LabelRule) (names []string) {
	for _, r := range rules {
		names = append(names, r.Name)
	}
	return names
}

// Secret reports whether the rule's header carries a credential, by its name.
func (r LabelRule) Secret() bool { return secretHeader.MatchString(r.Header) }

// LabelReader applies rules to requests.
type LabelReader struct {
	rules  []LabelRule
	secret []bool
	key    []byte
}

// NewLabelReader returns a Reader that hashes credentials with key. Without one it makes its own, so that
// the hashes match those of no other process.
func NewLabelReader(rules []LabelRule, key string) *LabelReader {
	if key == "" {
		key = rand.Text()
	}
	r := &LabelReader{rules: rules, key: []byte(key)}
	for _, rule := range rules {
		r.secret = append(r.secret, rule.Secret())
	}
	return r
}

// Read returns a request's labels, given a way to get the value of a header. A header that is
// missing or empty gives no label.
func (r *LabelReader) Read(header func(name string) []byte) (labels map[string]string) {
	for i, rule := range r.rules {
		value := header(rule.Header)
		if len(value) == 0 {
			continue
		}
		if labels == nil {
			labels = make(map[string]string, len(r.rules))
		}
		if r.secret[i] || looksSecret(value) {
			labels[rule.Name] = r.hash(value)
		} else {
			labels[rule.Name] = record.Text(value, maxValue)
		}
	}
	return labels
}

func looksSecret(value []byte) bool {
	return slices.ContainsFunc(secretStarts, func(start string) bool {
		return len(value) >= len(start) && strings.EqualFold(string(value[:len(start)]), start)
	})
}

// hash is keyed, so that a guessed credential cannot be checked against the records.
func (r *LabelReader) hash(credential []byte) string {
	mac := hmac.New(sha256.New, r.key)
	mac.Write(credential)
	return "h-" + hex.EncodeToString(mac.Sum(nil)[:8])
}
