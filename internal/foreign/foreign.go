// Package foreign reads other tools' result files as records: those of vllm bench serve, SGLang's benchmark, GuideLLM and AIPerf.
// It keeps their times and counts, and none of their prompts, replies or errors' texts.
package foreign

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"ttftproxy/internal/store"
)

// tool is one whose files are known.
type tool struct {
	name string
	sign *regexp.Regexp // in a file's start
	read func(*document, func(*run)) error
	// details says how to have it save each request.
	details string
}

var tools = []tool{
	{"GuideLLM", key(`benchmarks|guidellm_version`), readGuideLLM, "run it without a limit on the requests that it keeps, which is --sample-requests, or sample_size in later versions"},
	{"AIPerf", key(`request_start_ns|record_processor_id`), readAIPerf, aiperfDetails},
	{"AIPerf", regexp.MustCompile(`"(request_throughput|time_to_first_token)"\s*:\s*\{`), skipAll, aiperfDetails},
	{"SGLang's benchmark", key(`sharegpt_output_len|total_output_tokens_retokenized`), readArrays, "run it with --output-details"},
	{"vllm bench serve", key(`tokenizer_id|total_input_tokens|ttfts|mean_ttft_ms`), readArrays, "run it with --save-result --save-detailed"},
}

const aiperfDetails = "give its profile_export.jsonl, which --export-level records writes"

func key(names string) *regexp.Regexp { return regexp.MustCompile(`"(` + names + `)"\s*:`) }

// startBytes is how much of a file is looked at to tell whose it is.
const startBytes = 256 << 10

// File is one whose start has been looked at. As a reader it gives all of its text.
type File struct {
	io.Reader
	name string
	tool *tool
}

// Open takes a file that may be gzip. name is what errors and warnings call it.
func Open(name string, source io.Reader) (*File, error) {
	text, err := store.PlainText(source)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	buffered := bufio.NewReaderSize(text, startBytes)
	start, broken := buffered.Peek(startBytes)
	f := &File{Reader: buffered, name: name}
	if broken != nil { // the reader gives an error only once
		f.Reader = io.MultiReader(bytes.NewReader(start), failing{broken})
	}
	isJSON := bytes.IndexAny(bytes.TrimLeft(start, "\ufeff \t\r\n"), "{[") == 0
	if i := slices.IndexFunc(tools, func(t tool) bool { return t.sign.Match(start) }); i >= 0 && isJSON && !ownSign.Match(start) {
		f.tool = &tools[i]
	}
	return f, nil
}

// ownSign is in every line of a record file.
var ownSign = regexp.MustCompile(`"kind"\s*:\s*"(request|running|engine|ledger)"`)

// IsForeign reports whether it is a tool's. If not, it may have records.
func (f *File) IsForeign() bool { return f.tool != nil }

// Lines gives take each line that a tool's file makes: a *record.Request or a *record.Ledger.
func (f *File) Lines(take func(line any)) (warnings []string, _ error) {
	to, d := &destination{File: f, take: take}, newDocument(f)
	switch err := f.tool.read(d, to.add); {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%s is a result of %s, and breaks off before its end", f.name, f.tool.name)
	case err != nil:
		return nil, fmt.Errorf("%s is a result of %s, and cannot be read near byte %d: %w", f.name, f.tool.name, d.InputOffset(), err)
	case to.requests == 0:
		return nil, fmt.Errorf("%s is a result of %s with summaries only, and no requests; %s", f.name, f.tool.name, f.tool.details)
	}
	return to.warnings, nil
}

// Read adds a file to a table, whether it has records or is a tool's.
func Read(t *store.Table, name string, source io.Reader) error {
	f, err := Open(name, source)
	if err != nil {
		return err
	}
	if !f.IsForeign() {
		return t.Read(name, f)
	}
	warnings, err := f.Lines(t.AddLine)
	t.Warnings = append(t.Warnings, warnings...)
	return err
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

func skipAll(*document, func(*run)) error { return nil }
