//go:build linux

// Command bench fills Debian's ClickHouse with a day of a simulated fleet, and times the binary's answers from it.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	"ttftproxy/internal/clickhouse"
	"ttftproxy/test/stores"
)

var (
	dir      = flag.String("dir", "", "keep the data in this folder, and go on from what it has (default a temporary one)")
	requests = flag.Int("requests", 10_000_000, "at least this many in the day")
	replicas = flag.Int("replicas", 50, "in the fleet")
	repeats  = flag.Int("repeats", 5, "of each question; 0 only fills")
)

const day = 24 * time.Hour

// start is not on a slot's edge, as no real window is.
var start = time.Date(2026, 3, 2, 7, 13, 21, 0, time.UTC)

func main() {
	flag.Parse()
	debug.SetGCPercent(800)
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

// fill goes through what ttftproxy load does, from the text of the lines on.
func fill(ctx context.Context, server *stores.Server) error {
	recordings, err := stores.Record()
	if err != nil {
		return err
	}
	fleet := stores.Fleet{Replicas: *replicas, Start: start, OddReplica: *replicas / 3}
	perRound := float64(*replicas) * recordings.MeanRequests()
	rounds := int(float64(*requests)/perRound) + 2
	fleet.Round, fleet.OddRound = (day-2*time.Minute)/time.Duration(rounds), rounds*2/3
	first := 0
	if latest, err := server.Ask("SELECT max(time) FROM bench.lines_v1"); err == nil {
		micros, _ := strconv.ParseInt(latest, 10, 64)
		first = max(0, int((time.UnixMicro(micros).Sub(start)-5*time.Minute)/fleet.Round)-1)
	}
	db, err := clickhouse.Open(server.URL("bench"), "")
	if err != nil {
		return err
	}
	defer db.Close()
	text, sink := io.Pipe()
	defer text.Close()
	go func() {
		var err error
		out := bufio.NewWriterSize(sink, 1<<20)
		for round := first; round < rounds && err == nil; round++ {
			_, err = fleet.Write(out, recordings, round)
		}
		sink.CloseWithError(errors.Join(err, out.Flush()))
	}()
	began := time.Now()
	loaded, err := db.Load(ctx, "the simulated fleet", text)
	fmt.Printf("Loaded %d lines in %.0f s, from round %d of %d.\n", loaded.Added, time.Since(began).Seconds(), first, rounds)
	return err
}
