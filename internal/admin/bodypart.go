package admin

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"sync"

	"github.com/klauspost/compress/flate"

	"ttftproxy/internal/budget"
)

// bodyPart writes one of the two parts of a reply to memory, which never fails. Zipped, the two make one member of
// gzip (RFC 1952), since curl reads no second one.
type bodyPart struct {
	*bufio.Writer
	plain plainText
}

// checksum is that of the plain text so far, as gzip's trailer has it.
type checksum struct{ crc, size uint32 }

const gzipHeader, checksumBytes = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff", 8

var zippers = sync.Pool{New: func() any {
	zipper, _ := flate.NewWriter(nil, flate.BestSpeed) // fails only for a bad level
	return zipper
}}

func newBodyPart(zipped bool, sofar checksum) *bodyPart {
	b := &bodyPart{plain: plainText{checksum: sofar}}
	if zipped {
		b.plain.zipper = zippers.Get().(*flate.Writer)
		b.plain.zipper.Reset(&b.plain.out)
	}
	b.Writer = bufio.NewWriterSize(budget.PacedWriter{Writer: &b.plain}, 8<<10)
	return b
}

// endFirst returns the part with a checksum after it, for cutChecksum, and the size of its plain text.
func (b *bodyPart) endFirst() (body []byte, size int) {
	_ = b.Flush()
	t, header := &b.plain, ""
	if t.zipper != nil {
		_, header = t.zipper.Flush(), gzipHeader
		t.releaseZipper()
	}
	return t.appendTo(t.out.joined(header)), int(t.size)
}

func cutChecksum(first []byte) ([]byte, checksum) {
	end := len(first) - checksumBytes
	return first[:end], checksum{binary.LittleEndian.Uint32(first[end:]), binary.LittleEndian.Uint32(first[end+4:])}
}

func (b *bodyPart) endLast() []byte {
	_ = b.Flush()
	t := &b.plain
	if t.zipper == nil {
		return t.out.joined("")
	}
	_ = t.zipper.Close()
	t.releaseZipper()
	return t.appendTo(t.out.joined(""))
}

func (c checksum) appendTo(body []byte) []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(body, c.crc), c.size)
}

// plainText sums what passes, and lets its encoder rest.
type plainText struct {
	checksum
	zipper *flate.Writer // nil if it is not zipped
	out    pieces
}

func (t *plainText) Write(p []byte) (int, error) {
	budget.Rest()
	if t.size += uint32(len(p)); t.zipper == nil {
		return t.out.Write(p)
	}
	t.crc = crc32.Update(t.crc, crc32.IEEETable, p)
	return t.zipper.Write(p)
}

func (t *plainText) releaseZipper() {
	t.zipper.Reset(nil) // or it would keep the pieces
	zippers.Put(t.zipper)
}

// pieces collects a body without copying all of it at once, as a growing slice would.
type pieces struct {
	all   [][]byte
	bytes int
}

func (p *pieces) Write(piece []byte) (int, error) {
	p.all, p.bytes = append(p.all, bytes.Clone(piece)), p.bytes+len(piece)
	return len(piece), nil
}

// joined leaves room for a checksum.
func (p *pieces) joined(start string) []byte {
	body := append(make([]byte, 0, len(start)+p.bytes+checksumBytes), start...)
	for _, piece := range p.all {
		budget.Pause()
		body = append(body, piece...)
	}
	return body
}
