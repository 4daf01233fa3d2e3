package main

import (
	"bytes"
	"io"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"ttftproxy/internal/config"
)

// newLogger returns a logger that never makes a request wait: it repeats a message at most ten
// times a second, and drops lines that its reader does not take. dropped counts both.
func newLogger(cfg *config.Config, out io.Writer) (log *zap.Logger, dropped *prometheus.CounterVec, flush func()) {
	level, _ := zapcore.ParseLevel(cfg.Log.Level) // checked by config
	dropped = prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "ttftproxy_log_lines_dropped_total", Help: "Lines that did not reach the log.",
	}, []string{"reason"})
	repeated, unwritten := dropped.WithLabelValues("repeated"), dropped.WithLabelValues("write_error")
	layout := zap.NewProductionEncoderConfig()
	layout.EncodeTime, layout.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(layout)
	if cfg.Log.Format == "json" {
		encoder = zapcore.NewJSONEncoder(layout)
	}
	queue, done := make(chan []byte, 1024), make(chan struct{})
	go func() {
		defer close(done)
		for line := <-queue; line != nil; line = <-queue {
			if _, err := out.Write(line); err != nil {
				unwritten.Inc()
			}
		}
	}()
	sink := zapcore.AddSync(lineQueue{queue, dropped.WithLabelValues("queue_full")})
	core := zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, sink, level), time.Second, 10, 0,
		zapcore.SamplerHook(func(_ zapcore.Entry, decision zapcore.SamplingDecision) {
			if decision&zapcore.LogDropped != 0 {
				repeated.Inc()
			}
		}))
	return zap.New(core), dropped, func() {
		patience := time.After(time.Second)
		select {
		case queue <- nil:
			select {
			case <-done:
			case <-patience:
			}
		case <-patience:
		}
	}
}

type lineQueue struct {
	lines chan []byte
	full  prometheus.Counter
}

func (q lineQueue) Write(line []byte) (int, error) {
	select {
	case q.lines <- bytes.Clone(line):
	default:
		q.full.Inc()
	}
	return len(line), nil
}
