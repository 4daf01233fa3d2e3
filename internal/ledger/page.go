package ledger

import (
	"time"

	"ttftproxy/internal/record"
)

// A page is full at this many steps, or after this long.
const (
	pageSteps = 512
	pageTime  = 2 * time.Second
)

// Page is a run of one engine's steps, each beginning where the one before ended.
type Page struct {
	Engine int
	Start  time.Duration // as the edge saw it, which is later than it happened by Lag
	Lag    time.Duration
	Ahead  bool // each step is planned while the one before runs
	Steps  []Entry
}

// Entry is one step of a page, or a stretch whose steps could not be told apart.
type Entry struct {
	Kind        byte
	Length      time.Duration
	Sequences   int
	Prompts     []Wait
	Unexplained time.Duration
}

func (l *Ledger) addToPage(b *book, st *step, sequences int) {
	if b.page == nil {
		if st.kind == record.NoStream {
			return
		}
		b.page = &Page{Engine: b.engine, Start: st.from}
	}
	entry := Entry{Kind: st.kind, Length: st.length(), Unexplained: st.unexplained}
	if st.kind != record.NoStream {
		entry.Sequences = sequences
	}
	for _, w := range st.work {
		entry.Prompts = append(entry.Prompts, Wait{w.request.ID, w.request.Sender, w.length})
	}
	b.page.Steps = append(b.page.Steps, entry)
	if len(b.page.Steps) == pageSteps {
		l.turnPage(b)
	}
}

func (l *Ledger) turnPage(b *book) {
	if b.page != nil {
		b.page.Lag, b.page.Ahead = l.habits.Lag, l.habits.Depth == 2
		l.news.Pages, b.page = append(l.news.Pages, b.page), nil
	}
}
