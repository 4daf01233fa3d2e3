package rig

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"ttftproxy/internal/record"
)

// Build compiles the proxy into dir, as a release does, and returns its path.
func Build(dir string) (string, error) {
	binary := filepath.Join(dir, "ttftproxy")
	cmd := exec.Command("go", "build", "-o", binary, "./cmd/ttftproxy")
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("go build: %w\n%s", err, out)
	}
	return binary, nil
}

// Proxy is a running ttftproxy.
type Proxy struct {
	*Process
	URL, Admin, RecordFile string
}

// StartProxy starts the proxy, recording to recordFile if that is not empty. It returns once the
// proxy has tried to read the upstream's metrics.
func StartProxy(binary, upstream, recordFile string, env ...string) (*Proxy, error) {
	listen, admin := FreeAddress(), FreeAddress()
	process, err := Start(env, binary, "--upstream", upstream, "--listen", listen, "--admin-listen", admin, "--record", recordFile)
	if err != nil {
		return nil, err
	}
	p := &Proxy{process, "http://" + listen, "http://" + admin, recordFile}
	return p, p.Ready(p.URL+"/metrics", 10*time.Second)
}

// Records stops the proxy and returns the requests in its record file.
func (p *Proxy) Records() (records []*record.Request, err error) {
	if err := p.Stop(); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, p.Output())
	}
	text, err := os.ReadFile(p.RecordFile)
	for line := range bytes.Lines(text) {
		if bytes.Contains(line, []byte(`"kind":"request"`)) {
			r := &record.Request{}
			if err := json.Unmarshal(line, r); err != nil {
				return nil, err
			}
			records = append(records, r)
		}
	}
	return records, err
}

// Series are the samples of one scrape, by their name and labels as written.
type Series map[string]float64

// Scrape reads the /metrics of a server.
func Scrape(baseURL string) (Series, error) {
	text, err := Get(baseURL + "/metrics")
	series := Series{}
	for line := range strings.Lines(string(text)) {
		if i := strings.LastIndexByte(line, ' '); i > 0 && line[0] != '#' {
			series[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return series, err
}

// Sum adds up the series of that name which have the label, written as name="value", or any if it is empty.
func (s Series) Sum(name, label string) (sum float64) {
	for key, v := range s {
		if found, labels, _ := strings.Cut(key, "{"); found == name && strings.Contains(labels, label) {
			sum += v
		}
	}
	return sum
}

// Since subtracts an earlier scrape.
func (s Series) Since(before Series) Series {
	change := Series{}
	for key, v := range s {
		change[key] = v - before[key]
	}
	return change
}

// MeanMs is the mean of a histogram or summary in seconds, in milliseconds.
func (s Series) MeanMs(name, label string) float64 {
	return 1e3 * s.Sum(name+"_sum", label) / s.Sum(name+"_count", label)
}

// DependOnSource looks at every folder of the checkout, once. go test repeats a cached pass unless something that
// the test itself looked at has changed, and it knows nothing of a program that the test built.
var DependOnSource = sync.OnceFunc(func() {
	_ = filepath.WalkDir(Root(), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return filepath.SkipDir
		}
		return err
	})
})
