package foreign

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"

	"ttftproxy/internal/record"
	"ttftproxy/internal/stats"
)

// aiperfRecord is one line of AIPerf's export. Of two names for one thing, the second is from before its first release.
type aiperfRecord struct {
	Metadata struct {
		RequestID string  `json:"x_request_id"`
		Start     float64 `json:"request_start_ns"`
		Timestamp float64 `json:"timestamp_ns"`
		Ack       float64 `json:"request_ack_ns"`
		End       float64 `json:"request_end_ns"`
		Phase     string  `json:"benchmark_phase"`
		Credit    string  `json:"credit_phase"`
		Cancelled bool    `json:"was_cancelled"`
	}
	Metrics struct {
		TTFT      *measure[float64]   `json:"time_to_first_token"`
		ShortTTFT *measure[float64]   `json:"ttft"`
		Latency   *measure[float64]   `json:"request_latency"`
		Gaps      *measure[[]float64] `json:"inter_chunk_latency"`
		Prompt    *measure[float64]   `json:"input_sequence_length"`
		Output    *measure[float64]   `json:"output_sequence_length"`
	}
	Error *struct{ Code any }
}

type measure[T any] struct {
	Value *T
	Unit  string
}

// scales has what a value in each unit is multiplied by.
var scales = map[string]float64{"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3, "sec": 1e3, "tokens": 1}

func scaled(m *measure[float64]) stats.Value {
	if m == nil || m.Value == nil || scales[m.Unit] == 0 {
		return stats.Unknown
	}
	return stats.Value(*m.Value * scales[m.Unit])
}

// statusCancelled is what AIPerf gives a request that it cancelled itself.
const statusCancelled = 499

func readAIPerf(d *document, add func(*run)) error {
	all := &run{endpoint: "chat"}
	err := d.each(func() error {
		var line aiperfRecord
		if err := d.value(&line); err != nil || cmp.Or(line.Metadata.Phase, line.Metadata.Credit) == "warmup" { // the tool's own figures leave that out
			return err
		}
		r := line.request()
		if r.start == 0 {
			return fmt.Errorf("record %d has no request_start_ns", len(all.requests)+1)
		}
		all.requests = append(all.requests, r)
		return r.check()
	})
	if err == nil {
		add(all)
	}
	return err
}

func (line *aiperfRecord) request() request {
	meta, m := &line.Metadata, &line.Metrics
	r := request{
		start: cmp.Or(meta.Start, meta.Timestamp) / 1e6, headers: stats.Unknown, ttft: scaled(cmp.Or(m.TTFT, m.ShortTTFT)), duration: scaled(m.Latency),
		prompt: scaled(m.Prompt), output: scaled(m.Output), outcome: record.OK, requestID: record.Text([]byte(meta.RequestID), 128),
	}
	if r.last = r.duration; meta.Ack > meta.Start && meta.Start > 0 {
		r.headers = stats.Value((meta.Ack - meta.Start) / 1e6)
	}
	if !r.duration.Known() && meta.End > meta.Start && meta.Start > 0 {
		r.duration = stats.Value((meta.End - meta.Start) / 1e6)
	}
	if m.Gaps != nil && m.Gaps.Value != nil && r.ttft.Known() && scales[m.Gaps.Unit] > 0 {
		r.gaps, _ = packGaps(*m.Gaps.Value, scales[m.Gaps.Unit])
	}
	if line.Error == nil && !meta.Cancelled {
		return r
	}
	var code int64
	if line.Error != nil {
		code, _ = strconv.ParseInt(fmt.Sprint(line.Error.Code), 10, 64) // one that is no status has none
	}
	switch r.ttft, r.gaps, r.outcome = stats.Unknown, nil, record.StreamError; {
	case meta.Cancelled || code == statusCancelled:
		r.outcome = record.ClientGone
	case code >= http.StatusBadRequest && code < 600:
		r.outcome, r.status = record.HTTPError, int(code)
	}
	return r
}
