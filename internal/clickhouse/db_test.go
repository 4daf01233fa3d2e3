package clickhouse

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"ttftproxy/internal/record"
	"ttftproxy/internal/store"
)

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for address, want := range map[string]string{
		"http://ann:horse@host/db":                      "a store's URL is clickhouse://",
		"clickhouse://ann:horse#1@host/db":              "percent-encoded",
		"clickhouse://ann:12/horse@host/db":             "must end in a database",
		"clickhouse://ann:horse@host":                   "must end in a database",
		"clickhouse://ann:horse@host/a`b":               "must end in a database",
		"clickhouse://ann:horse@:9000/db":               "a store's URL is clickhouse://",
		"clickhouse://host/db?password=horse":           "the only parameters",
		"clickhouse://host/db?password=a@horse":         "the only parameters",
		"clickhouse://host/db?secure=horse":             "the only parameters",
		"clickhouse://host/db?secure=false&ca_file=a":   "the only parameters",
		"clickhouse://ann:horse@host/db?ca_file=absent": "ca_file: open absent",
		"clickhouse://ann:horse@host/db?ca_file=db.go":  "holds no PEM certificate",
	} {
		_, err := Open(address, "")
		if said := fmt.Sprint(err); !strings.Contains(said, want) || strings.Contains(said, "horse") || (IsURL(address) && strings.Contains(Name(address), "horse")) {
			t.Errorf("%s, called %s, gives %v; want %q", address, Name(address), err, want)
		}
	}
}

// What is stored must mean the same to every later release. If this fails, the tables need their next version.
func TestStoredKeysNeverChange(t *testing.T) {
	r := request(1, time.Unix(1_800_000_000, 0))
	r.Phases, r.Labels = &record.Phases{Queue: new(7.0)}, map[string]string{"team": "chat"}
	r.Causes, r.Reuse = &record.Causes{OwnPrompt: new(5.0)}, &record.Reuse{Evicted: 3}
	stored, err := newRow(r, nil)
	got := fmt.Sprint(stored.key, stored.ids, sorter{}.seriesOf(stored).id, stored.figures, stored.amounts, err)
	if want := "15513480833312078282 [16198500726300335975] 14388823929714880642 " +
		"[3813953024 3108339270 3561356943 3657326080 2494420480 2250552832 527057408] [1 21 500 1 7 5 3] <nil>"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestNoTwoFiguresShareAKey(t *testing.T) {
	var names []figureName
	for _, f := range requestFigures {
		names = append(names, f.name)
	}
	for _, f := range engineFigures {
		names = append(names, f.name)
	}
	for _, outcome := range []record.Outcome{
		record.OK, record.HTTPError, record.StreamError, record.Truncated, record.ClientGone, record.Unreachable, record.Timeout, record.Refused, record.Shutdown, record.Unread,
	} {
		names = append(names, outcomeName(outcome))
		if spared := strings.Contains(hasOutcome(store.Failed), "'"+string(outcome)+"'"); spared == outcome.Failed() {
			t.Errorf("SQL and Go differ on whether %s is a failure", outcome)
		}
	}
	seen := map[figureName]bool{}
	for i, name := range names {
		if seen[name] {
			t.Errorf("figure %d has the key of an earlier one", i)
		}
		seen[name] = true
	}
}

func TestLabelsThatMultiplyMakeABoundedNumberOfSeries(t *testing.T) {
	all, ids := sorter{}, map[uint64]bool{}
	var last *series
	for i := range 50_000 {
		r := &row{traits: traits{labelNames: []string{"app", "org", "team"}, labelValues: []string{fmt.Sprint(i % 41), fmt.Sprint(i % 97), fmt.Sprint(i % 3)}}}
		last = all.seriesOf(r)
		ids[last.id] = true
	}
	if len(ids) > 2*mostSeries || fmt.Sprint(last.wide, last.labelNames) != "[org] [app team]" {
		t.Errorf("%d series, the last with %v and without %v", len(ids), last.labelNames, last.wide)
	}
}
