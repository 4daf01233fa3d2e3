package main

import (
	"bytes"
	"io"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"ttftproxy/internal/config"
)

// newLogger returns a logger that never makes a request wait: it repeats a message at most ten
// times a second, and drops lines that its reader does not take.
func newLogger(cfg *config.Config, out io.Writer) (log *zap.Logger, flush func()) {
	level, _ := zapcore.ParseLevel(cfg.Log.Level) // checked by config
	layout := zap.NewProductionEncoderConfig()
	layout.EncodeTime, layout.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewConsoleEncoder(layout)
	if cfg.Log.Format == "json" {
		encoder = zapcore.NewJSONEncoder(layout)
	}
	queue, done := make(lineQueue, 1024), make(chan struct{})
	go func() {
		defer close(done)
		for line := <-queue; line != nil; line = <-queue {
			_, _ = out.Write(line) // there is nowhere else to say that it failed
		}
	}()
	core := zapcore.NewSamplerWithOptions(zapcore.NewCore(encoder, zapcore.AddSync(queue), level), time.Second, 10, 0)
	return zap.New(core), func() {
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

type lineQueue chan []byte

func (q lineQueue) Write(line []byte) (int, error) {
	select {
	case q <- bytes.Clone(line):
	default:
	}
	return len(line), nil
}
