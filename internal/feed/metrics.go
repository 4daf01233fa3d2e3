// Package feed reads what an engine says of itself: its /metrics and its version.
// It hands timing plain values, and knows nothing of the proxy.
package feed

import (
	"bytes"
	"errors"
	"fmt"
	"hash/maphash"
	"iter"
	"strconv"
	"sync"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"ttftproxy/internal/budget"
)

// Metrics is one reply of an engine's /metrics.
type Metrics struct {
	// Text is in Prometheus's text format: as it was sent, unless that was OpenMetrics.
	Text []byte
	// OpenMetrics says that it was, as from vLLM's Rust frontend, which creates a series at its first sample.
	OpenMetrics bool
	// Shape is a hash of Text without its samples' numbers. Texts of one shape parse alike.
	Shape uint64
	// Families parses all of Text, the first time that a scrape needs it.
	Families func() (map[string]*dto.MetricFamily, error)

	totals map[string]*dto.MetricFamily
	bytes  int // that it takes
}

// ParseMetrics reads Prometheus's text format or OpenMetrics. It skips the buckets, which are nine
// tenths of the work and of no use to the join. It refuses a text that would take more than maxBytes once parsed.
func ParseMetrics(text []byte, maxBytes int) (*Metrics, error) {
	size := parsedBytes(text)
	if size > maxBytes {
		return nil, errors.New("the reply has more series than limits.memory leaves room for")
	}
	open := isOpenMetrics(text)
	if open {
		text = fromOpenMetrics(text)
	}
	var short []byte
	var shape uint64
	for line := range lines(text) {
		shape = maphash.Comparable(shapeSeed, [2]uint64{shape, maphash.Bytes(shapeSeed, withoutNumber(line))})
		name, _, _ := bytes.Cut(line, []byte("{"))
		if !bytes.HasSuffix(name, []byte("_bucket")) && !bytes.Contains(name, []byte("_created")) && !bytes.HasPrefix(line, []byte("# HELP ")) {
			short = append(short, line...)
		}
	}
	totals, err := parse(short)
	if err == nil && len(totals) == 0 && !open {
		err = errors.New("the reply has no series")
	}
	if err != nil {
		return nil, err
	}
	return &Metrics{Text: text, OpenMetrics: open, Shape: shape, totals: totals, bytes: size, Families: sync.OnceValues(func() (map[string]*dto.MetricFamily, error) { return parse(text) })}, nil
}

var shapeSeed = maphash.MakeSeed()

// withoutNumber cuts a sample's value off its line, if it is one that any kind of series may have.
func withoutNumber(line []byte) []byte {
	space := bytes.LastIndexByte(line, ' ') + 1
	if space < 2 || line[0] == '#' || (line[space-2] != '}' && bytes.IndexAny(line, " \t") < space-1) { // the last field may be a time
		return line
	}
	number, whole := bytes.CutSuffix(line[space:], []byte("\n"))
	if v, err := strconv.ParseFloat(string(number), 64); !whole || err != nil || !(v >= 0) || bytes.ContainsAny(number, "pP_") {
		return line
	}
	return line[:space]
}

// lines yields those of a text, with pauses.
func lines(text []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for line := range bytes.Lines(text) {
			if budget.Pause(); !yield(line) {
				return
			}
		}
	}
}

// parsedBytes is about the memory that a text takes, with its totals and its families.
func parsedBytes(text []byte) int {
	const bucket, series, label = 120, 500, 250
	total, last := 2*len(text), []byte(nil)
	for line := range lines(text) {
		// A histogram's labels are kept once for all its buckets.
		before, after, isBucket := bytes.Cut(line, []byte(`le="`))
		_, after, _ = bytes.Cut(after, []byte(`"`))
		after, _, _ = bytes.Cut(after, []byte("}"))
		if isBucket && len(last) == len(before)+len(after) && bytes.HasPrefix(last, before) && bytes.HasSuffix(last, after) {
			total += bucket
			continue
		}
		total, last = total+series+label*bytes.Count(line, []byte(`="`)), append(append(last[:0], before...), after...)
	}
	return total
}

func parse(text []byte) (families map[string]*dto.MetricFamily, err error) {
	defer func() {
		if p := recover(); p != nil {
			families, err = nil, fmt.Errorf("not Prometheus text: %v", p)
		}
	}()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	if families, err = parser.TextToMetricFamilies(budget.PacedReader{Reader: bytes.NewReader(text)}); err != nil {
		return nil, errors.New("the reply is not Prometheus text") // the parser's error would quote it
	}
	return families, nil
}
