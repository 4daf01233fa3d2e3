// Package foreign reads other tools' result files as records: those of vllm bench serve, SGLang's benchmark, GuideLLM and AIPerf, and two
// kinds of trace. It keeps their times and counts, and none of their prompts, replies or errors' texts.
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
	read func(text io.Reader, add func(*run)) error
	// details says how to have it save each request. A trace has none.
	details string
}

func (t *tool) isTrace() bool { return t.details == "" }

var tools = []tool{
	{"GuideLLM", key(`benchmarks|guidellm_version`), inJSON(readGuideLLM), "run it without a limit on the requests that it keeps, which is --sample-requests, or sample_size in later versions"},
	{"AIPerf", key(`request_start_ns|record_processor_id`), inJSON(readAIPerf), aiperfDetails},
	{"AIPerf", regexp.MustCompile(`"(request_throughput|time_to_first_token)"\s*:\s*\{`), skipAll, aiperfDetails},
	{"SGLang's benchmark", key(`sharegpt_output_len|total_output_tokens_retokenized`), inJSON(readArrays), "run it with --output-details"},
	{"vllm bench serve", key(`tokenizer_id|total_input_tokens|ttfts|mean_ttft_ms`), inJSON(readArrays), "run it with --save-result --save-detailed"},
	{"Mooncake", regexp.MustCompile(`^[^\n]*"input_length"\s*:\s*\d|"hash_ids"\s*:`), readMooncake, ""},
}

var azure = tool{"Azure", regexp.MustCompile(`(?i)^\s*[^\n{]*ContextTokens`), readAzure, ""}

// inJSON adds to a reader's error where it stopped.
func inJSON(read func(*document, func(*run)) error) func(io.Reader, func(*run)) error {
	return func(text io.Reader, add func(*run)) error {
		d := newDocument(text)
		if err := read(d, add); err != nil {
			return fmt.Errorf("near byte %d: %w", d.InputOffset(), err)
		}
		return nil
	}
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
	if rest, marked := bytes.CutPrefix(start, []byte("\ufeff")); marked {
		_, _ = buffered.Discard(len(start) - len(rest)) // they are in the buffer
		start = rest
	}
	f := &File{Reader: buffered, name: name}
	if broken != nil { // the reader gives an error only once
		f.Reader = io.MultiReader(bytes.NewReader(start), failing{broken})
	}
	isJSON := bytes.IndexAny(bytes.TrimSpace(start), "{[") == 0
	if i := slices.IndexFunc(tools, func(t tool) bool { return t.sign.Match(start) }); i >= 0 && isJSON && !ownSign.Match(start) {
		f.tool = &tools[i]
	} else if azure.sign.Match(start) {
		f.tool = &azure
	}
	return f, nil
}

// ownSign is in every line of a record file.
var ownSign = regexp.MustCompile(`"kind"\s*:\s*"(request|running|engine|ledger)"`)

// IsForeign reports whether it is a tool's. If not, it may have records.
func (f *File) IsForeign() bool { return f.tool != nil }

// Lines gives take each line that the file has or makes, as store.ReadLines does.
func (f *File) Lines(take func(line any)) (warnings []string, _ error) {
	if !f.IsForeign() {
		return store.ReadLines(f.name, f, func(line any, _ []byte) error {
			take(line)
			return nil
		})
	}
	to, is := &destination{File: f, take: take}, f.name+" is a result of "+f.tool.name
	if f.tool.isTrace() {
		is = f.name + " is a trace in " + f.tool.name + "'s format"
	}
	switch err := f.tool.read(f, to.add); {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return nil, fmt.Errorf("%s, and breaks off before its end", is)
	case err != nil:
		return nil, fmt.Errorf("%s, and cannot be read: %w", is, err)
	case to.requests == 0 && f.tool.isTrace():
		return nil, fmt.Errorf("%s, and has no requests", is)
	case to.requests == 0:
		return nil, fmt.Errorf("%s with summaries only, and no requests; %s", is, f.tool.details)
	}
	return to.warnings, nil
}

// CheckMeasured fails for a trace.
func (f *File) CheckMeasured() error {
	if f.IsForeign() && f.tool.isTrace() {
		return fmt.Errorf("%s is a trace in %s's format, which has requests and no latencies; give it to plan --traffic, or to replay", f.name, f.tool.name)
	}
	return nil
}

// AddTo adds its lines to a table, whether they are records or a tool's.
func (f *File) AddTo(t *store.Table) error {
	if !f.IsForeign() {
		return t.Read(f.name, f)
	}
	warnings, err := f.Lines(t.AddLine)
	t.Warnings = append(t.Warnings, warnings...)
	return err
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

func skipAll(io.Reader, func(*run)) error { return nil }
