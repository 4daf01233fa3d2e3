//go:build lab

// Package browser drives pages in headless Chromium as a person would, and tests the page with it.
package browser

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"

	"ttftproxy/test/rig"
)

// The widths of a window, and of A4 within its margins.
const usualWidth, paperWidth = 1280, 718

// Tab is one page. Its test fails if a script throws, or the page loads anything from another origin.
type Tab struct {
	t   testing.TB
	ctx context.Context

	mu      sync.Mutex
	origins []string
	faults  []string
}

// Open starts a browser on an address. The page may also fetch from the further origins.
func Open(t testing.TB, address string, further ...string) *Tab {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		t.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	limited, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	process, stop := chromedp.NewExecAllocator(limited, options...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(process)
	t.Cleanup(closeTab)
	tab := &Tab{t: t, ctx: ctx, origins: append(further, "data:")}
	tab.check(chromedp.Listen(ctx, tab.watch))
	t.Cleanup(func() {
		tab.mu.Lock()
		defer tab.mu.Unlock()
		if len(tab.faults) > 0 {
			t.Errorf("%q", tab.faults)
		}
	})
	tab.Do(chromedp.EmulateViewport(usualWidth, 900))
	tab.Go(address)
	return tab
}

func (tab *Tab) watch(event any) {
	tab.mu.Lock()
	defer tab.mu.Unlock()
	switch e := event.(type) {
	case *network.EventRequestWillBeSent:
		for _, origin := range tab.origins {
			if strings.HasPrefix(e.Request.URL, origin) {
				return
			}
		}
		tab.faults = append(tab.faults, "loaded "+e.Request.URL)
	case *runtime.EventExceptionThrown:
		tab.faults = append(tab.faults, fmt.Sprint("threw ", e.ExceptionDetails.Text, e.ExceptionDetails.Exception))
	case *log.EventEntryAdded:
		if strings.Contains(e.Entry.Text, "Content Security Policy") {
			tab.faults = append(tab.faults, e.Entry.Text)
		}
	}
}

func (tab *Tab) check(err error) {
	tab.t.Helper()
	if err != nil {
		tab.t.Fatal(err)
	}
}

// Do runs actions.
func (tab *Tab) Do(actions ...chromedp.Action[chromedp.Void]) {
	tab.t.Helper()
	tab.check(chromedp.Do(tab.ctx, actions...))
}

// Go loads an address.
func (tab *Tab) Go(address string) {
	tab.t.Helper()
	tab.mu.Lock()
	tab.origins = append(tab.origins, regexp.MustCompile(`^(file://[^?]*|https?://[^/?]*)`).FindString(address))
	tab.mu.Unlock()
	_, err := chromedp.Run(tab.ctx, chromedp.Navigate(address))
	tab.check(err)
}

// Eval returns a script's value, or its promise's. $ and $$ select one element and all.
func Eval[T any](tab *Tab, script string) T {
	tab.t.Helper()
	const helpers = `const $ = s => document.querySelector(s), $$ = s => [...document.querySelectorAll(s)];`
	result, err := chromedp.Run(tab.ctx, chromedp.Evaluate[T]("{"+helpers+script+"}", chromedp.EvalAwaitPromise))
	if err != nil {
		tab.t.Fatalf("%.200s: %v", script, err)
	}
	return result
}

func quoted(text string) string {
	encoded, _ := json.Marshal(text)
	return string(encoded)
}

// Text returns what an element shows, with single spaces, or "" if it is not shown.
func (tab *Tab) Text(selector string) string {
	tab.t.Helper()
	return strings.Join(strings.Fields(Eval[string](tab, `const e = $(`+quoted(selector)+`); e?.checkVisibility() ? e.innerText : ""`)), " ")
}

// Await waits until a script is true.
func (tab *Tab) Await(condition string) {
	tab.t.Helper()
	tab.check(rig.Eventually(20*time.Second, func() error {
		if !Eval[bool](tab, "Boolean("+condition+")") {
			return errors.New("never true: " + condition + "\n" + tab.Text("body"))
		}
		return nil
	}))
}

// AwaitText waits until an element shows all of some texts.
func (tab *Tab) AwaitText(selector string, parts ...string) {
	tab.t.Helper()
	tab.check(rig.Eventually(20*time.Second, func() error {
		text := tab.Text(selector)
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("%s never showed %q, but: %.1500s\n%s", selector, part, text, tab.Text("#stale"))
			}
		}
		return nil
	}))
}

// At scrolls an element into view, and returns a point of it, given as shares of its width and height.
func (tab *Tab) At(selector string, across, down float64) (x, y float64) {
	tab.t.Helper()
	tab.Await(`$(` + quoted(selector) + `)?.checkVisibility()`)
	box := Eval[[4]float64](tab, `const e = $(`+quoted(selector)+`); e.scrollIntoView({block: "nearest"}); const b = e.getClientRects()[0]; [b.x, b.y, b.width, b.height]`)
	return box[0] + across*box[2], box[1] + down*box[3]
}

// Click clicks the middle of an element, and then takes the pointer away.
func (tab *Tab) Click(selector string) {
	tab.t.Helper()
	x, y := tab.At(selector, 0.5, 0.5)
	tab.Do(chromedp.MouseClickXY(x, y), chromedp.MouseEvent(chromedp.MouseMoved, 1, 1))
}

// Hover moves the pointer over an element.
func (tab *Tab) Hover(selector string, across, down float64) {
	tab.t.Helper()
	x, y := tab.At(selector, across, down)
	tab.Do(chromedp.MouseEvent(chromedp.MouseMoved, x, y))
}

// Drag drags across an element, between two shares of its width.
func (tab *Tab) Drag(selector string, from, to float64) {
	tab.t.Helper()
	start, y := tab.At(selector, from, 0.5)
	end, _ := tab.At(selector, to, 0.5)
	tab.Do(chromedp.MouseEvent(chromedp.MousePressed, start, y, chromedp.ButtonLeft), chromedp.MouseEvent(chromedp.MouseMoved, end, y, chromedp.ButtonLeft),
		chromedp.MouseEvent(chromedp.MouseReleased, end, y, chromedp.ButtonLeft), chromedp.MouseEvent(chromedp.MouseMoved, 1, 1))
}

// Press types keys into an element, or with no selector into the one that has the focus.
func (tab *Tab) Press(selector, keys string, modifiers ...chromedp.Modifier) {
	tab.t.Helper()
	if selector != "" {
		tab.Await(`$(` + quoted(selector) + `)?.checkVisibility()`)
		Eval[bool](tab, `$(`+quoted(selector)+`).focus(); true`)
	}
	tab.Do(chromedp.KeyEvent(keys, chromedp.KeyModifiers(modifiers...)))
}

// cutOff lists the elements whose content is larger than they are, those that reach beyond their section, and the page itself if it scrolls sideways.
const cutOff = `[document.documentElement, ...$$("section, td, th, #scope, .legend, p, li, dd")].filter(e => {
	const [box, around] = [e, e.parentElement?.closest("section") ?? document.documentElement].map(e => e.getBoundingClientRect());
	const overflows = e.scrollWidth > e.clientWidth + 1 || (e !== document.documentElement && e.scrollHeight > e.clientHeight + 2);
	return e.checkVisibility() && e.clientWidth > 0 && (overflows || box.right > around.right + 1);
}).map(e => e.tagName + " " + e.innerText.slice(0, 40))`

const seriousViolations = `axe.run().then(r => r.violations.filter(v => ["serious", "critical"].includes(v.impact))
	.map(v => v.id + ": " + v.nodes[0].html.slice(0, 200) + " " + v.nodes[0].failureSummary))`

// rawCode is a name such as no_running_stream. Settings and the fields of a request are meant to be shown so.
var rawCode, meantAsCode = regexp.MustCompile(`\b[a-z]+(_[a-z]+)+\b`), regexp.MustCompile(`base_url|max_tokens|include_usage|stream_options|metrics_url|label_key`)

// Inspect checks what is shown, light and dark, narrow and wide, and in print: nothing is cut off or in code, and
// axe-core finds nothing serious. With SCREENSHOTS set to a folder, it saves each picture there.
func (tab *Tab) Inspect(name string) {
	tab.t.Helper()
	axe, err := os.ReadFile(rig.Root("test", "browser", "node_modules", "axe-core", "axe.min.js"))
	if err != nil {
		tab.t.Fatalf("%v; run npm install in test/browser", err)
	}
	Eval[bool](tab, string(axe)+";true")
	if code := rawCode.FindString(meantAsCode.ReplaceAllString(tab.Text("body"), "")); code != "" {
		tab.t.Errorf("%s shows the code %s", name, code)
	}
	backgrounds := map[string]bool{}
	for _, form := range []struct {
		width         int64
		media, scheme string
	}{{paperWidth, "print", "light"}, {390, "screen", "dark"}, {1024, "screen", "light"}, {1440, "screen", "dark"}, {1440, "screen", "light"}} {
		tab.Emulate(form.width, form.media, form.scheme)
		picture := fmt.Sprintf("%s-%d-%s", name, form.width, form.scheme)
		if faults := append(Eval[[]string](tab, seriousViolations), Eval[[]string](tab, cutOff)...); len(faults) > 0 {
			tab.t.Errorf("%s: %q", picture, faults)
		}
		backgrounds[Eval[string](tab, `getComputedStyle(document.body).backgroundColor`)] = true
		tab.Save(picture, "html")
	}
	tab.Emulate(usualWidth, "screen", "light")
	if len(backgrounds) != 2 {
		tab.t.Errorf("%s: light and dark have the backgrounds %v", name, backgrounds)
	}
}

// Emulate shows the page at a width, on a screen or in print, and light or dark.
func (tab *Tab) Emulate(width int64, media, scheme string) {
	tab.t.Helper()
	_, err := chromedp.Call(tab.ctx, emulation.SetEmulatedMedia,
		emulation.SetEmulatedMediaParams{Media: media, Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	tab.check(err)
	tab.Do(chromedp.EmulateViewport(width, 900))
}

// Tap touches a point of an element with a finger.
func (tab *Tab) Tap(selector string, across, down float64) {
	tab.t.Helper()
	x, y := tab.At(selector, across, down)
	for _, touch := range []input.DispatchTouchEventParams{
		{Type: "touchStart", TouchPoints: []*input.TouchPoint{{X: x, Y: y}}}, {Type: "touchEnd", TouchPoints: []*input.TouchPoint{}},
	} {
		_, err := chromedp.Call(tab.ctx, input.DispatchTouchEvent, touch)
		tab.check(err)
	}
}

// Save writes a picture of an element to the folder that SCREENSHOTS names, if any.
func (tab *Tab) Save(name, selector string) {
	tab.t.Helper()
	folder := os.Getenv("SCREENSHOTS")
	if folder == "" {
		return
	}
	box := Eval[[4]float64](tab, `const b = $(`+quoted(selector)+`).getBoundingClientRect(); [b.x + scrollX, b.y + scrollY, b.width, b.height]`)
	picture, err := chromedp.Call(tab.ctx, page.CaptureScreenshot, page.CaptureScreenshotParams{
		CaptureBeyondViewport: new(true), Clip: &page.Viewport{X: box[0], Y: box[1], Width: box[2], Height: box[3], Scale: 1},
	})
	tab.check(err)
	tab.check(os.WriteFile(filepath.Join(folder, name+".png"), picture.Data, 0o600))
}
