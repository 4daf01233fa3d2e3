package follow

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/store"
)

// Read adds to a table what each address of some admin URLs holds. withSlow also asks for the slow requests from
// before the latest, which would skew any figure. It returns how many proxies answered, and why any other did not.
func (c Client) Read(ctx context.Context, table *store.Table, adminURLs []string, withSlow bool) (answered int, down []string, _ error) {
	var all []*target
	var sites [][]*target
	for _, adminURL := range adminURLs {
		s, err := c.site(adminURL)
		if err != nil {
			return 0, nil, err
		}
		addresses, err := s.addresses(ctx)
		if err != nil {
			down = append(down, fmt.Sprintf("%s: %v", s.name, err))
		}
		for _, address := range addresses {
			all = append(all, s.target(address))
		}
		sites = append(sites, all[len(all)-len(addresses):])
	}
	r := reading{table: table, withSlow: withSlow, runs: map[string]bool{}}
	for some := range slices.Chunk(all, atOnce) {
		r.read(ctx, some)
	}
	for _, targets := range sites {
		targets = listening(targets)
		for _, t := range targets {
			if t.err == nil {
				answered++
			} else {
				down = append(down, fmt.Sprintf("%s: %v", t.title(len(targets)), t.err))
			}
		}
	}
	if !withSlow && r.gap.until.After(table.Scope.Since) {
		table.Warnings = append(table.Warnings, r.gap.String()+". Its page, or a record file, has the figures of all")
	}
	return answered, down, ctx.Err()
}

type reading struct {
	table    *store.Table
	withSlow bool
	runs     map[string]bool // that have been read
	gap      gap
}

// read asks them all at once, so that those that are down are waited for together.
func (r *reading) read(ctx context.Context, targets []*target) {
	replies, query := make([]*reply, len(targets)), ""
	if r.withSlow {
		query = "slow"
	}
	var opening sync.WaitGroup
	for i, t := range targets {
		opening.Go(func() { replies[i], t.err = t.open(ctx, query) })
	}
	opening.Wait()
	for i, t := range targets {
		if reply := replies[i]; reply != nil {
			t.answered = time.Now()
			if run := admin.RunOf(reply.cursor); run == "" || !r.runs[run] {
				t.err = t.plain(r.table.Read(t.name, reply))
				r.runs[run] = t.err == nil
				r.gap.note(t.name, reply.heldSince)
			}
			reply.Close()
		}
		t.http.CloseIdleConnections()
	}
}

// gap is the latest time before which a proxy had let requests go.
type gap struct {
	until time.Time
	name  string
}

func (g *gap) note(name string, until time.Time) {
	if until.After(g.until) {
		*g = gap{until, name}
	}
}

func (g gap) String() string {
	return fmt.Sprintf("requests that ended before %s are left out: %s gives only its latest", g.until.Format(time.RFC3339), g.name)
}
