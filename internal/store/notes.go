package store

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Check returns an error if there is no request to analyse.
func (t *Table) Check() error {
	names := append(slices.Sorted(maps.Keys(t.Query.Where)), t.Query.By...)
	if err := CheckNames(names, t.Names()); err != nil && len(t.All) > 0 {
		return err
	}
	selected := len(t.Rows) + len(t.Running)
	model, byModel := t.Query.Where[ByModel]
	switch {
	case selected > 0 && (!byModel || t.Models[model] > 0 || len(t.Rows) == len(t.All)):
		return nil
	case len(t.All) > 0:
		return fmt.Errorf("none of the %d requests matches --since, --until, --model and --where; the latest is from %s",
			len(t.All), t.Latest.UTC().Format(time.RFC3339))
	default:
		return errors.New(strings.Join(append([]string{"there are no requests"}, t.Warnings...), "; "))
	}
}

// Notes returns all that a reader should know of how the records were read.
func (t *Table) Notes() []string {
	notes := append([]string{}, t.Warnings...)
	for _, kind := range slices.Sorted(maps.Keys(t.skipped.kinds)) {
		notes = append(notes, fmt.Sprintf("skipped %d lines of the kind %.40q, which this release does not know", t.skipped.kinds[kind], kind))
	}
	if model, ok := t.Query.Where[ByModel]; ok {
		if nameless := len(t.Rows) + len(t.Running) - t.Models[model]; nameless > 0 {
			notes = append(notes, fmt.Sprintf("%d requests failed before a reply named their model, and are counted for this one", nameless))
		}
	}
	if t.skipped.twice > 0 {
		notes = append(notes, fmt.Sprintf("%d records were there twice, and are counted once", t.skipped.twice))
	}
	return notes
}
