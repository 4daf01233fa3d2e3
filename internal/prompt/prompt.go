// Package prompt turns a request's body into keyed hashes as it passes, and finds what it repeats of earlier ones.
//
// A Reader cuts the prompt into pieces, in the order in which a chat template renders them. A Memory holds the pieces of
// earlier prompts. A Counter estimates the tokens in any of them. No text is kept.
package prompt

import (
	"fmt"
	"slices"

	"ttftproxy/internal/budget"
	"ttftproxy/internal/record"
)

// Prompt is what is kept of a request's body.
type Prompt struct {
	// Pieces is empty if the body does not show one whole prompt: it is a batch, or goes on from a stored response.
	Pieces []Piece
	Size   Size
	Asked  record.Asked

	scope  uint64 // of its model and its salt. Prompts share nothing across scopes
	key    uint32 // the id of that which hashed it
	claim  budget.Claim
	budget *budget.Budget
}

// Release gives up the pieces, and their memory. The prompt may be nil.
func (p *Prompt) Release() {
	if p != nil {
		p.Pieces = nil
		p.claim.Set(p.budget, 0)
	}
}

// Piece is a few hundred bytes of text, a message's role, or one image or sound.
type Piece struct {
	hash    uint64
	bytes   [byteClasses]uint16
	message int32 // its place in a list of messages, or -1
	section uint8 // its place in sections
	role    uint8 // its message's, as a place in roles
	kind    kind
}

const pieceBytes = 32

// kind is what a piece holds.
type kind uint8

const (
	text kind = iota
	reasoning
	opening // of a message
	media
	tokenIDs
)

// roles are those that a record may name. Any other is a user's text, and is stored as the first.
var roles = [...]string{"", "assistant", "tool", "user", "system", "developer"}

const assistantRole, toolRole, userRole = 1, 2, 3

// reasoningBit is set in the hash of a piece of reasoning, and in no other.
const reasoningBit = 1 << 63

// mediaLength stands for the length of an image or a sound, as about that of a text with as many tokens.
const mediaLength = 2000

// Length is a piece's in bytes.
func (p *Piece) Length() int {
	if p.kind == media {
		return mediaLength
	}
	b := &p.bytes
	return int(b[0] + b[1] + b[2] + b[3] + b[4] + b[5] + b[6] + b[7])
}

// Length adds up that of some pieces.
func Length(pieces []Piece) (n int) {
	for i := range pieces {
		n += pieces[i].Length()
	}
	return n
}

func (p *Piece) samePart(o *Piece) bool { return p.section == o.section && p.message == o.message }

// Place is where in a request a piece begins.
type Place struct {
	Part string // such as tools or messages[0]
	Role string // of that message, or ""
	Byte int    // in the part's text
}

func (p *Prompt) placeOf(i int) Place {
	piece := &p.Pieces[i]
	place := Place{Part: sections[piece.section].key, Role: roles[piece.role]}
	if piece.message >= 0 {
		place.Part += fmt.Sprintf("[%d]", piece.message)
	}
	for i--; i >= 0 && p.Pieces[i].samePart(piece); i-- {
		if before := &p.Pieces[i]; before.kind != opening && before.kind != media {
			place.Byte += before.Length()
		}
	}
	return place
}

// replyAt returns how many pieces, from one on, are an assistant's messages.
func (p *Prompt) replyAt(first int) (count int) {
	for first+count < len(p.Pieces) && p.Pieces[first+count].role == assistantRole {
		count++
	}
	return count
}

// HasReplyAfter reports whether an assistant's message follows the first pieces.
func (p *Prompt) HasReplyAfter(pieces int) bool {
	return slices.ContainsFunc(p.Pieces[pieces:], func(piece Piece) bool { return piece.role == assistantRole })
}
