package compat

import (
	"encoding/json"
	"reflect"
	"testing"

	"ttftproxy/internal/record"
)

// everyField has a request line and an engine line, with every field that the release could write.
const everyField = "testdata/every-field.jsonl"

func TestEveryFieldOfTheReleaseSurvivesARoundTrip(t *testing.T) {
	lines := readLines(t, everyField)
	for i, record := range []any{&record.Request{}, &record.Engine{}} {
		check(t, json.Unmarshal([]byte(lines[i]), record))
		written, err := json.Marshal(record)
		check(t, err)
		checkHolds(t, reflect.TypeOf(record).Elem().Name(), decode(t, string(written)), decode(t, lines[i]))
	}
}

func decode(t *testing.T, text string) (object map[string]any) {
	t.Helper()
	check(t, json.Unmarshal([]byte(text), &object))
	return object
}

// checkHolds checks that got has all of want. Its objects may have further members.
func checkHolds(t *testing.T, path string, got, want any) {
	t.Helper()
	switch want := want.(type) {
	case map[string]any:
		members, _ := got.(map[string]any)
		for key := range want {
			checkHolds(t, path+"."+key, members[key], want[key])
		}
	case []any:
		elements, _ := got.([]any)
		if len(elements) != len(want) {
			t.Errorf("%s is %v, want %v", path, got, want)
			return
		}
		for i := range want {
			checkHolds(t, path+"[]", elements[i], want[i])
		}
	default:
		if got != want {
			t.Errorf("%s is %v, want %v", path, got, want)
		}
	}
}
