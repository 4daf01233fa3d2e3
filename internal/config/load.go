package config

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/knadh/koanf/providers/confmap"
	"github.com/knadh/koanf/providers/rawbytes"
	"github.com/knadh/koanf/v2"
)

const envPrefix = "TTFTPROXY_"

// Sources are where settings come from. Each overrides the one before, and all override the defaults.
type Sources struct {
	File    string
	Environ []string
	Flags   map[string]any // by key
}

// Load reads the settings. Its error names every key that is wrong, and where it was set.
func Load(src Sources) (c *Config, warnings []string, err error) {
	c = &Config{}
	l := loader{merged: koanf.New("."), settings: map[string]setting{}, origin: map[string]string{}}
	l.discover("", reflect.ValueOf(c).Elem())
	if src.File != "" {
		l.loadFile(src.File)
	}
	warnings = l.loadEnviron(src.Environ)
	l.merge(src.Flags, func(string) string { return "the command line" })
	for _, key := range l.keys() {
		l.fail(key, l.settings[key].set(l.merged.Get(key)))
	}
	if len(l.errs) == 0 {
		c.check(l.fail)
	}
	return c, warnings, errors.Join(l.errs...)
}

type loader struct {
	merged   *koanf.Koanf
	settings map[string]setting
	origin   map[string]string
	errs     []error
}

func (l *loader) keys() []string { return slices.Sorted(maps.Keys(l.settings)) }

func (l *loader) fail(key string, err error) {
	if err != nil {
		l.errs = append(l.errs, fmt.Errorf("%s (from %s): %w", key, l.origin[key], err))
	}
}

func (l *loader) discover(prefix string, v reflect.Value) {
	for f, value := range v.Fields() {
		switch key := prefix + f.Tag.Get("key"); {
		case key == prefix:
		case value.Kind() == reflect.Struct:
			l.discover(key+".", value)
		default:
			l.settings[key] = setting{value, f.Tag.Get("allow")}
			l.merge(map[string]any{key: f.Tag.Get("default")}, func(string) string { return "the defaults" })
		}
	}
}

func (l *loader) merge(values map[string]any, origin func(key string) string) {
	for key := range values {
		l.origin[key] = origin(key)
	}
	if err := l.merged.Load(confmap.Provider(values, "."), nil); err != nil {
		l.errs = append(l.errs, err)
	}
}

// secondDocument matches a separator with settings on both sides. The parser would skip the second part.
var secondDocument = regexp.MustCompile(`(?ms)^[\w"].*^---.*^[\w"]`)

// quotedValue matches what the parser's errors quote of a value, and afterKey what follows a key whose colon has no
// space after it. Either may be a credential.
var quotedValue, afterKey = regexp.MustCompile(" (`.*`|'.{2,}'|map\\[.*)"), regexp.MustCompile(`(?s)[:=\s].*`)

func (l *loader) loadFile(path string) {
	text, err := os.ReadFile(path)
	if err != nil {
		l.errs = append(l.errs, fmt.Errorf("cannot read the configuration: %w", err))
		return
	}
	text = bytes.TrimPrefix(text, []byte("\xef\xbb\xbf"))
	file := koanf.New(".")
	if err = file.Load(rawbytes.Provider(text), literalYAML{}); err == nil && secondDocument.Match(text) {
		err = errors.New("it holds several documents; remove the --- between them")
	}
	if err != nil {
		l.errs = append(l.errs, fmt.Errorf("%s is not a YAML file of settings: %s", path, quotedValue.ReplaceAllString(err.Error(), "")))
		return
	}
	values := file.All()
	for _, key := range file.Keys() {
		if _, known := l.settings[key]; known {
			continue
		}
		section := slices.IndexFunc(l.keys(), func(k string) bool { return strings.HasPrefix(k, key+".") })
		empty, isMap := values[key].(map[string]any)
		switch name := afterKey.ReplaceAllString(key, "…"); {
		case section < 0:
			l.errs = append(l.errs, fmt.Errorf("%s: unknown key %q; the nearest valid key is %q", path, name, nearest(name, l.keys())))
		case values[key] != nil && (!isMap || len(empty) > 0):
			l.errs = append(l.errs, fmt.Errorf("%s: %q is a section and takes no value; the nearest valid key is %q", path, key, nearest(key, l.keys())))
		}
		delete(values, key)
	}
	l.merge(values, func(string) string { return path })
}

func envName(key string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

// loadEnviron only warns of unknown names: Kubernetes sets TTFTPROXY_PORT and the like for a Service of that name.
func (l *loader) loadEnviron(environ []string) (warnings []string) {
	keys, values := l.keys(), map[string]any{}
	for _, entry := range environ {
		name, value, _ := strings.Cut(entry, "=")
		if i := slices.IndexFunc(keys, func(key string) bool { return envName(key) == name }); i >= 0 {
			values[keys[i]] = value
		} else if rest, ours := strings.CutPrefix(name, envPrefix); ours {
			warnings = append(warnings, fmt.Sprintf("ignoring %s; the nearest setting is %s", name, envName(nearest(rest, keys))))
		}
	}
	l.merge(values, envName)
	return warnings
}

// nearest also finds a key that stands in the wrong section, or in none.
func nearest(key string, keys []string) string {
	plain := strings.NewReplacer("-", "_", ".", "_")
	leaf := func(k string) string { return plain.Replace(strings.ToLower(k[strings.LastIndex(k, ".")+1:])) }
	distance := func(valid string) int {
		whole := levenshtein.ComputeDistance(plain.Replace(strings.ToLower(key)), plain.Replace(valid))
		return min(whole, 2*levenshtein.ComputeDistance(leaf(key), leaf(valid))+2)*100 + whole
	}
	return slices.MinFunc(keys, func(a, b string) int { return distance(a) - distance(b) })
}
