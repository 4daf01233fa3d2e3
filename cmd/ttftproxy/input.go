package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ttftproxy/internal/admin"
	"ttftproxy/internal/clickhouse"
	"ttftproxy/internal/foreign"
	"ttftproxy/internal/plan"
	"ttftproxy/internal/record"
	"ttftproxy/internal/secret"
	"ttftproxy/internal/store"
)

// The variables that hold a command's credentials.
const tokenVariable, vllmKeyVariable, openAIKeyVariable = "TTFTPROXY_ADMIN_BEARER_TOKEN", "VLLM_API_KEY", "OPENAI_API_KEY"

// input holds the flags of the commands that read records.
type input struct {
	formats                     []string // the first is the default
	format, since, until, model string
	where, by                   []string
	keepLedger, bare            bool
	traces                      bool // requests without latencies will do
	keep                        func(*record.Request) bool
	id                          string // of the one request that is wanted, if only one is
	copyTo                      *store.Memory
	stdinUsed                   bool
}

func (a *input) addFormatFlag(cmd *cobra.Command, formats ...string) {
	a.formats = formats
	cmd.Flags().StringVar(&a.format, "format", formats[0], a.formatList())
}

func (a *input) formatList() string {
	last := len(a.formats) - 1
	return strings.Join(a.formats[:last], ", ") + " or " + a.formats[last]
}

func (a *input) addFilterFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.since, "since", "", "only requests since this `time`: a duration before now, such as 90m, or 2026-01-31T09:00:00Z")
	cmd.Flags().StringVar(&a.until, "until", "", "only requests that started before this `time`")
	cmd.Flags().StringVar(&a.model, "model", "", "only requests to this `model`")
	cmd.Flags().StringArrayVar(&a.where, "where", nil, "only requests with this `LABEL=VALUE`; also model, endpoint and instance; may be repeated")
}

func (a *input) addByFlag(cmd *cobra.Command) {
	cmd.Flags().StringSliceVar(&a.by, "by", nil, "give the figures for each value of this `label`, or of model, endpoint or instance (default every label)")
}

func (a *input) query(now time.Time) (q store.Query, err error) {
	if !slices.Contains(a.formats, a.format) {
		return q, fmt.Errorf("--format: %q is not %s", a.format, a.formatList())
	}
	q = store.Query{Where: map[string]string{}, By: a.by}
	if a.model != "" {
		q.Where[store.ByModel] = a.model
	}
	if err := q.AddConditions(a.where); err != nil {
		return q, fmt.Errorf("--where: %w", err)
	}
	since, badSince := parseTime("--since", a.since, now)
	until, badUntil := parseTime("--until", a.until, now)
	q.Since, q.Until, err = since, until, cmp.Or(badSince, badUntil)
	if err == nil && !until.IsZero() && !until.After(since) {
		err = errors.New("--until must be later than --since")
	}
	return q, err
}

// parseTime returns zero for no text.
func parseTime(flag, text string, now time.Time) (time.Time, error) {
	if ago, err := time.ParseDuration(text); err == nil && ago > 0 {
		return now.Add(-ago), nil
	}
	at, err := store.ParseInstant(text)
	if err != nil && text != "" {
		return at, fmt.Errorf("%s: %q is neither a duration, such as 90m or 48h, nor a time with its zone, such as 2026-01-31T09:00:00Z", flag, text)
	}
	return at, nil
}

// load reads files, standard input ("-"), admin listeners and stores into one table, and selects from it.
func (a *input) load(cmd *cobra.Command, sources ...string) (*store.Selection, error) {
	query, err := a.query(time.Now())
	if err != nil {
		return nil, err
	}
	collectNearBudget()
	data := store.NewTable(query)
	data.Keep, data.KeepLedger, data.Bare, data.Copy = a.keep, a.keepLedger, a.bare, a.copyTo
	proxies, others := splitSources(sources)
	for _, source := range others {
		if isStore(source) {
			err = a.readStore(cmd, data, source, len(sources) == 1)
		} else {
			err = a.read(cmd, data, source)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := a.readProxies(cmd, data, proxies, len(others) > 0); err != nil {
		return nil, err
	}
	data.Lighten()
	debug.FreeOSMemory() // what reading took, before the analysis takes its own
	selection := data.Finish().Select(query)
	if err := selection.Check(); err != nil {
		return nil, fmt.Errorf("%s: %w", strings.Join(sourceNames(sources), ", "), err)
	}
	return selection, nil
}

func (a *input) read(cmd *cobra.Command, data *store.Table, source string) error {
	var in io.Reader
	var size int64
	switch {
	case source == "-" && a.stdinUsed:
		return errors.New("standard input can be read only once")
	case source == "-":
		in, a.stdinUsed = cmd.InOrStdin(), true
	case strings.HasPrefix(source, "http://") || strings.HasPrefix(source, "https://"):
		reply, err := fetchRecords(cmd, source, a.keep != nil)
		if err != nil {
			return err
		}
		defer reply.Body.Close()
		in = secret.Of(append(secret.InURL(source), os.Getenv(tokenVariable))...).Reader(reply.Body)
		if held, err := store.ParseInstant(reply.Header.Get(admin.HeldSinceHeader)); err == nil && a.keep == nil && held.After(data.Scope.Since) {
			data.Warnings = append(data.Warnings, fmt.Sprintf("requests that ended before %s are left out: %s gives only its latest. Its page, or a record file, has the figures of all",
				held.Format(time.RFC3339), sourceName(source)))
		}
	default:
		file, err := os.Open(source)
		if _, port, _ := net.SplitHostPort(source); err != nil && port != "" {
			return fmt.Errorf("%w; for an admin listener, write http://%s", err, source)
		}
		if err != nil {
			return err
		}
		defer file.Close()
		if info, err := file.Stat(); err == nil {
			size = info.Size()
		}
		in = file
	}
	if isTerminal(cmd.ErrOrStderr()) {
		line := newProgress(cmd.ErrOrStderr())
		defer line.clear()
		in = &readingBar{Reader: in, line: line, size: size}
	}
	file, err := foreign.Open(sourceName(source), in)
	if err != nil {
		return err
	}
	if err := file.CheckMeasured(); err != nil && !a.traces {
		return err
	}
	return file.AddTo(data)
}

// sourceName is what messages and pages call a source.
func sourceName(source string) string {
	if source == "-" {
		return "standard input"
	}
	if isStore(source) {
		return clickhouse.Name(source)
	}
	if address, err := url.Parse(source); err == nil && address.Host != "" {
		return address.Scheme + "://" + address.Host + address.EscapedPath() // the rest may be a credential
	}
	return source
}

func sourceNames(sources []string) (names []string) {
	for _, source := range sources {
		names = append(names, sourceName(source))
	}
	return names
}

// fetchRecords asks for the older slow requests too if single requests are wanted, and not figures.
func fetchRecords(cmd *cobra.Command, adminURL string, withSlow bool) (*http.Response, error) {
	address, err := url.Parse(adminURL)
	if err != nil {
		return nil, err
	}
	address.RawQuery, address.Path = "", strings.TrimSuffix(strings.TrimRight(address.Path, "/"), "/api/records")+"/api/records"
	if withSlow {
		address.RawQuery = "slow"
	}
	req, err := http.NewRequestWithContext(cmd.Context(), http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	if token := os.Getenv(tokenVariable); token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := (&http.Client{Timeout: time.Minute}).Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	resp.Body.Close()
	hint := "is that the admin listener (port 8081 by default), not the main one?"
	if resp.StatusCode == http.StatusUnauthorized {
		hint = "set " + tokenVariable + " to its token"
	}
	return nil, fmt.Errorf("%s answered %d %s: %s", sourceName(address.String()), resp.StatusCode, http.StatusText(resp.StatusCode), hint)
}

// checkTargets returns an error if one is for a label that no request has.
func checkTargets(targets []plan.Target, s *store.Selection) error {
	for _, t := range targets {
		if err := store.CheckNames(slices.Sorted(maps.Keys(t.Where)), s.Names()); err != nil {
			return fmt.Errorf("--slo: %w", err)
		}
	}
	return nil
}
