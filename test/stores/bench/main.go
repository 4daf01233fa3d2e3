//go:build linux

// Command bench fills Debian's ClickHouse with a day of a simulated fleet, and times the binary's answers from it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"ttftproxy/test/stores"
)

var (
	dir      = flag.String("dir", "", "keep the data in this folder, and go on from what it has (default a temporary one)")
	requests = flag.Int("requests", 10_000_000, "at least this many in the day")
	replicas = flag.Int("replicas", 50, "in the fleet")
	repeats  = flag.Int("repeats", 5, "of each question; 0 only fills")
)

const day = 24 * time.Hour

var start = time.Date(2026, 3, 2, 7, 0, 0, 0, time.UTC)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	work, err := os.MkdirTemp("", "ttftproxy-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	data, err := filepath.Abs(cmp.Or(*dir, work))
	if err != nil {
		return err
	}
	server, err := stores.NewServer(data)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	if err := fill(ctx, server); err != nil || *repeats == 0 {
		return err
	}
	return measure(ctx, server, work)
}
