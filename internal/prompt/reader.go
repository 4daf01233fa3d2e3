package prompt

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"

	"ttftproxy/internal/budget"
)

// mostPieces bounds a prompt, at about 32 MB of text. Media count for next to nothing.
const mostPieces = 1 << 17

// readerBytes is the memory of a Reader without its pieces.
const readerBytes = 24 << 10

// Why a body cannot be read, beside not being JSON.
var (
	ErrTooLarge = fmt.Errorf("the prompt has over %d pieces, which is about 32 MB of text", mostPieces)
	ErrNoMemory = errors.New("there is no memory to read the prompt")
)

// Reader reads one request's body as it passes. It holds a few kilobytes of it at a time.
type Reader struct {
	lexer
	cutter
	prompt *Prompt

	frames  []frame  // the open objects and lists, below one that stands for the whole
	members []member // of the open objects
	word    []byte   // the start of the key or the role being read
	begun   bool     // some of the current key or value has been told
	prompts int      // the most that one section lists
	unshown bool
}

// frame is an open object or list.
type frame struct {
	own, value field // how it is treated, and the value that is being read in it
	list       bool
	values     int // that have begun
	rank       int // of the key that is being read
	from       int // the first piece of that value
	members    int // where its own begin
}

// member is the pieces of one of an object's fields.
type member struct{ rank, from, to int }

var readers = sync.Pool{New: func() any { return new(Reader) }}

// NewReader returns one whose memory, and its prompt's, is from a budget. It must be ended with End.
func NewReader(key *Key, b *budget.Budget) *Reader {
	r := readers.Get().(*Reader)
	*r = Reader{
		lexer:  lexer{to: r, closers: r.closers[:0], decoded: r.decoded[:0]},
		cutter: cutter{secret: key, uncut: r.uncut[:0]},
		prompt: &Prompt{budget: b, key: key.id}, frames: append(r.frames[:0], frame{value: field{treatment: asBody}}), word: r.word[:0],
	}
	return r
}

// Write implements io.Writer. After an error it does no more work.
func (r *Reader) Write(data []byte) (int, error) {
	const atATime = 16 << 10 // after which the memory is counted
	for part := range slices.Chunk(data, atATime) {
		if r.lexer.write(part); r.err != nil {
			return 0, r.err
		}
		if len(r.pieces) > mostPieces {
			r.err = ErrTooLarge
		} else if bytes := readerBytes + pieceBytes*(cap(r.pieces)+cap(r.members)); !r.prompt.claim.Resize(r.prompt.budget, bytes, budget.Prompts) {
			r.err = ErrNoMemory
		}
		if r.err != nil {
			r.pieces, r.members = nil, nil
			r.prompt.Release()
		}
	}
	return len(data), r.err
}

// End returns the prompt, which must be released, or why there is none. The Reader cannot be used again.
func (r *Reader) End() (*Prompt, error) {
	defer r.recycle()
	p, pieces := r.prompt, r.pieces
	if err := r.lexer.end(); err != nil {
		p.Release()
		return nil, err
	}
	p.claim.Set(p.budget, pieceBytes*cap(pieces))
	for ; len(pieces) > 0 && pieces[0].section < toolsSection; pieces = pieces[1:] {
		p.scope = p.scope*31 + pieces[0].hash + uint64(pieces[0].section)
	}
	p.Pieces, p.Size = pieces, SizeOf(pieces)
	if r.unshown {
		p.Size[perUnshown] = 1
	}
	if p.Size[perPrompt] = float32(max(1, r.prompts)); r.prompts > 1 || r.unshown {
		p.Release()
	}
	return p, nil
}

// recycle wipes the last of the text.
func (r *Reader) recycle() {
	for _, text := range [][]byte{r.decoded, r.uncut, r.word} {
		clear(text[:cap(text)])
	}
	r.prompt, r.pieces, r.members = nil, nil, nil
	readers.Put(r)
}

func (r *Reader) top() *frame { return &r.frames[len(r.frames)-1] }

// inSectionList reports whether the values being read are the elements of a section, such as its messages.
func (r *Reader) inSectionList() bool {
	const wholeBodyAndSection = 3
	return len(r.frames) == wholeBodyAndSection && r.top().list && r.next.section >= messagesSection && r.top().own.treatment != asOption
}

// begin is called as each value begins. It returns how that is treated.
func (r *Reader) begin() treatment {
	f := r.top()
	if f.values++; f.list && f.values > 1 && f.own.treatment == asJSON {
		r.uncut = append(r.uncut, ',')
	}
	return f.value.treatment
}

// beginPart is begin for a value that comes in parts. It reports whether this is the first.
func (r *Reader) beginPart(last bool) (first bool) {
	if first, r.begun = !r.begun, !last; first {
		r.begin()
	}
	return first
}

// endValue ends the text, unless the value is within JSON that goes on.
func (r *Reader) endValue() {
	if r.top().own.treatment != asJSON {
		r.cutter.end()
	}
}

func (r *Reader) open(bracket byte) {
	outer, list := r.top(), bracket == '['
	switch how := r.begin(); {
	case how == asJSON:
		r.cutter.write([]byte{bracket})
	case how == asUnshown:
		r.unshown = true
	case how == asOption:
		r.noteOption(outer, string(bracket))
	case r.inSectionList() && list:
		r.prompts = max(r.prompts, outer.values)
	case r.inSectionList():
		r.next.message, r.next.role, outer.from = int32(outer.values-1), 0, len(r.pieces)
	}
	r.frames = append(r.frames, frame{own: outer.value, value: outer.value, list: list, from: len(r.pieces), members: len(r.members)})
}

func (r *Reader) close(bracket byte) {
	f := r.top()
	if f.own.treatment == asJSON {
		r.cutter.write([]byte{bracket})
	} else if r.cutter.end(); !f.list {
		r.endMember(f)
		r.putInOrder(r.members[f.members:])
		r.members = r.members[:f.members]
	}
	r.frames = r.frames[:len(r.frames)-1]
	r.endValue()
	if r.inSectionList() && bracket == '}' { // a message may name its role last
		for i := r.top().from; i < len(r.pieces); i++ {
			r.pieces[i].role = r.next.role
		}
	}
}

func (r *Reader) endMember(f *frame) {
	if len(r.pieces) > f.from {
		r.members = append(r.members, member{f.rank, f.from, len(r.pieces)})
	}
	f.from = len(r.pieces)
}

// putInOrder gives the last pieces, which are those of an object's members, the order of a template.
func (r *Reader) putInOrder(members []member) {
	byRank := func(a, b member) int { return a.rank - b.rank }
	if slices.IsSortedFunc(members, byRank) {
		return
	}
	start := members[0].from
	asRead := slices.Clone(r.pieces[start:])
	slices.SortStableFunc(members, byRank)
	r.pieces = r.pieces[:start]
	for _, m := range members {
		r.pieces = append(r.pieces, asRead[m.from-start:m.to-start]...)
	}
}

func (r *Reader) key(part []byte, last bool) {
	f, first := r.top(), !r.begun
	r.begun = !last
	if f.own.treatment == asJSON {
		if first && f.values > 0 {
			r.uncut = append(r.uncut, ',')
		}
		if r.quote(part, first, last); last {
			r.uncut = append(r.uncut, ':')
		}
	} else if r.collect(part, first); last {
		r.enter(f)
	}
}

func (r *Reader) quote(part []byte, first, last bool) {
	if first {
		r.uncut = append(r.uncut, '"')
	}
	if r.cutter.write(part); last {
		r.uncut = append(r.uncut, '"')
	}
}

// collect keeps as much of a word as it takes to tell the known ones apart.
func (r *Reader) collect(part []byte, first bool) {
	const longest = 32
	if first {
		r.word = r.word[:0]
	}
	r.word = append(r.word, part[:min(len(part), longest-len(r.word))]...)
}

// enter looks up the key that has been read, to know what to do with its value.
func (r *Reader) enter(f *frame) {
	r.endMember(f)
	table := tables[f.own.treatment]
	f.value, f.rank = field{}, slices.IndexFunc(table, func(known field) bool { return known.key == string(r.word) })
	if f.rank >= 0 {
		f.value = table[f.rank]
		f.value.kind, r.next.role = cmp.Or(f.value.kind, f.own.kind), cmp.Or(r.next.role, f.value.role)
	}
	if f.own.treatment == asBody {
		r.next = Piece{section: uint8(max(0, f.rank)), message: -1}
	} else if r.next.section == toolsSection && f.own.treatment == asContent {
		// A template writes the keys of a tool too.
		r.next.bytes[consonant] = min(r.next.bytes[consonant]+uint16(len(r.word)+len(`"":"",`)), longestPiece)
	}
	r.next.kind = f.value.kind
}

func (r *Reader) string(part []byte, last bool) {
	first, f := r.beginPart(last), r.top()
	switch f.value.treatment {
	case asJSON:
		r.quote(part, first, last)
	case asRole:
		r.collect(part, first)
		r.next.role = uint8(max(0, slices.Index(roles[:], string(r.word))))
		r.cutter.write(part)
	case asContent, asMedia:
		if r.inSectionList() {
			r.prompts = max(r.prompts, f.values)
		}
		if first && f.value.treatment == asMedia {
			r.noteMedia(part)
		}
		r.cutter.write(part)
	case asOption:
		if r.collect(part, first); last {
			r.noteOption(f, string(r.word))
		}
	case asUnshown:
		r.unshown = r.unshown || len(part) > 0
	}
	if last {
		r.endValue()
	}
}

func (r *Reader) scalar(part []byte, last bool) {
	first := r.beginPart(last)
	switch f := r.top(); {
	case f.value.treatment == asUnshown:
		r.unshown = r.unshown || (first && len(part) > 0 && part[0] != 'n')
	case f.value.treatment == asOption:
		if r.collect(part, first); last {
			r.noteOption(f, string(r.word))
		}
	case f.own.treatment == asJSON:
		r.cutter.write(part)
	case f.list && f.own.treatment == asContent:
		r.next.kind = tokenIDs
		if r.cutter.write(part); last {
			r.uncut = append(r.uncut, ',')
		}
	}
}
