package config

import (
	"errors"
	"fmt"
	"maps"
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
	if labels, ok := values["labels"]; ok {
		values["labels"] = labelRules(labels)
	}
	return values, err
}

// labelRules turns a map of names to headers, or a list of NAME=HEADER, into the text that the flag
// and the variable give.
func labelRules(value any) any {
	var rules []string
	switch value := value.(type) {
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(value)) {
			header, _ := value[name].(string)
			rules = append(rules, name+"="+header)
		}
	case []any:
		for _, rule := range value {
			rules = append(rules, fmt.Sprint(rule))
		}
	default:
		return value
	}
	return strings.Join(rules, ",")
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

// plainNumber rewrites YAML's other spellings of a number, such as 1_000, 1e3 and 0x10. Digits alone
// are decimal, whatever zeros lead them.
func plainNumber(text string) string {
	var value any
	if strings.Trim(text, "0123456789") == "" || yaml.Unmarshal([]byte(text), &value) != nil {
		return text
	}
	switch number := value.(type) {
	case int:
		return strconv.Itoa(number)
	case float64:
		return strconv.FormatFloat(number, 'f', -1, 64)
	default:
		return text
	}
}
