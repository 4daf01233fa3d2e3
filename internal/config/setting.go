package config

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/go-viper/mapstructure/v2"
)

// setting is one field of a Config.
type setting struct {
	field reflect.Value
	allow string // the choices of a text, between bars, or "zero" if a number may be 0
}

// mismatches says of a text that it is not of a type.
var mismatches = map[reflect.Type]string{
	reflect.TypeFor[bool]():          "neither true nor false",
	reflect.TypeFor[int]():           "not a whole number",
	reflect.TypeFor[time.Duration](): "not a duration with a unit, such as 500ms, 10s or 5m",
	reflect.TypeFor[Size]():          "not a size, such as 4096, 64KiB or 100MB",
}

func (s setting) set(value any) error {
	var text string
	if mapstructure.WeakDecode(value, &text) != nil {
		return errors.New("want a single value, not a list or a section")
	}
	if text = strings.TrimSpace(text); s.field.Kind() == reflect.String {
		return s.setText(text)
	}
	decoder, _ := mapstructure.NewDecoder(&mapstructure.DecoderConfig{ // it fails only if Result is no pointer
		Result: s.field.Addr().Interface(), WeaklyTypedInput: true,
		DecodeHook: mapstructure.ComposeDecodeHookFunc(mapstructure.StringToTimeDurationHookFunc(), mapstructure.TextUnmarshallerHookFunc()),
	})
	switch {
	case text == "" || decoder.Decode(plainValue(text, s.field.Kind())) != nil:
		return fmt.Errorf("%q is %s", text, mismatches[s.field.Type()])
	case s.field.CanInt() && s.field.Int() < 0:
		return fmt.Errorf("%q is negative", text)
	case s.field.Kind() == reflect.Int && s.field.Int() > math.MaxInt32:
		return fmt.Errorf("%q is too large", text)
	case s.field.CanInt() && s.field.Int() == 0 && s.allow != "zero":
		return errors.New("it must be above 0")
	}
	return nil
}

func (s setting) setText(text string) error {
	if choices := strings.Split(s.allow, "|"); s.allow != "" {
		if text = strings.ToLower(text); !slices.Contains(choices, text) {
			return fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
		}
	}
	s.field.SetString(text)
	return nil
}

// UnmarshalText reads a size. It refuses 1,5MB, which could mean two things, and 1.5, which lacks its unit.
func (s *Size) UnmarshalText(text []byte) error {
	bytes, err := humanize.ParseBytes(string(text))
	if unit := strings.Trim(string(text), "0123456789 bB"); strings.Contains(unit, ",") || unit == "." || bytes > 1<<60 {
		return errors.ErrUnsupported
	}
	*s = Size(bytes)
	return err
}
