//go:build lab

package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"testing"

	"ttftproxy/internal/demo"
	"ttftproxy/test/rig"
)

// The page is the one in the manual.
func TestAPageOnAnAllowedOriginReadsTheTimingTheLookupAndTheErrors(t *testing.T) {
	engine := demo.New(demo.Defaults())
	defer engine.Close()
	upstream := httptest.NewServer(engine)
	defer upstream.Close()
	examples := http.FileServer(http.Dir(rig.Root("docs", "examples")))
	allowed, other := httptest.NewServer(examples), httptest.NewServer(examples)
	defer allowed.Close()
	defer other.Close()
	p, err := rig.StartProxy(binary, upstream.URL, "", "TTFTPROXY_CORS_ORIGINS="+allowed.URL)
	check(t, err)
	defer func() { check(t, p.Stop()) }()
	page := fmt.Sprintf("/timing.html?proxy=%s&model=simulated", p.URL)

	tab := Open(t, allowed.URL+page, p.URL, other.URL)
	tab.AwaitText("#result", "tokens")
	said := regexp.MustCompile(`X-TTFT-Ms: ([\d.]+) Server-Timing: ttft ([\d.]+), .* The record: 20 tokens`).FindStringSubmatch(tab.Text("#result"))
	if said == nil || !Eval[bool](tab, said[1]+" === "+said[2]) {
		t.Errorf("the page says %q", tab.Text("#result"))
	}
	tab.Go(other.URL + page)
	tab.AwaitText("#result", "Failed to fetch")
	upstream.Close()
	tab.Go(allowed.URL + page)
	tab.AwaitText("#result", "ttftproxy: cannot connect to the upstream")
}
