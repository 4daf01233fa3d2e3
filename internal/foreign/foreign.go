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

// Read adds a file to a table, whether it has records or is a tool's. It may be gzip.
func Read(t *store.Table, name string, source io.Reader) error {
	text, err := store.PlainText(source)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	buffered := bufio.NewReaderSize(text, startBytes)
	start, broken := buffered.Peek(startBytes)
	var rest io.Reader = buffered
	if broken != nil { // the reader gives an error only once
		rest = io.MultiReader(bytes.NewReader(start), failing{broken})
	}
	if trimmed := bytes.TrimLeft(start, "\ufeff \t\r\n"); bytes.IndexAny(trimmed, "{[") == 0 && !key("v").Match(start) {
		for _, tool := range tools {
			if tool.sign.Match(start) {
				return tool.add(t, name, rest)
			}
		}
	}
	return t.Read(name, rest)
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }

func (tool tool) add(t *store.Table, name string, text io.Reader) error {
	to := &destination{Table: t, name: name, tool: tool}
	d := newDocument(text)
	switch err := tool.read(d, to.add); {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return fmt.Errorf("%s is a result of %s, and breaks off before its end", name, tool.name)
	case err != nil:
		return fmt.Errorf("%s is a result of %s, and cannot be read near byte %d: %w", name, tool.name, d.InputOffset(), err)
	case to.requests == 0:
		return fmt.Errorf("%s is a result of %s with summaries only, and no requests; %s", name, tool.name, tool.details)
	}
	to.finish()
	return nil
}

func skipAll(*document, func(*run)) error { return nil }
