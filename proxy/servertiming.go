package proxy

import (
	"slices"
	"strconv"

	"ttftproxy/internal/record"
)

// serverTiming builds one Server-Timing field. It has a line of its own, so an upstream's is kept.
type serverTiming struct {
	line     []byte
	metrics  int
	inferred []string // the names of the figures that are
}

func newServerTiming(dst []byte, inferred ...string) serverTiming {
	return serverTiming{line: append(dst, "Server-Timing: "...), inferred: inferred}
}

func (t *serverTiming) add(name string, ms *float64) {
	if ms == nil {
		return
	}
	t.metrics++
	if t.metrics > 1 {
		t.line = append(t.line, ", "...)
	}
	t.line = appendMillis(append(append(t.line, name...), ";dur="...), *ms)
	if slices.Contains(t.inferred, name) {
		t.line = append(t.line, ";desc=inferred"...)
	}
}

func (t *serverTiming) end() []byte { return append(t.line, crlf...) }

// appendMillis writes three decimals of a time, which is never negative. strconv takes several times as long for a float.
func appendMillis(dst []byte, ms float64) []byte {
	micros := uint64(ms*1e3 + 0.5)
	dst = strconv.AppendUint(dst, micros/1000, 10)
	return append(dst, '.', '0'+byte(micros/100%10), '0'+byte(micros/10%10), '0'+byte(micros%10))
}

func appendStreamTiming(dst []byte, r *record.Request) []byte {
	if r.TTFT != nil {
		dst = append(appendMillis(append(dst, "X-TTFT-Ms: "...), *r.TTFT), crlf...)
	}
	if r.FirstChunk != nil {
		dst = append(appendMillis(append(dst, "X-First-Chunk-Ms: "...), *r.FirstChunk), crlf...)
	}
	t := newServerTiming(dst, append([]string{"step_wait", "first-step", "gap"}, r.Inferred...)...)
	t.add("ttft", r.TTFT)
	t.add("first-chunk", r.FirstChunk)
	for name, ms := range r.Phases.All {
		t.add(name, &ms)
	}
	t.add("first-step", r.FirstStep)
	t.add("gap", r.Gap)
	return t.end()
}

func appendReplyTiming(dst []byte, phases *record.Phases) []byte {
	t := newServerTiming(dst)
	t.add("receive", phases.Receive)
	t.add("forward", phases.Forward)
	t.add("upstream", phases.Frontend)
	return t.end()
}

func appendTimingTrailer(dst []byte, r *record.Request) []byte {
	t := newServerTiming(dst, r.Inferred...)
	t.add("ttft", r.TTFT)
	t.add("tpot", r.TPOT)
	if r.ITL != nil {
		t.add("itl-max", &r.ITL.Max)
	}
	t.add("total", r.Duration)
	return t.end()
}
