package store

import (
	"bytes"
	"context"
	"io"
	"iter"
	"time"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

const (
	// restoreBuffer is also the longest line that is restored. Few are over 4 KB.
	restoreBuffer = 256 << 10
	// A file's lines are out of order by the seconds for which a record waits, and restoreSeen lines are far more than that.
	restoreSeen = 1 << 14
	// restoreBytes is what restoring holds beside the memory: its buffer and its Seen.
	restoreBytes = restoreBuffer + 3*20*restoreSeen
)

// Restored counts what Restore did.
type Restored struct{ Requests, Skipped int }

// Restore takes back the lines that a proxy wrote before some time, from its files, of which the newest is first. It reads
// backwards, so the latest come at once, and stops when even the totals have no room for older ones. It skips
// whatever is not such a line. The memory may be in use meanwhile. rest is called before each line.
func (m *Memory) Restore(ctx context.Context, files []*io.SectionReader, before time.Time, b *budget.Budget, rest func()) (done Restored, failure error) {
	b.Add(restoreBytes)
	defer b.Add(-restoreBytes)
	seen := NewSeen(restoreSeen)
	for _, file := range files {
		for text, err := range linesBackward(file) {
			if rest(); ctx.Err() != nil {
				return done, ctx.Err()
			} else if err != nil {
				failure = err
				break
			}
			line := restorable(text, before)
			if line == nil {
				done.Skipped++
				continue
			}
			if !m.hasRoomAt(identify(line).at) {
				return done, failure
			}
			if !seen.Doubts(line) && seen.Add(line) {
				m.Insert(line)
				if _, isRequest := line.(*record.Request); isRequest {
					done.Requests++
				}
			}
		}
	}
	return done, failure
}

// restorable decodes a line, or returns nil. A request must have an id that a proxy made, since the main listener
// gives a record to anyone who knows its id.
func restorable(text []byte, before time.Time) any {
	if !bytes.HasPrefix(text, recordStart) {
		return nil
	}
	line, err := decodeLine(text)
	if err != nil {
		return nil
	}
	if r, is := line.(*record.Request); is && (r.Outcome == "" || ParseID(r.ID).String() != r.ID) {
		return nil
	}
	if at := identify(line).at; at <= 0 || at > Millis(before) {
		return nil
	}
	return line
}

// hasRoomAt reports whether anything is still kept of a time, or of the hour after it in which lines may be out of order.
func (m *Memory) hasRoomAt(at float64) bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	longest := m.totals.tiers[len(m.totals.tiers)-1]
	return slotOf(at+3600e3, longest.length) >= longest.floor
}

// linesBackward yields a file's lines that are not empty, the last first. Each lasts until the next. Of one that is
// longer than the buffer it yields only pieces.
func linesBackward(file *io.SectionReader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		buffer := make([]byte, restoreBuffer)
		for end := file.Size(); end > 0; {
			start := max(0, end-restoreBuffer)
			text := buffer[:end-start]
			if n, err := file.ReadAt(text, start); n < len(text) {
				yield(nil, err)
				return
			}
			if cut := bytes.IndexByte(text, '\n'); start > 0 && cut > 0 {
				start, text = start+int64(cut), text[cut:] // what is before it is read again, with its beginning
			}
			for len(text) > 0 {
				cut := bytes.LastIndexByte(text, '\n')
				if line := text[cut+1:]; len(line) > 0 && !yield(line, nil) {
					return
				}
				text = text[:max(0, cut)]
			}
			end = start
		}
	}
}
