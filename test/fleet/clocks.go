//go:build unix

package main

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

var instant = regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)`)

// moved returns copies of record files, as a clock that is ahead would have had them written.
func (e *experiment) moved(by time.Duration, files ...string) (copies []string) {
	for _, file := range files {
		text, err := os.ReadFile(file)
		e.fail(err)
		text = instant.ReplaceAllFunc(text, func(text []byte) []byte {
			at, err := time.Parse(time.RFC3339Nano, string(text))
			e.fail(err)
			return at.Add(by).AppendFormat(nil, time.RFC3339Nano)
		})
		path := filepath.Join(e.scratch, "moved-"+filepath.Base(file))
		e.fail(os.WriteFile(path, text, 0o600))
		copies = append(copies, path)
	}
	return copies
}

// changedFigures names the numbers that differ between two reports by more than their rounding, and counts all.
func (e *experiment) changedFigures(files, others []string) (changed []string, count int) {
	figures := map[string][]float64{}
	for _, sources := range [][]string{files, others} {
		var r any
		e.fail(json.Unmarshal(e.ask(append([]string{"report"}, sources...)...), &r))
		collect(figures, "", r)
	}
	for path, pair := range figures {
		if len(pair) != 2 || math.Abs(pair[0]-pair[1]) > 0.011 {
			changed = append(changed, fmt.Sprint(path, " ", pair))
		}
	}
	slices.Sort(changed)
	return changed, len(figures)
}

// collect adds each number in some JSON to those of its path.
func collect(figures map[string][]float64, path string, value any) {
	switch v := value.(type) {
	case float64:
		figures[path] = append(figures[path], v)
	case []any:
		for i, item := range v {
			collect(figures, fmt.Sprintf("%s[%d]", path, i), item)
		}
	case map[string]any:
		for name, item := range v {
			collect(figures, path+"."+name, item)
		}
	}
}
