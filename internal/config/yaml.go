package config

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// literalYAML reads each value as the text that was typed. YAML's own types would make 5349 of the
// token 012345, and a date of 2026-01-31.
type literalYAML struct{}

func (literalYAML) Unmarshal(text []byte) (values map[string]any, err error) {
	var root yaml.Node
	if err := yaml.Unmarshal(text, &root); err != nil || root.IsZero() {
		return nil, err
	}
	keepText(&root)
	err = root.Decode(&values)
	flatten(values, "labels")
	flatten(values, "cors.origins")
	flatten(values, "otlp.headers")
	return values, err
}

// flatten rewrites the value of a key that may be a list or a map, whether the key is dotted or in its section.
func flatten(values map[string]any, key string) {
	section, rest, _ := strings.Cut(key, ".")
	if value, ok := values[key]; ok {
		values[key] = betweenCommas(value)
	}
	if within, ok := values[section].(map[string]any); ok {
		flatten(within, rest)
	}
}

// betweenCommas turns a list, or a map as NAME=VALUE, into the text that a flag and a variable give.
func betweenCommas(value any) any {
	var items []string
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			text, _ := value[name].(string)
			items = append(items, name+"="+text)
		}
	case []any:
		for _, item := range value {
			items = append(items, fmt.Sprint(item))
		}
	default:
		return value
	}
	return strings.Join(items, ",")
}

func (literalYAML) Marshal(map[string]any) ([]byte, error) { return nil, errors.ErrUnsupported }

func keepText(node *yaml.Node) {
	if tag := node.ShortTag(); node.Kind == yaml.ScalarNode && tag != "!!null" && tag != "!!merge" {
		node.Tag = "!!str"
	}
	for _, child := range node.Content {
		keepText(child)
	}
}

// plainValue rewrites YAML's other spellings, such as 1_000, 1e3 and on. Digits alone are decimal, whatever zeros lead them.
func plainValue(text string, kind reflect.Kind) string {
	var on *bool
	var number *float64
	if whole, err := strconv.Atoi(text); err == nil {
		return strconv.Itoa(whole)
	} else if kind == reflect.Bool && yaml.Unmarshal([]byte(strings.ToLower(text)), &on) == nil && on != nil {
		return strconv.FormatBool(*on)
	} else if yaml.Unmarshal([]byte(text), &number) == nil && number != nil {
		return strconv.FormatFloat(*number, 'f', -1, 64)
	}
	return text
}
