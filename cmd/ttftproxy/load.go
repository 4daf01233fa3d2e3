package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"ttftproxy/internal/clickhouse"
	"ttftproxy/internal/foreign"
)

func loadCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "load FILE... STORE-URL",
		Short: "Add record files to a store",
		Long: `Add record files to a store. Lines that it has already are skipped, so it is safe to run again.

A FILE may be gzip; - is standard input. The store's password is read from ` + storePasswordVariable + ".",
		Example: "  ttftproxy load requests.jsonl* clickhouse://127.0.0.1:9000/ttftproxy",
		RunE: func(cmd *cobra.Command, args []string) error {
			last := len(args) - 1
			if last < 1 || slices.IndexFunc(args, isStore) != last {
				return errors.New("load needs record files, and after them a store, such as clickhouse://127.0.0.1:9000/ttftproxy")
			}
			db, err := clickhouse.Open(args[last], os.Getenv(storePasswordVariable))
			if err != nil {
				return err
			}
			defer db.Close()
			for _, path := range args[:last] {
				if err := loadFile(cmd, db, path); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func loadFile(cmd *cobra.Command, db *clickhouse.DB, path string) error {
	in, size := cmd.InOrStdin(), int64(0)
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			size = info.Size()
		}
		in = file
	}
	loaded, err := loadShowingProgress(cmd, db, sourceName(path), in, size)
	for _, warning := range loaded.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "ttftproxy: warning:", warning)
	}
	if err == nil || loaded.Added > 0 {
		fmt.Fprintf(cmd.OutOrStdout(), "%s: added %d lines; %d were there already\n", sourceName(path), loaded.Added, loaded.Present)
	}
	return err
}

func loadShowingProgress(cmd *cobra.Command, db *clickhouse.DB, name string, in io.Reader, size int64) (clickhouse.Loaded, error) {
	if isTerminal(cmd.ErrOrStderr()) {
		line := newProgress(cmd.ErrOrStderr())
		defer line.clear()
		in = &readingBar{Reader: in, line: line, size: size}
	}
	file, err := foreign.Open(name, in)
	if err != nil {
		return clickhouse.Loaded{}, err
	}
	if err := file.CheckMeasured(); err != nil {
		return clickhouse.Loaded{}, err
	}
	if !file.IsForeign() {
		return db.Load(cmd.Context(), name, file)
	}
	records, to := io.Pipe()
	defer records.Close()
	go func() {
		encoder := json.NewEncoder(to)
		_, err := file.Lines(func(line any) { _ = encoder.Encode(line) }) // it fails only once the loading has
		to.CloseWithError(err)
	}()
	return db.Load(cmd.Context(), name, records)
}
