package proxy

import (
	"bytes"
	"errors"
	"strconv"
)

const (
	maxChunkLine = 4 << 10
	maxTrailer   = 16 << 10
)

var errChunking = errors.New("broken chunked encoding")

type chunkState uint8

const (
	inSize chunkState = iota
	afterSize
	inExtension
	atSizeLF
	inChunk
	atChunkCR
	atChunkLF
	inTrailer
	finished
)

// dechunker decodes the chunked coding (RFC 9112, section 7.1) from pieces that may be cut anywhere.
// It gives out data as soon as it has it, without waiting for the chunk's end. Line ends must be
// CRLF: parsers that disagree on that are how requests get smuggled.
type dechunker struct {
	state   chunkState
	left    int64
	line    int    // bytes in the size line so far, or where the trailer's last line starts
	trailer []byte // whole field lines, once finished
}

// next consumes p up to the end of the first data in it. After the end of the body, rest is what follows.
func (d *dechunker) next(p []byte) (data, rest []byte, err error) {
	for len(p) > 0 && d.state != finished {
		if d.state == inChunk {
			n := min(int64(len(p)), d.left)
			if d.left -= n; d.left == 0 {
				d.state = atChunkCR
			}
			return p[:n], p[n:], nil
		}
		if !d.step(p[0]) {
			return nil, nil, errChunking
		}
		p = p[1:]
	}
	return nil, p, nil
}

func (d *dechunker) step(c byte) bool {
	switch d.state {
	case atChunkCR:
		d.state = atChunkLF
		return c == '\r'
	case atChunkLF:
		d.state = inSize
		return c == '\n'
	case atSizeLF:
		if d.state, d.line = inChunk, 0; d.left == 0 {
			d.state = inTrailer
		}
		return c == '\n'
	case inTrailer:
		return d.trailerByte(c)
	default:
		d.line++
		return d.line <= maxChunkLine && d.sizeByte(c)
	}
}

func (d *dechunker) sizeByte(c byte) bool {
	if digit, ok := hexDigit(c); ok && d.state == inSize {
		d.left = d.left<<4 | digit
		return d.left < 1<<56
	}
	switch {
	case d.line == 1:
		return false
	case c == '\r':
		d.state = atSizeLF
	case d.state == inExtension:
		return c >= ' ' || c == '\t'
	case c == ';':
		d.state = inExtension
	case c == ' ' || c == '\t':
		d.state = afterSize
	default:
		return false
	}
	return true
}

func hexDigit(c byte) (int64, bool) {
	if c >= '0' && c <= '9' {
		return int64(c - '0'), true
	}
	c |= 0x20
	return int64(c-'a') + 10, c >= 'a' && c <= 'f'
}

func (d *dechunker) trailerByte(c byte) bool {
	if d.trailer = append(d.trailer, c); c != '\n' {
		return len(d.trailer) <= maxTrailer
	}
	line, ok := bytes.CutSuffix(d.trailer[d.line:], []byte(crlf))
	f := splitField(line)
	switch {
	case ok && len(line) == 0:
		d.state, d.trailer = finished, d.trailer[:d.line]
	case !ok || !f.valid():
		return false
	case f.is("content-length") || f.is("transfer-encoding") || f.is("host"):
		d.trailer = d.trailer[:d.line]
	default:
		d.line = len(d.trailer)
	}
	return true
}

func appendChunk(dst, data []byte) []byte {
	dst = append(strconv.AppendInt(dst, int64(len(data)), 16), crlf...)
	return append(append(dst, data...), crlf...)
}

func appendLastChunk(dst, trailer []byte) []byte {
	return append(append(append(dst, "0\r\n"...), trailer...), crlf...)
}
