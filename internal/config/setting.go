package config

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// setting is one field of a Config.
type setting struct {
	field reflect.Value
	allow string
}

func (s setting) set(value any) error {
	var text string
	switch v := value.(type) {
	case nil:
	case []any, map[string]any:
		return errors.New("want a single value, not a list or a section")
	default:
		text = strings.TrimSpace(fmt.Sprint(v))
	}
	switch s.field.Interface().(type) {
	case string:
		if choices := strings.Split(s.allow, "|"); s.allow != "" {
			if text = strings.ToLower(text); !slices.Contains(choices, text) {
				return fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
			}
		}
		s.field.SetString(text)
	case bool:
		on := slices.Contains([]string{"true", "yes", "on", "1"}, strings.ToLower(plainNumber(text)))
		if !on && !slices.Contains([]string{"false", "no", "off", "0"}, strings.ToLower(plainNumber(text))) {
			return fmt.Errorf("%q is neither true nor false", text)
		}
		s.field.SetBool(on)
	default:
		return s.setNumber(plainNumber(text))
	}
	return nil
}

func (s setting) setNumber(text string) error {
	var n int64
	var err error
	want := "a whole number"
	switch s.field.Interface().(type) {
	case time.Duration:
		var d time.Duration
		d, err = time.ParseDuration(text)
		n, want = int64(d), "a duration with a unit, such as 500ms, 10s or 5m"
	case Size:
		n, err = parseSize(text)
		want = "a size, such as 4096, 64KiB or 100MB"
	default:
		n, err = strconv.ParseInt(text, 10, 32)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%q is not %s", text, want)
	case n < 0:
		return fmt.Errorf("%q is negative", text)
	case n == 0 && s.allow != "zero":
		return errors.New("it must be above 0")
	}
	s.field.SetInt(n)
	return nil
}

var sizePattern = regexp.MustCompile(`(?i)^(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?$`)

func parseSize(text string) (int64, error) {
	m := sizePattern.FindStringSubmatch(text)
	if m == nil {
		return 0, strconv.ErrSyntax
	}
	n, err := strconv.ParseFloat(m[1], 64)
	base := 1000.0
	if m[3] != "" {
		base = 1024
	}
	if m[2] == "" && strings.Contains(m[1], ".") {
		return 0, strconv.ErrSyntax
	}
	if m[2] != "" {
		for range strings.Index("kmgt", strings.ToLower(m[2])) + 1 {
			n *= base
		}
	}
	if n > 1<<60 {
		return 0, strconv.ErrRange
	}
	return int64(n), err
}
