package follow

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

// period is how often each proxy is asked, and each name resolved. The page refreshes as often.
const period = 2 * time.Second

// Fleet follows some admin URLs. It is the store.Source of all that they, and some files, have given.
type Fleet struct {
	*holdings
	now      func() time.Time
	decoding chan struct{}

	mu     sync.Mutex
	groups []*group
}

// group is a site and its addresses.
type group struct {
	*site
	members    []*member
	resolving  bool
	unresolved error
}

// member is a target that is being followed.
type member struct {
	*target
	cursor  string
	running []*record.Request
	busy    bool
	// left says that the name no longer has its address. A pod leaves its service before its last requests end.
	left bool
	// twin says that its proxy is followed at another address.
	twin bool
}

// Follow returns a Fleet that keeps its lines in a memory, shows those within a scope, and has asked nothing yet.
func (c Client) Follow(adminURLs []string, memory *store.Memory, scope store.Query, now func() time.Time) (*Fleet, error) {
	f := &Fleet{now: now, decoding: make(chan struct{}, atOnce)}
	f.holdings = newHoldings(memory, f.running, scope, now)
	for _, adminURL := range adminURLs {
		s, err := c.site(adminURL)
		if err != nil {
			return nil, err
		}
		f.groups = append(f.groups, &group{site: s})
	}
	return f, nil
}

// Run polls until ctx ends. It closes ready after the first round.
func (f *Fleet) Run(ctx context.Context, ready chan<- struct{}) {
	var rounds sync.WaitGroup
	defer rounds.Wait()
	rounds.Go(func() {
		f.Poll(ctx)
		close(ready)
	})
	ticker := time.NewTicker(period)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			rounds.Go(func() { f.Poll(ctx) })
		case <-ctx.Done():
			return
		}
	}
}

// Poll resolves each name and asks each address for what is new. It passes over those that an earlier call still waits for.
func (f *Fleet) Poll(ctx context.Context) {
	var work sync.WaitGroup
	for _, g := range f.groups {
		work.Go(func() {
			f.resolve(ctx, g)
			for _, m := range f.claim(g) {
				work.Go(func() { f.poll(ctx, g, m) })
			}
		})
	}
	work.Wait()
}

func (f *Fleet) resolve(ctx context.Context, g *group) {
	f.mu.Lock()
	already := g.resolving
	g.resolving = true
	f.mu.Unlock()
	if already {
		return
	}
	addresses, err := g.addresses(ctx)

	f.mu.Lock()
	defer f.mu.Unlock()
	g.resolving, g.unresolved = false, err
	if failure, is := errors.AsType[*net.DNSError](err); err != nil && (!is || !failure.IsNotFound) {
		return // the pods may well be there
	}
	known := map[netip.AddrPort]bool{}
	for _, m := range g.members {
		known[m.address], m.left = true, !slices.Contains(addresses, m.address)
	}
	for _, address := range addresses {
		if !known[address] {
			g.members = append(g.members, &member{target: g.target(address)})
		}
	}
}

// claim returns the members that nobody is polling.
func (f *Fleet) claim(g *group) (idle []*member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range g.members {
		if !m.busy {
			m.busy, idle = true, append(idle, m)
		}
	}
	return idle
}

func (f *Fleet) poll(ctx context.Context, g *group, m *member) {
	var running []*record.Request
	reply, err := m.open(ctx, "after="+url.QueryEscape(m.cursor))
	if err == nil {
		defer reply.Close()
		if f.isTwin(m, reply.cursor) {
			return
		}
		running, err = f.read(m, reply)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if m.busy, m.err, m.running = false, err, running; err == nil {
		m.answered, m.cursor = f.now(), reply.cursor
	} else if m.left {
		m.http.CloseIdleConnections()
		g.members = slices.DeleteFunc(g.members, func(other *member) bool { return other == m })
	}
}

// isTwin ends a member's poll if another one follows its proxy. It takes that one's cursor, to go on from if that one fails.
func (f *Fleet) isTwin(m *member, cursor string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	m.twin = false
	for _, g := range f.groups {
		for _, other := range g.members {
			if cursor != "" && other != m && !other.twin && other.err == nil && admin.RunOf(other.cursor) == admin.RunOf(cursor) {
				m.twin, m.busy, m.err, m.running, m.answered, m.cursor = true, false, nil, nil, f.now(), other.cursor
				return true
			}
		}
	}
	return false
}

// read keeps a reply's lines, and returns its running requests. After an error the same lines may be read again.
func (f *Fleet) read(m *member, r *reply) (running []*record.Request, _ error) {
	if f.noteGap(m.name, r.heldSince); r.empty {
		return nil, nil
	}
	f.decoding <- struct{}{}
	defer func() { <-f.decoding }()
	var lastEngine *record.Engine
	warnings, err := store.ReadLines("its reply", r, func(line any, _ []byte) error {
		switch l := line.(type) {
		case *record.Request:
			if l.Outcome == "" {
				running = append(running, l)
				return nil
			}
		case *record.Engine:
			if r.cursor == "" { // such a release's last one may be unfinished, and would count again when it is
				if line, lastEngine = lastEngine, l; line == (*record.Engine)(nil) {
					return nil
				}
			}
		}
		f.add(m.name, line, true)
		return nil
	})
	if err == nil && len(warnings) > 0 {
		err = errors.New(strings.Join(warnings, "; "))
	}
	if err != nil {
		return nil, m.plain(err)
	}
	return running, nil
}

func (f *Fleet) running() (all []*record.Request) {
	f.mu.Lock()
	defer f.mu.Unlock()
	listed := map[string]bool{}
	for _, g := range f.groups {
		for _, m := range g.members {
			for _, r := range m.running {
				if !listed[r.ID] {
					listed[r.ID], all = true, append(all, r)
				}
			}
		}
	}
	return all
}

// Followed says how each address is doing.
func (f *Fleet) Followed() (all []admin.Followed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, g := range f.groups {
		if g.unresolved != nil {
			all = append(all, admin.Followed{Name: g.name, Error: g.unresolved.Error()})
		}
		members := listening(g.members)
		for _, m := range members {
			state := admin.Followed{Name: m.title(len(members)), Answered: m.answered}
			switch {
			case m.err != nil:
				state.Error = m.err.Error()
			case m.twin:
				continue
			case m.answered.IsZero():
				state.Error = "it has not answered yet"
			}
			all = append(all, state)
		}
	}
	return all
}
