package foreign

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// document walks JSON values of any size, holding one small part at a time.
type document struct{ *json.Decoder }

func newDocument(text io.Reader) *document {
	return &document{json.NewDecoder(&pythonNumbers{Reader: text})}
}

// members calls a function with each key of an object, to read its value. It takes null for an object without any.
func (d *document) members(read func(key string) error) error {
	return d.within('{', func() error {
		token, err := d.Token()
		if key, _ := token.(string); err == nil {
			if err = read(key); errors.Is(err, errUnlike) {
				err = fmt.Errorf("%.40q does not hold what that tool writes there", key)
			}
		}
		return err
	})
}

// elements is the same for an array.
func (d *document) elements(read func() error) error { return d.within('[', read) }

var errUnlike = errors.New("a value is not of the type that the tool writes")

func (d *document) within(opening json.Delim, read func() error) error {
	switch token, err := d.Token(); {
	case err != nil || token == nil:
		return plain(err)
	case token != opening:
		return errUnlike
	}
	for d.More() {
		if err := read(); err != nil {
			return plain(err)
		}
	}
	_, err := d.Token()
	return plain(err)
}

// value reads the next one whole.
func (d *document) value(into any) error { return plain(d.Decode(into)) }

// plain keeps the file's own text, which may be a prompt's, out of an error.
func plain(err error) error {
	if _, bad := errors.AsType[*json.SyntaxError](err); bad {
		return errors.New("it is not JSON")
	}
	if _, bad := errors.AsType[*json.UnmarshalTypeError](err); bad {
		return errUnlike
	}
	return err
}

// skip passes over the next value, an element or a member at a time.
func (d *document) skip() error {
	token, err := d.Token()
	if opening, nested := token.(json.Delim); err != nil || !nested || (opening != '[' && opening != '{') {
		return plain(err)
	}
	for d.More() {
		if token == json.Delim('{') {
			if _, err := d.Token(); err != nil {
				return plain(err)
			}
		}
		if err := d.value(new(json.RawMessage)); err != nil {
			return err
		}
	}
	_, err = d.Token()
	return plain(err)
}

// each calls a function to read every top-level value: those of JSON Lines, or the elements of one array of them.
func (d *document) each(read func() error) error {
	if start := make([]byte, 1); d.More() {
		if _, _ = d.Buffered().Read(start); start[0] == '[' {
			return d.elements(read)
		}
	}
	for d.More() {
		if err := read(); err != nil {
			return err
		}
	}
	if _, err := d.Token(); !errors.Is(err, io.EOF) {
		return cmp.Or(plain(err), errUnlike)
	}
	return nil
}

// pythonNumbers turns the Infinity and NaN that Python writes, and JSON lacks, into a -1 of the same length, which no time or count can be.
type pythonNumbers struct {
	io.Reader
	inString, escaped bool
	inWord            bool
	last              byte // as it is passed on
}

func (p *pythonNumbers) Read(text []byte) (int, error) {
	n, err := p.Reader.Read(text)
	for i, c := range text[:n] {
		switch {
		case p.inString:
			p.inString, p.escaped = p.escaped || c != '"', !p.escaped && c == '\\'
		case c == 'I' || c == 'N' || (p.inWord && c >= 'a' && c <= 'z'):
			switch {
			case p.last == '-':
				text[i] = '1'
			case p.inWord:
				text[i] = ' '
			default:
				text[i] = '-'
			}
			p.inWord = true
		default:
			p.inString, p.inWord = c == '"', false
		}
		p.last = text[i]
	}
	return n, err
}
