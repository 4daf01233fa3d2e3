package admin

import (
	"time"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/store"
)

// Reader is the records that a command shows: of files, of proxies that it follows, or of a store.
type Reader struct {
	Source  store.Source
	Names   []string // of the sources, for people
	Scope   store.Query
	Targets analysis.Targets
	// From and To are the stretch of records that do not change. Without them the page is live.
	From, To time.Time
	Now      func() time.Time
	// Followed, if set, says how each followed proxy is doing.
	Followed func() []Followed
}

// Followed is one address that records are fetched from.
type Followed struct {
	Name  string `json:"name"`
	Error string `json:"error,omitempty"` // of the last try
	// Answered is when it last did.
	Answered time.Time `json:"answered,omitzero"`
}

// Of returns the page of a reader.
func Of(r Reader) *Routes { return newRoutes(r, nil) }

// OfFiles returns the page of a table's scope. The table was given a Copy as it read the named files.
func OfFiles(s *store.Selection, names []string, targets analysis.Targets) *Routes {
	total := s.Total()
	return Of(Reader{
		Source: s.Source(), Names: names, Scope: s.Scope, Targets: targets, Now: time.Now,
		From: store.Time(total.From).Truncate(time.Millisecond), To: store.Time(total.To + 1).Truncate(time.Millisecond),
	})
}

func (r Reader) live() bool { return r.To.IsZero() }

// present is now, or the end of the records.
func (r Reader) present() time.Time {
	if r.live() {
		return r.Now().UTC().Add(time.Microsecond) // a window leaves out its last instant
	}
	return r.To
}
