//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"ttftproxy/internal/clickhouse"
	"ttftproxy/test/stores"
)

// fill loads the first hour as ttftproxy load would. The server copies that to each of the others, which takes a quarter of the time.
func fill(ctx context.Context, server *stores.Server) error {
	latest, _ := server.Ask("SELECT max(time) FROM bench.lines_v1") // a new server has no table
	micros, _ := strconv.ParseInt(latest, 10, 64)
	last := max(0, int(time.UnixMicro(micros).Sub(start)/time.Hour))
	if last == 0 {
		if err := loadFirstHour(ctx, server); err != nil {
			return err
		}
	}
	// Merging the lines would take as long as copying them, and could only make the answers quicker.
	_, err := server.Ask("SYSTEM STOP MERGES bench.lines_v1")
	for hour := last + 1; hour < 24 && err == nil; hour++ {
		_, err = server.Ask(copyOf(hour))
		err = errors.Join(err, ctx.Err())
	}
	return err
}

func loadFirstHour(ctx context.Context, server *stores.Server) error {
	recordings, err := stores.Record()
	if err != nil {
		return err
	}
	rounds := int(float64(*requests)/24/float64(*replicas)/recordings.MeanRequests()) + 1
	fleet := stores.Fleet{Replicas: *replicas, Start: start, Round: 58 * time.Minute / time.Duration(rounds), OddReplica: *replicas / 3, OddRound: rounds / 2}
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
		for round := 0; round < rounds && err == nil; round++ {
			_, err = fleet.Write(out, recordings, round)
		}
		sink.CloseWithError(errors.Join(err, out.Flush()))
	}()
	began := time.Now()
	loaded, err := db.Load(ctx, "the simulated fleet", text)
	if err != nil {
		return err
	}
	fmt.Printf("Loaded %d lines in %.0f s.\n", loaded.Added, time.Since(began).Seconds())
	_, err = server.Ask("INSERT INTO bench.series_v1 SELECT toUInt32(day + 1), series, wide, " + traits + " FROM bench.series_v1 LIMIT 1 BY series")
	return err
}

const traits = "kind, hop, instance, model, endpoint, outcome, label_names, label_values"

// copyOf gives the first hour's lines a later time and new ids, and hashes those as the store does.
func copyOf(hour int) string {
	const layout = `"time":"2006-01-02T15`
	shift := time.Duration(hour) * time.Hour
	renamed := func(text string) string {
		return fmt.Sprintf("replaceAll(%s, '%s', '%s%02d')", text, stores.IDEnd, strings.TrimSuffix(stores.IDEnd, "00"), hour)
	}
	hash := func(text string) string {
		return fmt.Sprintf("reinterpretAsUInt64(reverse(substring(SHA256(%s), 1, 8)))", text)
	}
	return fmt.Sprintf(`INSERT INTO bench.lines_v1 SELECT toUInt32(intDiv(later, 600000000)), time + %d AS later,
		if(kind = 'request', %s, key + %d), series, %s AS new_id, arrayMap(x -> %s, arrayFilter(x -> x != '', [new_id, %s, %s])),
		waited_ms, ttft_ms, tpot_ms, duration_ms, delayed_others_ms, prompt_tokens, figures, amounts, replaceOne(%s, '%s', '%s'), %s
		FROM bench.lines_v1 WHERE slot < %d`,
		shift.Microseconds(), hash("concat('request ', toString(later), ' 0 ', new_id)"), hour, renamed("id"), hash("x"),
		renamed("visitParamExtractString(line, 'request_id')"), renamed("visitParamExtractString(line, 'response_id')"),
		renamed("line"), start.Format(layout), start.Add(shift).Format(layout), traits, start.Add(time.Hour).Unix()/600)
}
