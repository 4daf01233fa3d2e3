package export

import (
	"bytes"
	"context"
	"errors"
	"io"
	"sync/atomic"
	"time"

	"github.com/goccy/go-json"
	"go.uber.org/zap"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/polite"
	"ttftproxy/internal/store"
	"ttftproxy/timing"
)

const (
	fileQueue  = 16 << 10 // records; more than a batch of spans releases at once
	batchBytes = 64 << 10
	// gathering is how long a line waits for others. A write for each would cost a quarter as much as its request.
	gathering = 50 * time.Millisecond
)

// File writes records as JSON Lines. It never makes a request wait: what the disk cannot take in
// time is dropped and counted.
type File struct {
	out    io.WriteCloser
	log    *zap.Logger
	queue  chan any
	stop   chan struct{}
	done   chan error
	reopen chan struct{}
	budget *budget.Budget

	written, overflowed, failed atomic.Int64
}

// NewFile starts writing to out, which gets whole lines in each write and is closed by Close.
func NewFile(out io.WriteCloser, log *zap.Logger) *File {
	f := &File{out: out, log: log, queue: make(chan any, fileQueue), stop: make(chan struct{}), done: make(chan error, 1), reopen: make(chan struct{}, 1)}
	go f.run()
	return f
}

// fileSink writes each line that is final.
type fileSink struct {
	timing.Discard
	file *File
}

func (s fileSink) Settled(r *timing.Record)      { s.file.write(r) }
func (s fileSink) Engine(r *timing.EngineRecord) { s.file.write(r) }
func (s fileSink) Ledger(r *timing.LedgerRecord) { s.file.write(r) }

func bytesOf(record any) int {
	switch r := record.(type) {
	case *timing.Record:
		return store.RequestBytes(r)
	case *timing.EngineRecord:
		return store.EngineBytes(r)
	default:
		return store.LedgerBytes(r.(*timing.LedgerRecord))
	}
}

func (f *File) write(record any) {
	// A disk that keeps up has few lines waiting, and those are never dropped for want of memory.
	const few = 256
	if len(f.queue) < few {
		f.budget.Add(bytesOf(record))
	} else if !f.budget.Take(bytesOf(record), budget.Queued) {
		f.overflowed.Add(1)
		return
	}
	select {
	case f.queue <- record:
	default:
		f.budget.Add(-bytesOf(record))
		f.overflowed.Add(1)
	}
}

// Reopen has the file opened again by its name, if its writer has a method Reopen() error.
func (f *File) Reopen() {
	select {
	case f.reopen <- struct{}{}:
	default:
	}
}

func (f *File) openAgain() {
	if out, ok := f.out.(interface{ Reopen() error }); ok {
		if err := out.Reopen(); err != nil {
			f.log.Error("cannot reopen the record file; trying again at each record", zap.Error(err))
		}
	}
}

func (f *File) run() {
	var batch bytes.Buffer
	failing, idle := false, true
	for {
		var first any
		select {
		case first = <-f.queue:
		case <-f.reopen:
			f.openAgain()
			continue
		case <-f.stop:
			if len(f.queue) == 0 {
				f.done <- f.out.Close()
				return
			}
			continue
		}
		if idle {
			select {
			case <-time.After(gathering):
			case <-f.stop:
			}
		}
		lines := f.fill(&batch, first)
		idle = len(f.queue) == 0
		n, err := f.out.Write(batch.Bytes())
		whole := int64(bytes.Count(batch.Bytes()[:n], []byte("\n")))
		f.written.Add(whole)
		f.failed.Add(lines - whole)
		if err != nil && !failing {
			f.log.Error("cannot write records; dropping them until that works again", zap.Error(err))
		}
		failing = err != nil
	}
}

// fill encodes a record and those that are waiting behind it, and returns their number.
func (f *File) fill(batch *bytes.Buffer, record any) (lines int64) {
	batch.Reset()
	for encoder := json.NewEncoder(batch); ; record = <-f.queue {
		polite.Pause()
		f.budget.Add(-bytesOf(record))
		_ = encoder.Encode(record) // a record that cannot be encoded is counted as not written
		if lines++; len(f.queue) == 0 || batch.Len() >= batchBytes {
			return lines
		}
	}
}

// Close writes what is waiting, unless ctx ends first.
func (f *File) Close(ctx context.Context) error {
	close(f.stop)
	select {
	case err := <-f.done:
		return err
	case <-ctx.Done():
		return errors.New("the record file is not taking writes; its last records are lost")
	}
}
