package proxy

// Lengths of a body that are not a number of bytes.
const (
	chunked    = -1
	untilClose = -2
)

// body takes a message's body out of the bytes of its connection.
type body struct {
	length int64 // bytes left, chunked or untilClose
	chunks dechunker
}

func (b *body) done() bool { return b.length == 0 || b.chunks.state == finished }

// relay consumes the body's part of p. It appends that to buf.out, in chunks if asked, and notes
// the data in buf.payloads. What came before a fault is kept.
func (b *body) relay(buf *buffer, p []byte, inChunks bool) (rest []byte, err error) {
	for len(p) > 0 && !b.done() {
		var data []byte
		switch b.length {
		case chunked:
			if data, p, err = b.chunks.next(p); len(data) == 0 {
				return p, err
			}
		case untilClose:
			data, p = p, nil
		default:
			n := min(int64(len(p)), b.length)
			data, p, b.length = p[:n], p[n:], b.length-n
		}
		if buf.payloads = append(buf.payloads, data); inChunks {
			buf.out = appendChunk(buf.out, data)
		} else {
			buf.out = append(buf.out, data...)
		}
	}
	return p, nil
}

func (b *buffer) clear() {
	clear(b.payloads)
	b.out, b.payloads = b.out[:0], b.payloads[:0]
}
