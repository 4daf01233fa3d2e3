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
	"ttftproxy/internal/record"
)

const (
	fileQueue  = 16 << 10 // records; more than a batch of spans releases at once
	batchBytes = 64 << 10
	// gathering is how long a line waits for others. A write for each would cost a quarter as much as its request.
	gathering = 50 * time.Millisecond
)

// line is one of any kind.
type line interface{ Bytes() int }

// File is the sink that writes each line that is final, as JSON Lines. It never makes a request wait: what the disk cannot take in
// time is dropped and counted.
type File struct {
	record.Discard
	out    io.WriteCloser
	log    *zap.Logger
	queue  chan line
	stop   chan struct{}
	done   chan error
	reopen chan struct{}
	budget *budget.Budget

	written, overflowed, failed atomic.Int64
}

// NewFile starts writing to out, which gets whole lines in each write and is closed by Close.
func NewFile(out io.WriteCloser, b *budget.Budget, log *zap.Logger) *File {
	f := &File{out: out, budget: b, log: log, queue: make(chan line, fileQueue), stop: make(chan struct{}), done: make(chan error, 1), reopen: make(chan struct{}, 1)}
	go f.run()
	return f
}

// Settled implements record.Sink.
func (f *File) Settled(r *record.Request) { f.write(r) }

// Engine implements record.Sink.
func (f *File) Engine(r *record.Engine) { f.write(r) }

// Ledger implements record.Sink.
func (f *File) Ledger(r *record.Ledger) { f.write(r) }

// Counts returns how many lines have been written, and how many dropped for each reason.
func (f *File) Counts() (written int, dropped map[string]int) {
	return int(f.written.Load()), map[string]int{"queue_full": int(f.overflowed.Load()), "write_error": int(f.failed.Load())}
}

func (f *File) write(l line) {
	// A disk that keeps up has few lines waiting, and those are never dropped for want of memory.
	const few = 256
	if len(f.queue) < few {
		f.budget.Add(l.Bytes())
	} else if !f.budget.Take(l.Bytes(), budget.Queued) {
		f.overflowed.Add(1)
		return
	}
	select {
	case f.queue <- l:
	default:
		f.budget.Add(-l.Bytes())
		f.overflowed.Add(1)
	}
}

// Reopen has the file opened again by its name, if it is a RotatingFile.
func (f *File) Reopen() {
	select {
	case f.reopen <- struct{}{}:
	default:
	}
}

func (f *File) run() {
	var batch bytes.Buffer
	failing, idle := false, true
	for {
		var first line
		select {
		case first = <-f.queue:
		case <-f.reopen:
			if file, ok := f.out.(*RotatingFile); ok {
				if err := file.follow(); err != nil {
					f.log.Error("cannot reopen the record file; trying again at each record", zap.Error(err))
				}
			}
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
func (f *File) fill(batch *bytes.Buffer, l line) (lines int64) {
	batch.Reset()
	for encoder := json.NewEncoder(batch); ; l = <-f.queue {
		budget.Pause()
		f.budget.Add(-l.Bytes())
		_ = encoder.Encode(l) // a record that cannot be encoded is counted as not written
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
