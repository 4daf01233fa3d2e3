// Package tape plays recorded traffic through the proxy's measuring and outputs in virtual time, and
// scores the records against what the engine really did. README.md has the format.
package tape

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"
)

const extension = ".jsonl.gz"

// Tape is what passed between some clients and one vLLM.
type Tape struct {
	Name   string
	Start  time.Time
	Flags  []string // vLLM's
	Events []Event  // in order of time
}

// Event is one line of a tape. Its kind says which fields it has.
type Event struct {
	Kind string  `json:"kind"`
	Ms   float64 `json:"ms"`
	N    int     `json:"n,omitempty"` // the request's number

	Path    string            `json:"path,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Body    string            `json:"body,omitempty"`
	Status  int               `json:"status,omitempty"`
	Type    string            `json:"type,omitempty"`
	Text    string            `json:"text,omitempty"`
	Spans   []byte            `json:"base64,omitempty"`

	Step
}

// Step is one step of the engine. It is the truth, which the proxy never sees.
type Step struct {
	Engine     int       `json:"engine,omitempty"`
	StartMs    float64   `json:"start_ms,omitempty"`
	Prefill    []Prefill `json:"prefill,omitempty"`
	Decode     []int     `json:"decode,omitempty"`
	FirstToken []int     `json:"first_token,omitempty"`
	// Admitted has the cached tokens of each request that the step took in. Only the lab's tapes have it.
	Admitted map[int]int `json:"admitted,omitempty"`
}

// Prefill is one request's prompt work in a step.
type Prefill struct {
	N      int     `json:"n"`
	Tokens int     `json:"tokens"`
	Ms     float64 `json:"ms"`
}

// Folder holds the project's own tapes.
func Folder() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "testdata")
}

// Named loads one of the project's own tapes.
func Named(name string) (*Tape, error) { return Load(filepath.Join(Folder(), name+extension)) }

// Find returns the tape at a path, or those in a folder.
func Find(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	paths, err := filepath.Glob(filepath.Join(path, "*"+extension))
	if err == nil && len(paths) == 0 {
		err = fmt.Errorf("%s holds no *%s", path, extension)
	}
	return paths, err
}

type firstLine struct {
	Kind      string   `json:"kind"`
	Name      string   `json:"name"`
	StartUnix float64  `json:"start_unix"`
	Flags     []string `json:"flags"`
}

// Save writes a tape into a folder.
func (t *Tape) Save(folder string) error {
	var file bytes.Buffer
	text, _ := gzip.NewWriterLevel(&file, gzip.BestCompression) // the level is valid
	lines := json.NewEncoder(text)
	err := lines.Encode(firstLine{"tape", t.Name, float64(t.Start.UnixMicro()) / 1e6, t.Flags})
	for _, e := range t.Events {
		err = errors.Join(err, lines.Encode(e))
	}
	return errors.Join(err, text.Close(), os.WriteFile(filepath.Join(folder, t.Name+extension), file.Bytes(), 0o600))
}

// Load reads a tape.
func Load(path string) (*Tape, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	lines := json.NewDecoder(text)
	var head firstLine
	if err := lines.Decode(&head); err != nil || head.Kind != "tape" {
		return nil, fmt.Errorf(`%s: the first line is not of the kind "tape"`, path)
	}
	t := &Tape{
		Name: strings.TrimSuffix(filepath.Base(path), extension), Flags: head.Flags,
		Start: time.UnixMicro(int64(math.Round(head.StartUnix * 1e6))).UTC(),
	}
	for {
		var e Event
		switch err := lines.Decode(&e); {
		case errors.Is(err, io.EOF):
			return t, nil
		case err != nil:
			return nil, fmt.Errorf("%s:%d: %w", path, len(t.Events)+2, err)
		}
		t.Events = append(t.Events, e)
	}
}

// At is the time that many milliseconds into the tape.
func (t *Tape) At(ms float64) time.Time {
	return t.Start.Add(time.Duration(math.Round(ms*1e3)) * time.Microsecond)
}
