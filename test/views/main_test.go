package views

import (
	"bufio"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"ttftproxy/export"
	"ttftproxy/internal/admin"
	"ttftproxy/internal/budget"
	"ttftproxy/internal/store"
	"ttftproxy/test/rig"
	"ttftproxy/timing"
)

var program = flag.String("binary", "", "test the program at this absolute `path`, in place of a build of the checkout")

func TestMain(m *testing.M) {
	flag.Parse()
	dir, err := os.MkdirTemp("", "views")
	if err == nil && *program == "" {
		*program, err = rig.Build(dir)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

// command returns what the program prints. It may end with any status but that of an error.
func command(t *testing.T, args ...string) string {
	t.Helper()
	rig.DependOnSource()
	var problems strings.Builder
	cmd := exec.CommandContext(t.Context(), *program, args...)
	cmd.Stderr = &problems
	out, _ := cmd.Output()
	if cmd.ProcessState.ExitCode() == 2 {
		t.Fatalf("%s: %s", args, &problems)
	}
	return string(out)
}

// served returns the address of report --serve.
func served(t *testing.T, args ...string) string {
	cmd := exec.CommandContext(t.Context(), *program, append([]string{"report", "--serve", "127.0.0.1:0"}, args...)...)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's end kills it
	greeting, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return regexp.MustCompile(`http://[\d.:]+`).FindString(greeting)
}

// savedData returns the data in a saved page.
func savedData(t *testing.T, args ...string) string {
	_, rest, _ := strings.Cut(command(t, append([]string{"report", "--format", "html"}, args...)...), `<script id="saved" type="application/json">`)
	data, _, _ := strings.Cut(rest, "</script>")
	return data
}

// live returns the admin listener of a proxy with the default limits, a minute after it has measured some traffic.
func live(t *testing.T, all *traffic, labels ...string) string {
	memory := store.NewMemory(10_000, budget.New(budget.Default).HistoryBytes())
	for _, r := range all.requests {
		memory.Ended(r)
	}
	for _, r := range all.engine {
		memory.Engine(r)
	}
	for _, r := range all.ledger {
		memory.Ledger(r)
	}
	exporter := export.New(export.Options{}, prometheus.NewRegistry())
	server := httptest.NewServer(admin.Live(admin.Proxy{
		Now: func() time.Time { return all.end.Add(time.Minute) }, Labels: labels, Memory: memory, Exporter: exporter,
		Meter: timing.NewMeter(midnight, exporter, timing.Options{}),
	}).Admin())
	t.Cleanup(server.Close)
	return server.URL
}

func get(t *testing.T, url string) string {
	t.Helper()
	reply, err := http.Get(url)
	check(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if check(t, err); reply.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s", url, body)
	}
	return string(body)
}
