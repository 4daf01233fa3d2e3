package follow

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

const token = "a-token-for-the-fleet"

var midnight = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func clock() time.Time { return midnight.Add(time.Minute) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// pod is a proxy's admin listener.
type pod struct {
	*httptest.Server
	name   string
	memory *store.Memory
	meter  *timing.Meter

	mu      sync.Mutex
	routes  http.Handler
	instead http.HandlerFunc
	sent    string // its last reply
}

func newPod(t *testing.T, name string) *pod {
	p := &pod{name: name}
	p.restart(100)
	p.Server = httptest.NewServer(p)
	t.Cleanup(p.Close)
	return p
}

func (p *pod) restart(keep int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.memory = store.NewMemory(keep, 8<<20)
	exporter := export.New(export.Options{MaxModels: 3}, prometheus.NewRegistry(), p.memory)
	p.meter = timing.NewMeter(midnight, exporter, timing.Options{Instance: p.name})
	p.routes = admin.Guard(token, admin.Live(admin.Proxy{Now: clock, Meter: p.meter, Memory: p.memory, Exporter: exporter}).Admin())
}

func (p *pod) answer(instead http.HandlerFunc) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.instead = instead
}

func (p *pod) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	routes, instead := p.routes, p.instead
	p.mu.Unlock()
	if instead != nil {
		instead(w, r)
		return
	}
	whole := httptest.NewRecorder()
	routes.ServeHTTP(whole, r)
	p.mu.Lock()
	p.sent = whole.Body.String()
	p.mu.Unlock()
	for name, values := range whole.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(whole.Code)
	fmt.Fprint(w, whole.Body)
}

func (p *pod) request(n int) *record.Request {
	return &record.Request{
		V: 1, Kind: record.RequestKind, ID: fmt.Sprintf("%016x%016x", p.name, n), Time: midnight.Add(time.Duration(n) * time.Second), Instance: p.name,
		Stream: true, Outcome: record.OK, TTFT: new(50.0), Duration: new(100.0), Labels: map[string]string{"team": "chat"},
	}
}

// serve ends the requests between two numbers, each with a line of the other kinds.
func (p *pod) serve(from, to int) {
	for n := from; n < to; n++ {
		r := p.request(n)
		p.memory.Ended(r)
		p.memory.Engine(&record.Engine{V: 1, Kind: record.EngineKind, Time: r.End(), Instance: p.name, Up: true})
		p.memory.Ledger(&record.Ledger{V: 1, Kind: record.LedgerKind, Time: r.Time, Instance: p.name})
	}
}

func (p *pod) address() netip.AddrPort { return netip.MustParseAddrPort(p.Listener.Addr().String()) }

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// directory is a resolver for one name.
type directory struct {
	addresses []netip.AddrPort
	err       error
}

func (d *directory) client() Client {
	return Client{Token: token, TokenName: "THE_TOKEN", Resolve: func(_ context.Context, host, port string) ([]netip.AddrPort, error) {
		if host != "fleet.test" {
			return []netip.AddrPort{netip.MustParseAddrPort(net.JoinHostPort(host, port))}, nil
		}
		return append([]netip.AddrPort{}, d.addresses...), d.err
	}}
}

func (d *directory) follow(t *testing.T, urls ...string) *Fleet {
	f, err := d.client().Follow(urls, store.NewMemory(1000, 8<<20), store.Query{}, clock)
	check(t, err)
	return f
}

// expect polls, and checks how many requests, running requests, engine lines and ledger lines are held, and who is down.
func expect(t *testing.T, f *Fleet, want string, down ...string) {
	t.Helper()
	f.Poll(t.Context())
	s, lines, err := f.Select(t.Context(), store.Query{})
	check(t, err)
	if got := fmt.Sprint(len(s.Rows), len(s.Running), len(lines.Intervals), len(lines.Ledger)); got != want {
		t.Errorf("it holds %s, want %s", got, want)
	}
	var failures []string
	for _, state := range f.Followed() {
		if state.Error != "" {
			failures = append(failures, state.Name+": "+state.Error)
		}
	}
	for i := range max(len(down), len(failures)) {
		if len(down) != len(failures) || !strings.Contains(failures[i], down[i]) || strings.Contains(failures[i], token) {
			t.Fatalf("down are %q, want %q", failures, down)
		}
	}
}

func TestOnlyWhatIsNewOrRevisedIsFetched(t *testing.T) {
	a, b := newPod(t, "a"), newPod(t, "b")
	f := new(directory).follow(t, a.URL, b.URL+"/")
	a.serve(0, 5)
	b.serve(0, 2)
	expect(t, f, "7 0 7 7")
	revised := a.request(1)
	revised.DelayedOthers = new(70.0)
	a.memory.Revised(revised)
	a.serve(5, 6)
	expect(t, f, "8 0 8 8")
	if got := f.memory.Get(revised.ID); got.DelayedOthers == nil || strings.Count(a.sent, "\n") != 4 || b.sent != "" {
		t.Errorf("it has %+v, after\n%s%s", got, a.sent, b.sent)
	}
	if labels, _ := f.Labels(t.Context()); fmt.Sprint(labels) != "[team]" {
		t.Error(labels)
	}
}

func TestASourceThatGoesDownAndRestartsLosesNothingAndCountsNothingTwice(t *testing.T) {
	a, b := newPod(t, "a"), newPod(t, "b")
	f := new(directory).follow(t, a.URL, b.URL)
	a.serve(0, 5)
	a.meter.Start(midnight, "chat", true, record.Sender{})
	expect(t, f, "5 1 5 5")
	a.answer(hangUp)
	b.serve(0, 1)
	expect(t, f, "6 0 6 6", a.URL)
	a.restart(100)
	a.answer(nil)
	a.serve(9, 10)
	expect(t, f, "7 0 7 7")
	for n := range 7 { // its history comes back from its file, with two that were never fetched
		a.memory.Insert(a.request(n))
	}
	expect(t, f, "9 0 7 7")
}

func TestAReplyThatBreaksOffIsFetchedAgain(t *testing.T) {
	a := newPod(t, "a")
	f := new(directory).follow(t, a.URL)
	a.serve(0, 3)
	a.answer(func(w http.ResponseWriter, r *http.Request) {
		whole := httptest.NewRecorder()
		a.routes.ServeHTTP(whole, r)
		w.Header().Set(admin.CursorHeader, whole.Header().Get(admin.CursorHeader))
		fmt.Fprint(w, whole.Body.String()[:whole.Body.Len()-20])
		w.(http.Flusher).Flush()
		hangUp(w, r)
	})
	expect(t, f, "2 0 3 3", "its reply")
	a.answer(nil)
	expect(t, f, "3 0 3 3")
}

func TestASourceThatHangsHoldsUpNoOther(t *testing.T) {
	a, b := newPod(t, "a"), newPod(t, "b")
	f := new(directory).follow(t, a.URL)
	asked, release := make(chan bool), make(chan bool)
	a.answer(func(http.ResponseWriter, *http.Request) { asked <- true; <-release })
	var hanging sync.WaitGroup
	hanging.Go(func() { f.Poll(t.Context()) })
	<-asked
	f.mu.Lock()
	f.groups = append(f.groups, new(directory).follow(t, b.URL).groups...)
	f.mu.Unlock()
	b.serve(0, 2)
	expect(t, f, "2 0 2 2", "has not answered yet")
	close(release)
	hanging.Wait()
}

func TestANameIsFollowedAsItsPodsComeAndGo(t *testing.T) {
	a, b := newPod(t, "a"), newPod(t, "b")
	names := &directory{err: &net.DNSError{Err: "no such host", Name: "fleet.test", IsNotFound: true}}
	f := names.follow(t, "http://fleet.test:8081")
	expect(t, f, "0 0 0 0", "no such host")
	a.serve(0, 1)
	b.serve(0, 2)
	*names = directory{addresses: []netip.AddrPort{a.address()}}
	expect(t, f, "1 0 1 1")
	*names = directory{err: &net.DNSError{Err: "timeout", IsTimeout: true}}
	a.serve(1, 2)
	expect(t, f, "2 0 2 2", "timeout")
	*names = directory{addresses: []netip.AddrPort{b.address()}}
	a.serve(2, 3) // it drains
	expect(t, f, "5 0 5 5")
	a.answer(hangUp)
	if expect(t, f, "5 0 5 5"); len(f.Followed()) != 1 {
		t.Errorf("%+v", f.Followed())
	}
	b.answer(hangUp)
	expect(t, f, "5 0 5 5", "http://fleet.test:8081")
}

func TestOneProxyAtSeveralAddressesCountsOnce(t *testing.T) {
	a := newPod(t, "a")
	twin := httptest.NewServer(a)
	defer twin.Close()
	unused := netip.AddrPortFrom(netip.IPv6Loopback(), a.address().Port())
	names := &directory{addresses: []netip.AddrPort{a.address(), netip.MustParseAddrPort(twin.Listener.Addr().String()), unused}}
	f := names.follow(t, "http://fleet.test", a.URL)
	a.serve(0, 3)
	a.meter.Start(midnight, "chat", true, record.Sender{})
	for range 3 {
		expect(t, f, "3 1 3 3")
	}
	if len(f.Followed()) != 1 {
		t.Errorf("%+v", f.Followed())
	}
	table := store.NewTable(store.Query{})
	_, down, err := names.client().Read(t.Context(), table, []string{"http://fleet.test"}, false)
	if s := table.Finish().Select(store.Query{}); err != nil || len(s.Rows) != 3 || len(down)+len(s.Notes()) > 0 {
		t.Errorf("read once: %d requests; %v, %q, %q", len(s.Rows), err, down, s.Notes())
	}
}

func TestAProxysFileAndItsListenerOverlap(t *testing.T) {
	a := newPod(t, "a")
	f := new(directory).follow(t, a.URL)
	var file strings.Builder
	for n := range 6 {
		check(t, json.NewEncoder(&file).Encode(a.request(n)))
	}
	check(t, f.AddFile("a.jsonl", strings.NewReader(file.String())))
	a.serve(4, 8)
	expect(t, f, "8 0 4 4")
}

func TestRequestsThatAProxyLetGoBetweenTwoPollsAreSaidToBeMissing(t *testing.T) {
	a := newPod(t, "a")
	a.restart(3)
	f := new(directory).follow(t, a.URL)
	for i, want := range []string{"[]", "[]", "[some requests that ended before 2026-01-01T00:00:06Z are left out: " + a.URL + " gives only its latest]"} {
		a.serve(3*i, 3*i+3+i/2)
		f.Poll(t.Context())
		if s, _, _ := f.Select(t.Context(), store.Query{}); fmt.Sprint(s.Notes()) != want {
			t.Errorf("%d: %q", i, s.Notes())
		}
	}
}

func TestAReleaseWithoutCursorsIsFollowedToo(t *testing.T) {
	a := newPod(t, "a")
	f := new(directory).follow(t, a.URL)
	a.serve(0, 3)
	polls := 0
	a.answer(func(w http.ResponseWriter, _ *http.Request) {
		polls++
		held, out := a.memory.Lines(nil), json.NewEncoder(w)
		unfinished := record.Engine{V: 1, Kind: record.EngineKind, Time: clock().Add(time.Duration(polls) * time.Second), Instance: "a", Up: true}
		_ = cmp.Or(out.Encode(held.Intervals[0]), out.Encode(unfinished), out.Encode(held.Requests[0]))
	})
	expect(t, f, "1 0 1 0")
	expect(t, f, "1 0 1 0")
}

func TestTheTokenGoesToNoOtherAddressAndIntoNoMessage(t *testing.T) {
	a, other := newPod(t, "a"), newPod(t, "other")
	other.answer(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") })
	f := new(directory).follow(t, strings.Replace(a.URL, "//", "//user:a-password-in-the-url@", 1))
	a.answer(http.RedirectHandler(other.URL+"/api/records?"+token, http.StatusFound).ServeHTTP)
	expect(t, f, "0 0 0 0", a.URL+": it answered 302 Found: a redirect to another address")
	a.answer(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"v":1,"kind":"request","time":%q}`+"\n", token)
	})
	expect(t, f, "0 0 0 0", "its reply:1")
	a.answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "http://["+token)
		w.WriteHeader(http.StatusFound)
	})
	expect(t, f, "0 0 0 0", "[hidden]")
}
