package foreign

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
	"ttftproxy/internal/store"
)

// This file reads the public traces, which have arrivals and sizes and no latencies.

// A trace is read up to so many requests, or hashes of blocks. Some have weeks of traffic.
const mostTraced, mostBlocks = 500_000, 2_000_000

func tracedRequest(start, prompt, output float64) (request, error) {
	unknown := stats.Unknown
	r := request{
		start: start, headers: unknown, ttft: unknown, last: unknown, duration: unknown,
		prompt: stats.Value(prompt), output: stats.Value(output), outcome: record.OK,
	}
	return r, r.check()
}

var errEnough = errors.New("the rest is not read")

func readMooncake(text io.Reader, add func(*run)) error {
	d, trace, blocks := newDocument(text), &run{endpoint: "completions"}, 0
	err := d.each(func() error {
		var line struct {
			Timestamp *float64 // milliseconds
			Prompt    *float64 `json:"input_length"`
			Output    *float64 `json:"output_length"`
			Blocks    []int64  `json:"hash_ids"`
		}
		if trace.cut = len(trace.requests) == mostTraced || blocks > mostBlocks; trace.cut {
			return errEnough
		}
		if err := d.value(&line); err != nil {
			return err
		}
		if line.Prompt == nil || line.Output == nil {
			return errors.New("it has no input_length, or no output_length")
		}
		start := store.Millis(undated) + float64(len(trace.requests))
		if line.Timestamp != nil {
			start = store.Millis(undated) + *line.Timestamp
		}
		r, err := tracedRequest(start, *line.Prompt, *line.Output)
		if err == nil {
			r.blocks, blocks = line.Blocks, blocks+len(line.Blocks)
			trace.requests, trace.untimed = append(trace.requests, r), trace.untimed || line.Timestamp == nil
		}
		return err
	})
	if err != nil && !errors.Is(err, errEnough) {
		return fmt.Errorf("in request %d: %w", len(trace.requests)+1, err)
	}
	trace.sort()
	trace.findRepeats()
	add(trace)
	return nil
}

// findRepeats gives each request the earlier one that first had the last of its known blocks.
func (r *run) findRepeats() {
	type block struct {
		after int32 // the place of the block before it, counted from 1
		hash  int64
	}
	size, places, owners := r.blockTokens(), map[block]int32{}, []int{}
	for i := range r.requests {
		q := &r.requests[i]
		var place int32
		for depth, hash := range q.blocks {
			b := block{place, hash}
			if place = places[b]; place > 0 {
				q.repeats, q.repeated = owners[place-1], min((depth+1)*size, int(q.prompt))
				continue
			}
			owners = append(owners, i)
			place = int32(len(owners))
			places[b] = place
		}
		r.hashed, q.blocks = r.hashed || len(q.blocks) > 0, nil
	}
}

// blockTokens is the power of two that the hashes stand for. That is 512 in Mooncake's own traces, and less in some others.
func (r *run) blockTokens() int {
	var most request
	for _, q := range r.requests {
		if len(q.blocks) > len(most.blocks) {
			most = q
		}
	}
	if len(most.blocks) < 3 {
		return 512
	}
	return 1 << int(max(0, math.Round(math.Log2(float64(most.prompt)/float64(len(most.blocks))))))
}

// azureColumns are those that are read.
var azureColumns = []string{"timestamp", "contexttokens", "generatedtokens"}

func readAzure(text io.Reader, add func(*run)) error {
	table, trace := csv.NewReader(text), &run{endpoint: "completions"}
	table.ReuseRecord, table.TrimLeadingSpace, table.FieldsPerRecord = true, true, -1
	heading, err := table.Read()
	if err != nil {
		return err
	}
	var columns []int
	for _, name := range azureColumns {
		columns = append(columns, slices.IndexFunc(heading, func(h string) bool { return strings.EqualFold(strings.TrimSpace(h), name) }))
	}
	if slices.Contains(columns, -1) {
		return errors.New("its first line must have TIMESTAMP, ContextTokens and GeneratedTokens, with commas between")
	}
	for {
		cells, err := table.Read()
		if trace.cut = err == nil && len(trace.requests) == mostTraced; trace.cut || errors.Is(err, io.EOF) {
			add(trace)
			return nil
		}
		if err != nil {
			return err
		}
		if strings.TrimSpace(strings.Join(cells, "")) == "" {
			continue
		}
		cell := func(column int) string { return strings.TrimSpace(at(cells, columns[column], "")) }
		r, err := azureRequest(cell(0), cell(1), cell(2))
		if line, _ := table.FieldPos(0); err != nil {
			return fmt.Errorf("on line %d: %w", line, err)
		}
		trace.requests = append(trace.requests, r)
	}
}

func azureRequest(timestamp, context, generated string) (request, error) {
	timestamp = strings.Replace(timestamp, " ", "T", 1)
	at, badTime := time.Parse(time.RFC3339, timestamp)
	if badTime != nil {
		at, badTime = time.Parse(time.RFC3339, timestamp+"Z")
	}
	if badTime != nil {
		return request{}, errors.New("TIMESTAMP is not like 2023-11-16 18:15:46.68")
	}
	prompt, badPrompt := strconv.ParseFloat(context, 64) // pandas writes 374 as 374.0
	output, badOutput := strconv.ParseFloat(generated, 64)
	if badPrompt != nil || badOutput != nil || prompt != math.Trunc(prompt) || output != math.Trunc(output) {
		return request{}, errors.New("ContextTokens or GeneratedTokens is no whole number")
	}
	return tracedRequest(store.Millis(at), prompt, output)
}
