package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
	"ttftproxy/internal/secret"
)

func request(number int, at time.Time) *record.Request {
	return &record.Request{
		V: record.Version, Kind: record.RequestKind, ID: fmt.Sprintf("%032x", number), Time: at, Instance: "a", Endpoint: "chat", Model: "m",
		Stream: true, Outcome: record.OK, TTFT: new(float64(20 + number%90)), Duration: new(500.0),
	}
}

const password = "correct-horse"

// fakeServer has empty tables, and notes the size of each batch of lines. While it is away it quotes the password.
type fakeServer struct {
	mu            sync.Mutex
	away, hanging bool
	batches       []int
}

func (f *fakeServer) set(away, hanging bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.away, f.hanging = away, hanging
}

func (f *fakeServer) String() string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return fmt.Sprint(f.batches)
}

func (f *fakeServer) exec(ctx context.Context, _ string) error {
	f.mu.Lock()
	away, hanging := f.away, f.hanging
	f.mu.Unlock()
	if hanging {
		<-ctx.Done()
	} else if away {
		return errors.New("no such password as " + password)
	}
	return ctx.Err()
}

func (f *fakeServer) query(ctx context.Context, sql string, _ func() error, _ ...any) error {
	return f.exec(ctx, sql)
}

func (f *fakeServer) insert(_ context.Context, table string, _ columns, rows iter.Seq[[]any]) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if strings.Contains(table, "lines") {
		f.batches = append(f.batches, 0)
		for range rows {
			f.batches[len(f.batches)-1]++
		}
	}
	return nil
}

func (*fakeServer) close() {}

func startWriter(server *fakeServer) (*Writer, *observer.ObservedLogs) {
	core, logs := observer.New(zap.InfoLevel)
	w := NewWriter(&DB{server: server, secrets: secret.Of(password)}, WriterOptions{
		Interval: 5 * time.Second, Budget: budget.New(budget.Least), Registry: prometheus.NewRegistry(), Log: zap.New(core),
	})
	synctest.Wait()
	return w, logs
}

func settle(w *Writer, from, to int) {
	for i := from; i < to; i++ {
		w.Settled(request(i, time.Now()))
	}
}

func TestLinesOfEveryKindWaitForTheIntervalOrAFullBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(fakeServer)
		w, _ := startWriter(server)
		settle(w, 0, 1)
		w.Engine(&record.Engine{Time: time.Now()})
		w.Ledger(&record.Ledger{Time: time.Now()})
		w.Ledger(&record.Ledger{}) // of the year 1
		if time.Sleep(3 * time.Second); server.String() != "[]" {
			t.Errorf("after 3 s the batches are %s", server)
		}
		if time.Sleep(2 * time.Second); server.String() != "[3]" {
			t.Errorf("after 5 s the batches are %s", server)
		}
		if settle(w, 1, 1+batchLines); server.String() != "[3 1000]" {
			t.Errorf("once one is full the batches are %s", server)
		}
		settle(w, 2000, 2002)
		w.Close(t.Context())
		if invalid := testutil.ToFloat64(w.dropped.WithLabelValues("invalid")); server.String() != "[3 1000 2]" || invalid != 1 || w.Budget.Used() != 0 {
			t.Errorf("at the end the batches are %s, %v lines were invalid, and %d bytes are held", server, invalid, w.Budget.Used())
		}
	})
}

func TestWhileTheServerIsAwayLinesWaitAndThenAreDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const lines = 10_000
		server := &fakeServer{away: true}
		w, logs := startWriter(server)
		defer w.Close(t.Context())
		settle(w, 0, lines)
		time.Sleep(time.Minute)
		waiting, dropped, failures := w.count(), int(testutil.ToFloat64(w.dropped.WithLabelValues("queue_full"))), testutil.ToFloat64(w.failures)
		if waiting < 1000 || waiting+dropped != lines || w.Budget.Used() > budget.Least/10 || failures < 12 || failures > 17 {
			t.Errorf("%d wait in %d bytes and %d are dropped, after %v attempts", waiting, w.Budget.Used(), dropped, failures)
		}
		server.set(false, false)
		time.Sleep(6 * time.Second)
		synctest.Wait()
		if written := int(testutil.ToFloat64(w.written)); written != waiting || w.count() != 0 || w.Budget.Used() != 0 {
			t.Errorf("%d of %d are written, and %d bytes held", written, waiting, w.Budget.Used())
		}
		if said := fmt.Sprint(logs.All()[0].ContextMap()); logs.Len() != 2 || strings.Contains(said, password) || !strings.Contains(said, "no such password") {
			t.Errorf("the log has %d lines, the first with %s", logs.Len(), said)
		}
	})
}

func TestAServerThatHangsHoldsUpNeitherARequestNorTheExit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, logs := startWriter(&fakeServer{hanging: true})
		began := time.Now()
		settle(w, 0, 7)
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		w.Close(ctx)
		if took := time.Since(began); took != 3*time.Second || logs.FilterField(zap.Int("lines", 7)).Len() != 1 {
			t.Errorf("it took %v, and logged %v", took, logs.All())
		}
	})
}
