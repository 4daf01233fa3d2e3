//go:build lab

package clickhouse

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"iter"
	"maps"
	"math"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	driver "github.com/ClickHouse/clickhouse-go/v2"

	"ttftproxy/internal/analysis"
	"ttftproxy/internal/engine"
	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
	"ttftproxy/test/rig"
	"ttftproxy/test/stores"
)

// fleet has four replicas for 25 minutes, across a midnight.
var fleet = stores.Fleet{Replicas: 4, Start: time.Date(2026, 3, 1, 23, 47, 0, 0, time.UTC), Round: 150 * time.Second, OddReplica: 2, OddRound: 6}

var fleetFile = sync.OnceValue(func() []byte {
	var file bytes.Buffer
	recordings, err := stores.Record()
	for round := 0; round < 10 && err == nil; round++ {
		_, err = fleet.Write(&file, recordings, round)
	}
	if err != nil {
		panic(err)
	}
	return file.Bytes()
})

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, db *DB, file []byte) Loaded {
	t.Helper()
	loaded, err := db.Load(t.Context(), "records", bytes.NewReader(file))
	must(t, err)
	return loaded
}

func fileOf(requests ...*record.Request) []byte {
	var file bytes.Buffer
	for _, r := range requests {
		_ = json.NewEncoder(&file).Encode(r)
	}
	return file.Bytes()
}

func fromFile(t *testing.T, file []byte, q store.Query) *store.Selection {
	t.Helper()
	table := store.NewTable(q)
	table.Keep, table.Copy = func(*record.Request) bool { return true }, store.NewLines(1<<20, 1<<30)
	must(t, table.Read("records", bytes.NewReader(file)))
	return table.Finish().Select(q)
}

func fromStore(t *testing.T, db *DB, q store.Query, mostLines int) *store.Selection {
	t.Helper()
	table := store.NewTable(q)
	must(t, db.ReadOrSum(t.Context(), table, q, mostLines))
	return table.Finish().Select(q)
}

func number(t *testing.T, db *DB, sql string) (n uint64) {
	t.Helper()
	must(t, db.query(t.Context(), sql, nil, &n))
	return n
}

// differences compares two values as JSON. Percentiles and maxima may differ by a share, and other numbers by their rounding.
func differences(got, want any, share float64) (found []string) {
	var walk func(path string, got, want any)
	walk = func(path string, got, want any) {
		switch w := want.(type) {
		case map[string]any:
			g, _ := got.(map[string]any)
			for _, key := range slices.Compact(slices.Sorted(slices.Values(append(sortedKeys(w), sortedKeys(g)...)))) {
				walk(path+"."+key, g[key], w[key])
			}
			return
		case []any:
			if g, _ := got.([]any); len(g) == len(w) {
				for i := range w {
					walk(fmt.Sprint(path, ".", i), g[i], w[i])
				}
				return
			}
		case float64:
			allowed := 1e-6
			if slices.Contains([]string{".p50", ".p90", ".p95", ".p99", ".max"}, filepath.Ext(path)) {
				allowed = max(allowed, share)
			}
			if g, is := got.(float64); is && math.Abs(g-w) <= 0.0011+allowed*math.Abs(w) {
				return
			}
		default:
			if got == want {
				return
			}
		}
		found = append(found, fmt.Sprintf("%s is %.200s, want %.200s\n", path, fmt.Sprint(got), fmt.Sprint(want)))
	}
	plain := func(v any) (decoded any) {
		text, _ := json.Marshal(v)
		_ = json.Unmarshal(text, &decoded)
		return decoded
	}
	walk("", plain(got), plain(want))
	return found[:min(len(found), 8)]
}

// figuresOf is all that totals can give. Its percentiles are those of histograms, as the store's are.
func figuresOf(s *store.Selection, names ...string) map[string]any {
	rough := func(t *store.Tally) analysis.Summary {
		t.TTFT.Roughen()
		t.TPOT.Roughen()
		t.E2E.Roughen()
		t.Fates[record.New], t.Fates[record.Elsewhere] = t.Fates[record.New]+t.Fates[record.Elsewhere], 0
		return analysis.Summarize(t)
	}
	total := s.Total()
	figures := map[string]any{"all": rough(total), "models": s.Count(func(k *store.Kind) string { return k.Model })}
	for instance, tally := range s.ByInstance() {
		figures["replica "+instance] = rough(tally)
	}
	for _, name := range names {
		groups := s.By(name)
		for _, value := range groups.Values {
			figures[name+"="+value] = rough(groups.Tallies[value])
		}
	}
	figures["from"], figures["seconds"] = store.Time(total.From), math.Round((total.To-total.From)/1e3)
	return figures
}

func minute(n float64) time.Time { return fleet.Start.Add(time.Duration(n * float64(time.Minute))) }

func TestAFleetInTheStore(t *testing.T) {
	onBoth(t, func(t *testing.T, db *DB) {
		file := fleetFile()
		lines, half := bytes.Count(file, []byte("\n")), len(file)/2+bytes.IndexByte(file[len(file)/2:], '\n')+1
		first := load(t, db, file[:half])
		if rest := load(t, db, slices.Concat(file, file[half:])); first.Added+rest.Added != lines || rest.Present != lines {
			t.Fatalf("of %d lines, %+v and then %+v", lines, first, rest)
		}
		if stored := number(t, db, "SELECT count() FROM "+db.lines()); int(stored) != lines {
			t.Fatalf("%d lines are stored, want %d", stored, lines)
		}
		for name, test := range map[string]func(*testing.T, *DB){
			"reports as its file does": sameReport, "has its file's totals": sameTotals, "has its file's chart": sameChart,
			"diagnoses the slowest stretch": slowestStretch, "lists as its file does": sameList, "explains by any id": sameExplanation,
			"gives all of a window or none": allOrNone,
		} {
			t.Run(name, func(t *testing.T) { test(t, db) })
		}
	})
}

func sameReport(t *testing.T, db *DB) {
	for _, q := range []store.Query{{}, {Since: minute(14), Until: minute(19), Where: map[string]string{"team": "chat"}}} {
		got, want := fromStore(t, db, q, 1e6), fromFile(t, fleetFile(), q)
		if found := differences(analysis.Analyze(got, analysis.Targets{}), analysis.Analyze(want, analysis.Targets{}), 0); len(found) > 0 || len(got.Rows) == 0 {
			t.Errorf("%+v, of %d requests: %s", q, len(got.Rows), found)
		}
	}
}

func sameTotals(t *testing.T, db *DB) {
	for _, q := range []store.Query{
		{}, {Since: minute(1.3), Until: minute(24.1)}, {Since: minute(5), Until: minute(9)}, {Outcome: string(record.OK)},
		{Where: map[string]string{"team": "chat"}}, {Where: map[string]string{store.ByInstance: stores.Replica(2), store.ByEndpoint: "chat"}},
	} {
		got, names := fromStore(t, db, q, 200), []string{"team", store.ByModel}
		if found := differences(figuresOf(got, names...), figuresOf(fromFile(t, fleetFile(), q), names...), 0.044); len(found) > 0 || !got.Summed || got.Total().Ended == 0 {
			t.Errorf("%+v, summed %v: %s", q, got.Summed, found)
		}
	}
}

func sameChart(t *testing.T, db *DB) {
	// The request of the day before makes the window long enough for the totals' slots.
	early := fileOf(request(0, fleet.Start.Add(-20*time.Hour)))
	long := *db
	long.database += "_long"
	load(t, &long, slices.Concat(early, fleetFile()))
	for db, from := range map[*DB]time.Time{db: fleet.Start, &long: fleet.Start.Add(-20 * time.Hour)} {
		chart := func(s *store.Selection) (figures []any) {
			slots, _ := s.Slots(from, minute(28))
			var engine store.EngineTally
			for _, slot := range slots {
				slot.TTFT.Roughen()
				slot.TPOT.Roughen()
				figures = append(figures, []any{slot.Start, slot.Outcomes, slot.TTFT.Summary(), slot.TPOT.Summary()})
				engine.TTFT.Merge(slot.Engine.TTFT)
				engine.EdgeITL.Merge(slot.Engine.EdgeITL)
			}
			return append(figures, math.Round(engine.TTFT.Mean()), engine.EdgeITL.Quantile(0.9))
		}
		q := store.Query{Since: from}
		if found := differences(chart(fromStore(t, db, q, 200)), chart(fromFile(t, slices.Concat(early, fleetFile()), q)), 0.044); len(found) > 0 {
			t.Errorf("from %v: %s", from, found)
		}
	}
}

func slowestStretch(t *testing.T, db *DB) {
	s := fromStore(t, db, store.Query{}, 2000)
	r := analysis.Diagnose(s, analysis.Targets{})
	all := fromFile(t, fleetFile(), store.Query{})
	slowest := slices.MaxFunc(all.Rows, func(a, b *store.Row) int { return cmp.Compare(a.TTFT, b.TTFT) })
	if len(s.Rows) > 2000 || r.Requests != len(all.Rows) || s.Find(slowest.ID.String()) == nil {
		t.Errorf("%d rows of %d requests; the slowest is %v", len(s.Rows), r.Requests, s.Find(slowest.ID.String()))
	}
	if len(r.Incidents) == 0 || r.Waterfall.Slowest != nil || !strings.Contains(strings.Join(r.Warnings, "\n"), "only of the slowest of that time") {
		t.Errorf("incidents %v, slowest 5%% %v, warnings %q", r.Incidents, r.Waterfall.Slowest, r.Warnings)
	}
}

func sameList(t *testing.T, db *DB) {
	files, q := fromFile(t, fleetFile(), store.Query{}).Source(), store.Query{Since: minute(3), Where: map[string]string{"team": "chat"}}
	for sort, key := range store.SortKeys {
		for _, l := range []store.Listing{{Sort: sort, Offset: 7, Limit: 40}, {Sort: sort, Ascending: true, Limit: 1200}} {
			keys := func(source store.Source) (keys []string) {
				requests, total, err := source.List(t.Context(), q, l)
				must(t, err)
				for _, r := range requests {
					keys = append(keys, fmt.Sprintf("%.0f", key(r)))
				}
				return append(keys, fmt.Sprint(total))
			}
			if got, want := keys(db), keys(files); !slices.Equal(got, want) || len(got) < 41 {
				t.Errorf("%+v: got %.300s, want %.300s", l, fmt.Sprint(got), fmt.Sprint(want))
			}
		}
	}
	if names, err := db.Labels(t.Context()); err != nil || !slices.Equal(names, []string{"team"}) {
		t.Errorf("labels %q, %v", names, err)
	}
}

func sameExplanation(t *testing.T, db *DB) {
	all := fromFile(t, fleetFile(), store.Query{})
	r := slices.MaxFunc(all.Kept, func(a, b *record.Request) int { return len(a.WaitedFor) - len(b.WaitedFor) })
	want, err := analysis.Explain(all, all.Kept, r.ID)
	must(t, err)
	for _, id := range []string{r.ID, r.ID[:10], r.ID[:8] + "…", r.RequestID, r.ResponseID} {
		s, lines, err := db.Around(t.Context(), id)
		must(t, err)
		got, err := analysis.Explain(s, lines.Records(), id)
		must(t, err)
		if found := differences([]any{got.Request, got.WaitedFor, got.Delayed}, []any{want.Request, want.WaitedFor, want.Delayed}, 0); len(found) > 0 || len(lines.Ledger) == 0 {
			t.Errorf("by %s, with %d ledger lines: %s", id, len(lines.Ledger), found)
		}
	}
	if err := db.ReadAround(t.Context(), store.NewTable(store.Query{}), "nobody"); err == nil || !strings.Contains(err.Error(), `no request has "nobody"`) {
		t.Errorf("an unknown id gives %v", err)
	}
}

func allOrNone(t *testing.T, db *DB) {
	third, table := bytes.Count(fleetFile(), []byte("\n"))/3, store.NewTable(store.Query{})
	if err := db.Read(t.Context(), table, store.Query{}, third); !errors.Is(err, ErrTooMany) || len(table.All) > 0 {
		t.Errorf("%d requests, and %v", len(table.All), err)
	}
	for _, q := range []store.Query{{Where: map[string]string{store.ByInstance: stores.Replica(1)}}, {Since: minute(10), Until: minute(15)}} {
		table := store.NewTable(q)
		must(t, db.Read(t.Context(), table, q, third))
		if got, want := len(table.Finish().Select(q).Rows), len(fromFile(t, fleetFile(), q).Rows); got != want || got == 0 {
			t.Errorf("%+v has %d requests, want %d", q, got, want)
		}
	}
}

// many returns requests that are a second apart, so that some minutes of them span several slots.
func many(count int, change func(i int, r *record.Request)) (requests []*record.Request) {
	for i := range count {
		requests = append(requests, request(i, fleet.Start.Add(time.Duration(i)*time.Second)))
		change(i, requests[i])
	}
	return requests
}

func TestUsersTextStaysData(t *testing.T) {
	texts := []string{`it's`, `back\`, `\'`, `"`, "`", "?", "$1", "@p", "{x:String}", "nul\x00", "new\nline", "%", "é", `' OR '' = '`, "-- ", `\x41`, "A"}
	requests := many(3*len(texts), func(i int, r *record.Request) {
		text := texts[i%len(texts)]
		r.Labels, r.Model, r.Endpoint, r.Instance, r.RequestID = map[string]string{"team": text, text: "yes"}, text, text, text, text
	})
	onBoth(t, func(t *testing.T, db *DB) {
		load(t, db, fileOf(requests...))
		if again := load(t, db, fileOf(requests...)); again.Added > 0 {
			t.Errorf("a second load added %d lines", again.Added)
		}
		for _, text := range append(texts, "bad\xff\xfe") {
			want := 3
			if !slices.Contains(texts, text) {
				want = 0
			}
			q := store.Query{Where: map[string]string{"team": text, text: "yes", store.ByModel: text, store.ByEndpoint: text, store.ByInstance: text}}
			listed, total, err := db.List(t.Context(), q, store.Listing{Sort: "time", Limit: 10, ID: text})
			if summed := fromStore(t, db, q, 1).Total().Ended; err != nil || total != want || len(listed) != want || summed != want {
				t.Errorf("%q: %d listed of %d, and %d summed, want %d; %v", text, len(listed), total, summed, want, err)
			}
			if _, total, err := db.List(t.Context(), store.Query{Outcome: text}, store.Listing{Sort: "time", Limit: 1}); err != nil || total > 0 {
				t.Errorf("%d have the outcome %q; %v", total, text, err)
			}
			if _, lines, err := db.Around(t.Context(), text); err != nil || (len(lines.Requests) == 0) != (want == 0) {
				t.Errorf("%d requests are around %q; %v", len(lines.Requests), text, err)
			}
		}
	})
}

func TestALabelOfManyValuesCanBeFilteredAndCostsTheOthersNothing(t *testing.T) {
	file := fileOf(many(3000, func(i int, r *record.Request) {
		r.Labels = map[string]string{"user": fmt.Sprint("user-", i%500), "team": fmt.Sprint("team-", i%3)}
	})...)
	onBoth(t, func(t *testing.T, db *DB) {
		load(t, db, file)
		for _, q := range []store.Query{{}, {Where: map[string]string{"user": "user-7"}}, {Where: map[string]string{"user": "user-499", "team": "team-1"}}} {
			if found := differences(figuresOf(fromStore(t, db, q, 100), "team"), figuresOf(fromFile(t, file, q), "team"), 0.044); len(found) > 0 {
				t.Errorf("%+v: %s", q, found)
			}
		}
		s := fromStore(t, db, store.Query{}, 100)
		if users := s.By("user").Values; !slices.Equal(users, []string{store.Other}) || !strings.Contains(strings.Join(s.Notes(), "\n"), `by "user", all requests are under other`) {
			t.Errorf("users %q, notes %q", users, s.Notes())
		}
		if series := number(t, db, "SELECT count() FROM "+db.series()); series > 2*(mostValues+10) {
			t.Errorf("two days have %d series", series)
		}
	})
}

func TestHopsAreOneRequest(t *testing.T) {
	const served = 1500
	inner := many(served, func(i int, r *record.Request) { r.Instance = fmt.Sprint("replica-", i%5) })
	fronts := many(served+1, func(i int, r *record.Request) {
		r.ID, r.Instance, r.Dialect, r.Labels, r.Time = fmt.Sprint("front-", i), "front", engine.BalancerKind, map[string]string{"team": "chat"}, r.Time.Add(-5*time.Second)
		if i < served {
			r.UpstreamID, r.TTFT, r.Duration = inner[i].ID, new(*r.TTFT+2), new(*r.Duration+2)
		} else {
			r.Outcome, r.Status, r.TTFT = record.HTTPError, 502, nil
		}
	})
	onBoth(t, func(t *testing.T, db *DB) {
		load(t, db, fileOf(slices.Concat(inner, fronts)...))
		for _, q := range []store.Query{{}, {Where: map[string]string{"team": "chat"}}} {
			s := fromStore(t, db, q, 100)
			_, listed, err := db.List(t.Context(), q, store.Listing{Sort: "ttft", Limit: 1})
			if total := s.Total(); total.Ended != served+1 || total.Failed() != 1 || listed != served+1 || err != nil {
				t.Errorf("%+v: %d summed, %d failed, %d listed; %v", q, total.Ended, total.Failed(), listed, err)
			}
		}
		if notes := strings.Join(fromStore(t, db, store.Query{}, 100).Notes(), "\n"); !strings.Contains(notes, "leave out 1500 records of fronts") {
			t.Errorf("notes: %s", notes)
		}
		// All five replicas have too many lines, but one is read whole, with its requests' fronts.
		one := fromStore(t, db, store.Query{Where: map[string]string{store.ByInstance: "replica-3", "team": "chat"}}, 1000)
		if router := one.Total().Phases[record.Router]; one.Summed || len(one.Rows) != served/5 || router.Mean() != 2 {
			t.Errorf("summed %v, %d requests, router %v", one.Summed, len(one.Rows), router)
		}
	})
}

func TestOldDaysAreDroppedFromEveryTable(t *testing.T) {
	onBoth(t, func(t *testing.T, db *DB) {
		now := time.Now()
		load(t, db, fileOf(request(0, now.Add(-100*time.Hour)), request(1, now.Add(-47*time.Hour)), request(2, now)))
		must(t, db.dropOlder(t.Context(), 48*time.Hour))
		for _, sql := range []string{"SELECT count() FROM " + db.lines(), "SELECT count() FROM " + db.series(), "SELECT uniqExact(slot) FROM " + db.totals()} {
			if got := number(t, db, sql); got != 2 {
				t.Errorf("%s gives %d, want 2", sql, got)
			}
		}
	})
}

// forgetful stores the first batch of lines, and loses its answer.
type forgetful struct {
	server
	lost bool
}

func (f *forgetful) insert(ctx context.Context, table string, c columns, rows iter.Seq[[]any]) error {
	err := f.server.insert(ctx, table, c, rows)
	if err == nil && !f.lost && strings.Contains(table, "lines") {
		f.lost, err = true, io.ErrUnexpectedEOF
	}
	return err
}

func TestARetryAfterALostAnswerAddsNothingTwice(t *testing.T) {
	onBoth(t, func(t *testing.T, db *DB) {
		db.server = &forgetful{server: db.server}
		var rows []*row
		for _, r := range many(30, func(int, *record.Request) {}) {
			row, err := newRow(r, bytes.TrimSpace(fileOf(r)))
			must(t, err)
			rows = append(rows, row)
		}
		w := newInserter(db)
		if _, err := w.insert(t.Context(), rows[:20]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("the first attempt gives %v", err)
		}
		added, err := w.insert(t.Context(), rows)
		if summed := fromStore(t, db, store.Query{}, 1).Total().Ended; err != nil || added != 10 || summed != 30 {
			t.Errorf("added %d, and %d are summed; %v", added, summed, err)
		}
	})
}

func TestARetryWaitsForAnInsertThatIsStillRunning(t *testing.T) {
	db, r := open(t, debian.URL("overtaking"), ""), request(0, fleet.Start)
	stored, err := newRow(r, bytes.TrimSpace(fileOf(r)))
	must(t, err)
	w := newInserter(db)
	must(t, w.prepare(t.Context()))
	w.unanswered = "given-up"
	first, err := db.server.(native).conn.PrepareBatch(driver.Context(t.Context(), driver.WithQueryID(w.unanswered)), fmt.Sprintf("INSERT INTO %s (%s)", db.lines(), lineColumns.names()))
	must(t, err)
	if _, err := w.insert(t.Context(), []*row{stored}); err == nil || !strings.Contains(err.Error(), "already running") {
		t.Errorf("while the first runs, a retry gives %v", err)
	}
	must(t, errors.Join(first.Append(stored.columns()...), first.Send()))
	must(t, rig.Eventually(time.Minute, func() error {
		_, err := w.insert(t.Context(), []*row{stored})
		return err
	}))
	if lines := number(t, db, "SELECT count() FROM "+db.lines()); lines != 1 {
		t.Errorf("%d lines are stored", lines)
	}
}

func TestLoadKeepsWhatAFileWouldShow(t *testing.T) {
	nameless, running := request(0, fleet.Start), request(1, fleet.Start)
	nameless.Instance, running.Kind, running.Outcome = "", record.RunningKind, ""
	onBoth(t, func(t *testing.T, db *DB) {
		if _, _, err := db.Select(t.Context(), store.Query{}); !errors.Is(err, errNoTables) {
			t.Errorf("an empty store gives %v", err)
		}
		loaded := load(t, db, append(fileOf(nameless, running), `{"v":1,"kind":"later"}`+"\n"+`{"v":1,"kind":"req`...))
		instances := slices.Collect(maps.Keys(fromStore(t, db, store.Query{}, 10).ByInstance()))
		if loaded.Added != 1 || len(loaded.Warnings) != 2 || !slices.Equal(instances, []string{"records"}) {
			t.Errorf("%+v, of %q", loaded, instances)
		}
		_, err := db.Load(t.Context(), "old", bytes.NewReader(fileOf(request(2, time.Date(1969, 1, 1, 0, 0, 0, 0, time.UTC)))))
		if err == nil || !strings.HasPrefix(err.Error(), "old:1: a store takes times from 1970") {
			t.Errorf("a time before 1970 gives %v", err)
		}
	})
}

// behindTLS returns an address that leads to Debian's server, which is built without TLS, and the file of its certificate.
func behindTLS(t *testing.T) (address, caFile string) {
	web := httptest.NewTLSServer(nil)
	web.Close()
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), 0o600))
	ln, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: web.TLS.Certificates})
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	go func() {
		for client, err := ln.Accept(); err == nil; client, err = ln.Accept() {
			if server, err := net.Dial("tcp", debian.Native); err == nil {
				go relay(client, server)
				go relay(server, client)
			}
		}
	}()
	return ln.Addr().String(), caFile
}

func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	to.Close()
}

func TestTLSAndCredentials(t *testing.T) {
	secure, caFile := behindTLS(t)
	const wrong = "wrong-horse-battery"
	withPassword := url.UserPassword(stores.User, stores.Password).String()
	for _, c := range []struct{ url, password, failure string }{
		{withPassword + "@" + secure + "/db?ca_file=" + caFile, "", ""},
		{stores.User + "@" + debian.Native + "/db", stores.Password, ""},
		{withPassword + "@" + secure + "/db?secure=true", "", "certificate"},
		{stores.User + ":" + wrong + "@" + debian.Native + "/db", "", "Wrong password"},
		{stores.User + "@" + debian.Native + "/db", wrong, "Wrong password"},
		{withPassword + "@" + secure + "/db", "", "native port"},
	} {
		_, err := open(t, scheme+c.url, c.password).Version(t.Context())
		if said := fmt.Sprint(err); (err == nil) != (c.failure == "") || !strings.Contains(said, c.failure) || strings.Contains(said, "horse") {
			t.Errorf("%s gives %v, want %q", c.url, err, c.failure)
		}
	}
}
