package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/admin/follow"
	"ttftproxy/internal/analysis"
	"ttftproxy/internal/store"
)

const (
	// Of proxies that it follows, report --serve holds this many requests whole, and all its history within these bytes.
	followedRequests, followedBytes = 50_000, 256 << 20
	// firstRound is how long the page waits for the proxies' first replies before it opens without some.
	firstRound = 3 * time.Second
)

func adminClient() follow.Client {
	return follow.Client{Token: os.Getenv(tokenVariable), TokenName: tokenVariable}
}

func splitSources(sources []string) (proxies, others []string) {
	for _, source := range sources {
		if follow.IsURL(source) {
			proxies = append(proxies, source)
		} else {
			others = append(others, source)
		}
	}
	return proxies, others
}

// readProxies adds what some admin listeners hold to a table. One that is down is a warning, unless no source is left.
func (a *input) readProxies(cmd *cobra.Command, data *store.Table, urls []string, withOthers bool) error {
	answered, down, err := adminClient().Read(cmd.Context(), data, urls, a.keep != nil)
	if err == nil && answered == 0 && len(down) > 0 && !withOthers {
		return errors.New("no source gave records: " + strings.Join(down, "; "))
	}
	for _, failure := range down {
		data.Warnings = append(data.Warnings, "left out "+failure)
	}
	return err
}

// isLive reports whether a page of some sources goes on reading them.
func isLive(sources []string) bool {
	return slices.ContainsFunc(sources, follow.IsURL) || (len(sources) == 1 && isStore(sources[0]))
}

// serveLive serves the page of a store, or of proxies and files, until a signal comes.
func (r *reporting) serveLive(cmd *cobra.Command, ln net.Listener, sources []string, targets analysis.Targets) error {
	scope, err := r.query(time.Now())
	if err != nil {
		return err
	}
	reader := admin.Reader{Names: sourceNames(sources), Targets: targets, Now: time.Now}
	if !scope.Until.IsZero() {
		if scope.Since.IsZero() {
			scope.Since = scope.Until.Add(-24 * time.Hour)
		}
		reader.From, reader.To = scope.Since, scope.Until
	}
	collectNearBudget()
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	switch {
	case len(sources) == 1 && isStore(sources[0]):
		reader.Source, err = openStore(ctx, sources[0])
		reader.Source = store.Scoped(reader.Source, scope)
	case slices.ContainsFunc(sources, isStore):
		err = errors.New("--serve follows either a store or admin listeners; give the store alone, since it has what the proxies write to it")
	default:
		var fleet *follow.Fleet
		fleet, err = followSources(ctx, cmd, sources, scope)
		reader.Source, reader.Followed = fleet, fleet.Followed
	}
	if err != nil {
		return err
	}
	reader.Scope = scope
	r.warn(cmd, troubles(ctx, reader))
	return servePage(cmd, ln, admin.Of(reader))
}

func followSources(ctx context.Context, cmd *cobra.Command, sources []string, scope store.Query) (*follow.Fleet, error) {
	urls, files := splitSources(sources)
	fleet, err := adminClient().Follow(urls, store.NewMemory(followedRequests, followedBytes), scope, time.Now)
	if err != nil {
		return nil, err
	}
	for _, path := range files {
		if err := addFile(cmd, fleet, path); err != nil {
			return nil, err
		}
	}
	ready := make(chan struct{})
	go fleet.Run(ctx, ready)
	select {
	case <-ready:
	case <-time.After(firstRound):
	}
	return fleet, nil
}

func addFile(cmd *cobra.Command, fleet *follow.Fleet, path string) error {
	if path == "-" {
		return fleet.AddFile(sourceName(path), cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if _, port, _ := net.SplitHostPort(path); err != nil && port != "" {
		return fmt.Errorf("%w; for an admin listener, write http://%s", err, path)
	} else if err != nil {
		return err
	}
	defer file.Close()
	return fleet.AddFile(path, file)
}

// troubles returns what is wrong at the start. None of it stops the page, since a source may yet come, and a label with it.
func troubles(ctx context.Context, reader admin.Reader) (warnings []string) {
	if reader.Followed != nil {
		for _, f := range reader.Followed() {
			if f.Error != "" {
				warnings = append(warnings, fmt.Sprintf("%s: %s; the page goes on trying", f.Name, f.Error))
			}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, firstRound)
	defer cancel()
	labels, err := reader.Source.Labels(ctx)
	if err != nil {
		return append(warnings, err.Error()+"; the page goes on trying")
	}
	used := append(slices.Sorted(maps.Keys(reader.Scope.Where)), reader.Scope.By...)
	if err := store.CheckNames(used, append(store.BuiltInNames(), labels...)); err != nil {
		warnings = append(warnings, "so far "+err.Error())
	}
	return warnings
}
