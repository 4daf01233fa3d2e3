package store

import (
	"context"

	"ttftproxy/internal/record"
)

// Source is records that are held elsewhere, and read anew for each question. It is safe for concurrent use.
type Source interface {
	// Select answers a query, with the whole lines of what has rows. Its figures are of all that the query takes.
	Select(ctx context.Context, q Query) (*Selection, Lines, error)
	// Around returns the requests that HasID takes, among the lines and rows of the time around them.
	Around(ctx context.Context, id string) (*Selection, Lines, error)
	// List returns some of the requests that a query takes, and how many it takes in all.
	List(ctx context.Context, q Query, l Listing) (requests []*record.Request, total int, _ error)
	// Labels returns the names of those that any request has.
	Labels(ctx context.Context) ([]string, error)
}

// Listing chooses a page of requests.
type Listing struct {
	Sort          string // time, ttft, tpot, duration, delayed or prompt
	Ascending     bool
	Offset, Limit int
	ID            string // that they must have, as for HasID, or ""
}
