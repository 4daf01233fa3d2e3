package main

import (
	"go/build"
	"regexp"
	"testing"
)

func TestPackagesKeepToTheirImports(t *testing.T) {
	impure := `^(net|os|log)(/|$)|\.|^ttftproxy/(proxy|export|internal/(engine/feed|store|analysis|report))`
	for name, forbidden := range map[string]string{
		"sse": impure, "timing": impure, "internal/measure": impure, "internal/engine": impure,
		"internal/steps": impure, "internal/ledger": impure, "internal/costs": impure, "internal/sim": impure, "internal/forecast": impure,
		"proxy": `^ttftproxy/export|prometheus`, "export": `^ttftproxy/proxy`,
	} {
		pkg, err := build.ImportDir("../../"+name, 0)
		check(t, err)
		for _, path := range pkg.Imports {
			if regexp.MustCompile(forbidden).MatchString(path) {
				t.Errorf("%s imports %s", name, path)
			}
		}
	}
}
