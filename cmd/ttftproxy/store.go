package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"ttftproxy/internal/clickhouse"
	"ttftproxy/internal/config"
	"ttftproxy/internal/store"
)

const storePasswordVariable = "TTFTPROXY_STORE_PASSWORD"

// A command reads up to wholeLines from a store, in about a gigabyte. One that can do with totals takes those
// from quickLines on, which are read in a few seconds.
const quickLines, wholeLines = 250_000, 3_000_000

func isStore(source string) bool { return clickhouse.IsURL(source) }

// openStore fails only for a URL that is wrong, so that a page may start before its server does. It is closed when ctx ends.
func openStore(ctx context.Context, url string) (store.Source, error) {
	db, err := clickhouse.Open(url, os.Getenv(storePasswordVariable))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, db.Close)
	return db, nil
}

func configuredStore(cfg *config.Config) (*clickhouse.DB, error) {
	db, err := clickhouse.Open(cfg.Store.URL, cfg.Store.Password)
	if err != nil {
		return nil, fmt.Errorf("store.url: %w", err)
	}
	return db, nil
}

// readStore fills a table. Totals can stand for lines only if the store is alone among the sources.
func (a *input) readStore(cmd *cobra.Command, data *store.Table, url string, alone bool) error {
	db, err := clickhouse.Open(url, os.Getenv(storePasswordVariable))
	if err != nil {
		return err
	}
	defer db.Close()
	switch {
	case a.id != "":
		return db.ReadAround(cmd.Context(), data, a.id)
	case alone && a.doesWithTotals(cmd):
		return db.ReadOrSum(cmd.Context(), data, data.Scope, quickLines)
	}
	err = db.Read(cmd.Context(), data, data.Scope, wholeLines)
	if errors.Is(err, clickhouse.ErrTooMany) {
		return fmt.Errorf("%w, and this needs every one; choose fewer with --since, --until or --where instance=NAME", err)
	}
	return err
}

// doesWithTotals is false for all that judges, simulates, sends or draws each request.
func (a *input) doesWithTotals(cmd *cobra.Command) bool {
	return cmd.Name() == "report" && !cmd.Flags().Changed("slo") && !a.keepLedger && a.copyTo == nil
}

func (c *checker) checkStore(ctx context.Context) error {
	if c.cfg.Store.URL == "" {
		return nil
	}
	db, err := configuredStore(c.cfg)
	if err != nil {
		return err
	}
	defer db.Close()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	version, err := db.Version(ctx)
	if err == nil {
		c.say("Store", "%s is ClickHouse %s", db, unquoted(version))
	}
	return err
}
