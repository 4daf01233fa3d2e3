package engine

import (
	"fmt"
	"strings"
)

// Version is what vLLM's /version says, such as 0.10.2 or 0.25.0rc1+cu129. It is empty if it is not known.
type Version string

// AtLeast is also true of a version that is not a release's, such as that of a build from source.
func (v Version) AtLeast(minor, patch int) bool {
	var got [3]int
	if n, _ := fmt.Sscanf(strings.TrimPrefix(string(v), "v"), "%d.%d.%d", &got[0], &got[1], &got[2]); n < 3 {
		return true
	}
	return got[0] > 0 || got[1] > minor || (got[1] == minor && got[2] >= patch)
}

// Way is one way to get something from an engine.
type Way struct {
	How string
	// Minor and Patch are the first version in which it works. They are 0 if it does in all.
	Minor, Patch int
	// Source is the engine.source of the records that it is in effect for, if it is a way to get timings.
	Source string
}

// Ways are alternatives.
type Ways []Way

// For lists the ways that are known to work in a version, but for those that some sources show to be in effect.
func (ways Ways) For(v Version, sources map[string]bool) string {
	var hows []string
	for _, w := range ways {
		if works := w.Minor == 0 || (v != "" && v.AtLeast(w.Minor, w.Patch)); works && !sources[w.Source] {
			hows = append(hows, w.How)
		}
	}
	if hows == nil && ways != nil && v == "" {
		return "ttftproxy check names the flags that this version has for it"
	}
	return strings.Join(hows, ", or ")
}
