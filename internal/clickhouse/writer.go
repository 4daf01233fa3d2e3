package clickhouse

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/goccy/go-json"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const (
	batchLines   = 1000
	writeTimeout = 30 * time.Second
	dropPeriod   = time.Hour
	// The lines that wait may take this part of the memory budget. With more, a server that is away would cost the
	// proxy its history, and then its measuring.
	waitingShare = 10 // percent
)

// WriterOptions are a Writer's settings, and what it shares with the rest of the proxy.
type WriterOptions struct {
	Keep     time.Duration // 0 is for ever
	Interval time.Duration // between batches, and between attempts
	Budget   *budget.Budget
	Registry prometheus.Registerer
	Log      *zap.Logger
}

// line is one of any kind.
type line interface{ Bytes() int }

// Writer is the sink that stores each line that is final. It never makes a request wait: lines wait while the server is
// away, and those that there is no room for are dropped and counted.
type Writer struct {
	record.Discard
	WriterOptions
	inserter *inserter

	mu      sync.Mutex
	waiting []line // a batch stays here until it is stored
	bytes   int

	full      chan struct{} // a whole batch is waiting
	stop      context.CancelFunc
	done      chan struct{}
	failing   bool
	droppedAt time.Time // when the old days last were

	written, failures prometheus.Counter
	dropped           *prometheus.CounterVec
}

// NewWriter starts writing to db, which is closed by Close.
func NewWriter(db *DB, options WriterOptions) *Writer {
	ctx, stop := context.WithCancel(context.Background())
	w := &Writer{WriterOptions: options, inserter: newInserter(db), full: make(chan struct{}, 1), stop: stop, done: make(chan struct{})}
	metrics := promauto.With(options.Registry)
	w.written = metrics.NewCounter(prometheus.CounterOpts{Name: "ttftproxy_store_lines_written_total", Help: "Lines that the store has taken."})
	w.failures = metrics.NewCounter(prometheus.CounterOpts{Name: "ttftproxy_store_failures_total", Help: "Attempts to write to the store that failed."})
	w.dropped = metrics.NewCounterVec(prometheus.CounterOpts{Name: "ttftproxy_store_lines_dropped_total", Help: "Lines that did not reach the store."}, []string{"reason"})
	w.dropped.WithLabelValues("queue_full")
	w.dropped.WithLabelValues("invalid")
	metrics.NewGaugeFunc(prometheus.GaugeOpts{Name: "ttftproxy_store_lines_waiting", Help: "Lines that are waiting for the store."}, func() float64 { return float64(w.count()) })
	go w.run(ctx)
	return w
}

// Settled implements record.Sink.
func (w *Writer) Settled(r *record.Request) { w.add(r) }

// Engine implements record.Sink.
func (w *Writer) Engine(r *record.Engine) { w.add(r) }

// Ledger implements record.Sink.
func (w *Writer) Ledger(r *record.Ledger) { w.add(r) }

func (w *Writer) add(l line) {
	bytes := l.Bytes()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.bytes+bytes > w.Budget.Total()/100*waitingShare || !w.Budget.Take(bytes, budget.Queued) {
		w.dropped.WithLabelValues("queue_full").Inc()
		return
	}
	if w.waiting, w.bytes = append(w.waiting, l), w.bytes+bytes; len(w.waiting) == batchLines {
		select {
		case w.full <- struct{}{}:
		default:
		}
	}
}

func (w *Writer) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.waiting)
}

func (w *Writer) run(ctx context.Context) {
	defer close(w.done)
	for ctx.Err() == nil {
		w.flush(ctx)
		w.dropOldDays(ctx)
		// Proxies that started together must not keep writing together.
		pause := time.After(w.Interval - rand.N(w.Interval/5+1))
		select {
		case <-pause:
		case <-w.full:
		case <-ctx.Done():
		}
	}
}

// flush writes batches until one is not full, or fails.
func (w *Writer) flush(ctx context.Context) {
	lines, err := batchLines, error(nil)
	for lines == batchLines && err == nil {
		lines, err = w.writeBatch(ctx)
	}
	switch {
	case ctx.Err() != nil:
		return
	case err != nil && !w.failing:
		w.Log.Warn("cannot write to the store; lines wait for as long as there is room", zap.Error(err))
	case err == nil && w.failing:
		w.Log.Info("the store takes lines again")
	}
	if w.failing = err != nil; w.failing {
		w.failures.Inc()
	}
}

func (w *Writer) writeBatch(ctx context.Context) (lines int, _ error) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := w.inserter.prepare(ctx); err != nil { // before the work of encoding, which a server that is away would waste
		return 0, err
	}
	w.mu.Lock()
	batch := slices.Clone(w.waiting[:min(len(w.waiting), batchLines)])
	w.mu.Unlock()
	rows, bytes := make([]*row, 0, len(batch)), 0
	for _, l := range batch {
		budget.Pause()
		bytes += l.Bytes()
		if text, err := json.Marshal(l); err == nil {
			if r, err := newRow(l, text); err == nil {
				rows = append(rows, r)
			}
		}
	}
	if _, err := w.inserter.insert(ctx, rows); err != nil {
		return 0, err
	}
	w.written.Add(float64(len(rows)))
	w.dropped.WithLabelValues("invalid").Add(float64(len(batch) - len(rows)))
	w.Budget.Add(-bytes)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waiting, w.bytes = slices.Delete(w.waiting, 0, len(batch)), w.bytes-bytes
	return len(batch), nil
}

func (w *Writer) dropOldDays(ctx context.Context) {
	if w.Keep == 0 || w.failing || time.Since(w.droppedAt) < dropPeriod {
		return
	}
	w.droppedAt = time.Now()
	limited, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if err := w.inserter.db.dropOlder(limited, w.Keep); err != nil && ctx.Err() == nil {
		w.Log.Warn("cannot drop the store's old days; trying again in an hour", zap.Error(err))
	}
}

// Close makes one more attempt to write what is waiting, unless ctx ends first.
func (w *Writer) Close(ctx context.Context) {
	w.stop()
	closed := make(chan struct{})
	go func() { // the driver does not heed a context while it connects
		defer close(closed)
		<-w.done
		w.flush(ctx)
		w.inserter.db.Close()
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
	if lines := w.count(); lines > 0 {
		w.Log.Warn("the store lacks the last lines; ttftproxy load adds them from the record file", zap.Int("lines", lines))
	}
}
