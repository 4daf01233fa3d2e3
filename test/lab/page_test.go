//go:build lab

package lab

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"ttftproxy/internal/load"
	"ttftproxy/test/rig"
)

// browser returns a tab in headless Chromium, and a function that lists the addresses it has loaded.
func browser(t *testing.T) (context.Context, func() []string) {
	path, err := exec.LookPath("chromium")
	check(t, err)
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WindowSize(1280, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	limited, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	t.Cleanup(cancel)
	process, stop := chromedp.NewExecAllocator(limited, options...)
	t.Cleanup(stop)
	tab, closeTab := chromedp.NewContext(process)
	t.Cleanup(closeTab)
	var mu sync.Mutex
	var loaded []string
	check(t, chromedp.Listen(tab, func(event any) {
		if e, ok := event.(*network.EventRequestWillBeSent); ok && !strings.HasPrefix(e.Request.URL, "data:") {
			mu.Lock()
			defer mu.Unlock()
			loaded = append(loaded, e.Request.URL)
		}
	}))
	return tab, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return loaded
	}
}

func run[T any](tab context.Context, t *testing.T, action chromedp.Action[T]) T {
	t.Helper()
	result, err := chromedp.Run(tab, action)
	check(t, err)
	return result
}

// With SCREENSHOTS set to a folder, this also saves the page there, in light and dark.
func TestTheLivePageFillsItselfInAndLoadsNothingFromOutside(t *testing.T) {
	p := startProxy(t)
	tab, loaded := browser(t)
	run(tab, t, chromedp.Navigate(p.Admin))
	empty := run(tab, t, chromedp.Evaluate[string](`document.getElementById("empty").innerText`))
	if !strings.Contains(empty, "curl -iN "+p.URL) || !strings.Contains(empty, `"model":"lab"`) {
		t.Errorf("the empty page says %q", empty)
	}
	mix(t, p, 200, func(i int, r *load.Request) {
		if i%25 == 12 { // enough for a finding, however few requests come behind them
			r.Prompt = strings.Repeat(r.Prompt, 150)
		}
	})
	await := func(condition string) {
		t.Helper()
		check(t, rig.Eventually(20*time.Second, func() error {
			if !run(tab, t, chromedp.Evaluate[bool](condition)) {
				return errors.New("never true: " + condition)
			}
			return nil
		}))
	}
	await(`document.querySelector("main").innerText.includes("200: 200 ok")`)

	colours := map[string]bool{}
	for _, scheme := range []string{"light", "dark"} {
		_, err := chromedp.Call(tab, emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
		check(t, err)
		drawn := run(tab, t, chromedp.Evaluate[[]int](
			`[".chart", "#waterfall .bar", "#recent .bar", "#slowest .bar", "#findings li"].map(s => document.querySelectorAll(s).length)`))
		background := run(tab, t, chromedp.Evaluate[string](`getComputedStyle(document.body).backgroundColor`))
		if colours[background] = true; drawn[0] != 6 || drawn[1] != 2 || drawn[2] != 10 || drawn[3] != 10 || drawn[4] == 0 {
			t.Errorf("charts, waterfalls, recent, slowest and findings: %v\n%s", drawn, run(tab, t, chromedp.Evaluate[string](`document.body.innerText`)))
		}
		if folder := os.Getenv("SCREENSHOTS"); folder != "" {
			check(t, os.WriteFile(filepath.Join(folder, scheme+".png"), run(tab, t, chromedp.FullScreenshot(100)), 0o600))
		}
	}
	if len(colours) != 2 {
		t.Errorf("light and dark have the backgrounds %v", colours)
	}
	for _, address := range loaded() {
		if !strings.HasPrefix(address, p.Admin) {
			t.Errorf("loaded %s", address)
		}
	}
	check(t, p.Stop())
	await(`!document.getElementById("stale").hidden`)
}
