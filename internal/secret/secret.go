// Package secret keeps the credentials that the program holds out of what it prints. Whoever is sent one may
// quote it back, so what such a peer says passes through here first.
package secret

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Hidden stands in for a credential.
const Hidden = "[hidden]"

// telling is the length from which a text is not there by chance.
const telling = 8

// Set is some credentials, each in every spelling that a peer may quote it in.
type Set []string

// Of returns the Set of some credentials. Empty ones are left out.
func Of(credentials ...string) (s Set) {
	for _, c := range credentials {
		if c = strings.TrimSpace(c); c == "" {
			continue
		}
		quoted, _ := json.Marshal(c)
		s = append(s, c, url.QueryEscape(c), url.PathEscape(c), string(quoted[1:len(quoted)-1]), base64.StdEncoding.EncodeToString([]byte(c)))
	}
	slices.SortFunc(s, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(s)
}

var credentialName = regexp.MustCompile(`(?i)key|token|secret|pass|pwd|auth|sig|cred|code|jwt|bearer|session`)

// InURL returns the credentials in a URL: its password, or a user without one, and the values in its query that are named like one.
// It does not parse the URL, since one that is malformed is the likeliest to be printed.
func InURL(text string) (credentials []string) {
	_, rest, hasScheme := strings.Cut(text, "://")
	if !hasScheme {
		rest = text
	}
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		user, password, hasPassword := strings.Cut(rest[:at], ":")
		if hasScheme || hasPassword {
			credentials = append(credentials, cmp.Or(password, user), unescaped(cmp.Or(password, user)), unescaped(user)+":"+unescaped(password))
		}
		rest = rest[at:]
	}
	if _, query, found := strings.Cut(rest, "?"); found && hasScheme {
		for parameter := range strings.SplitSeq(query, "&") {
			if name, value, _ := strings.Cut(parameter, "="); credentialName.MatchString(name) {
				credentials = append(credentials, value, unescaped(value))
			}
		}
	}
	return credentials
}

func unescaped(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// Hide takes the credentials out of a message. It also takes out any telling part of one, since a message may have been cut.
func (s Set) Hide(message string) string {
	hidden := make([]bool, len(message))
	for _, credential := range s {
		length := min(len(credential), telling)
		for at := 0; at+length <= len(message); at++ {
			// A short one counts only as a word, or the token "local" would take "localhost" with it.
			if strings.Contains(credential, message[at:at+length]) && (length == telling || isWord(message, at, at+length)) {
				copy(hidden[at:], slices.Repeat([]bool{true}, length))
			}
		}
	}
	var out strings.Builder
	for i := range len(message) {
		if !hidden[i] {
			out.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(Hidden)
		}
	}
	return out.String()
}

func isWord(text string, from, to int) bool {
	inWord := func(i int) bool {
		return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
	}
	return !inWord(from-1) && !inWord(to)
}

// HideIn does the same for an error, which may be nil. errors.Is and errors.As still see through it.
func (s Set) HideIn(err error) error {
	if err == nil || len(s) == 0 {
		return err
	}
	return hiddenError{err, s.Hide(err.Error())}
}

type hiddenError struct {
	cause   error
	message string
}

func (e hiddenError) Error() string { return e.message }

func (e hiddenError) Unwrap() error { return e.cause }

// Reader takes the credentials out of data, a line at a time. It takes only whole ones of a telling length, since
// anything less may be a part of the data's own names.
func (s Set) Reader(data io.Reader) io.Reader {
	s = slices.DeleteFunc(slices.Clone(s), func(credential string) bool { return len(credential) < telling })
	if len(s) == 0 {
		return data
	}
	return &reader{Set: s, source: bufio.NewReaderSize(data, 64<<10)}
}

type reader struct {
	Set
	source *bufio.Reader
	line   []byte
	err    error
}

func (r *reader) Read(p []byte) (int, error) {
	if len(r.line) == 0 && r.err == nil {
		if r.line, r.err = r.source.ReadSlice('\n'); errors.Is(r.err, bufio.ErrBufferFull) {
			r.err = nil
		}
		for _, credential := range r.Set {
			if bytes.Contains(r.line, []byte(credential)) {
				r.line = bytes.ReplaceAll(r.line, []byte(credential), []byte(Hidden))
			}
		}
	}
	if len(r.line) == 0 {
		return 0, r.err
	}
	n := copy(p, r.line)
	r.line = r.line[n:]
	return n, nil
}
