package admin

import (
	"context"
	"errors"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"ttftproxy/internal/budget"
)

func TestWatchersShareAResultUntilItIsOld(t *testing.T) {
	now, worked := time.Unix(0, 0), 0
	results := newResults(func() time.Time { return now }, 16<<10)
	ask := func(key string, size int) {
		if body, err := results.Get(t.Context(), key, func() ([]byte, time.Duration, error) { worked++; return make([]byte, size), time.Second, nil }); err != nil || len(body) != size {
			t.Errorf("%d bytes: %v", len(body), err)
		}
	}
	var watchers sync.WaitGroup
	for range 50 {
		watchers.Go(func() { ask("a", 10) })
	}
	if watchers.Wait(); worked != 1 {
		t.Fatalf("worked %d times", worked)
	}
	now = now.Add(time.Second)
	for _, key := range []string{"a", "b", "c", "d", "e", "e"} {
		ask(key, 10)
	}
	if ask("large", 5000); worked != 7 || results.bytes > 16<<10 {
		t.Errorf("worked %d times, and keeps %d bytes", worked, results.bytes)
	}
}

func TestAWatcherThatLeavesDoesNotWaitItsTurn(t *testing.T) {
	results := newResults(time.Now, 4096)
	gone, leave := context.WithCancel(t.Context())
	_, err := results.Get(t.Context(), "a", func() ([]byte, time.Duration, error) {
		leave()
		_, err := results.Get(gone, "b", nil)
		return nil, 0, err
	})
	if !errors.Is(err, context.Canceled) || len(results.kept) > 0 {
		t.Errorf("%v, and %d kept", err, len(results.kept))
	}
}

// stalled is a watcher that reads nothing until it is cut off.
type stalled struct {
	*httptest.ResponseRecorder
	writing, cut chan struct{}
}

func (s stalled) Write([]byte) (int, error) {
	s.writing <- struct{}{}
	<-s.cut
	return 0, os.ErrDeadlineExceeded
}

func (s stalled) SetWriteDeadline(time.Time) error {
	close(s.cut)
	return nil
}

func TestWatchersThatDoNotReadShareTheirBytesAndGiveWay(t *testing.T) {
	b := budget.New(budget.Least)
	now := time.Unix(0, 0)
	outbox, body := newOutbox(b, func() time.Time { return now }), make([]byte, b.ReplyBytes()*2/3)
	var watchers sync.WaitGroup
	for range 200 {
		w := stalled{httptest.NewRecorder(), make(chan struct{}), make(chan struct{})}
		watchers.Go(func() { outbox.Send(w, body) })
		<-w.writing
	}
	if outbox.bytes != len(body) {
		t.Errorf("200 watchers of one body hold %d bytes", outbox.bytes)
	}
	if outbox.Send(httptest.NewRecorder(), slices.Clone(body)); b.Refusals()["reply"] != 0 {
		t.Error("they were cut off before they had had time to read")
	}
	now = now.Add(patience)
	reader := httptest.NewRecorder()
	outbox.Send(reader, slices.Clone(body))
	if watchers.Wait(); reader.Body.Len() != len(body) || b.Refusals()["reply"] != 200 || outbox.bytes != 0 {
		t.Errorf("the next got %d bytes; %v; %d are held", reader.Body.Len(), b.Refusals(), outbox.bytes)
	}
}
