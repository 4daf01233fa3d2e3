//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"ttftproxy/test/rig"
	"ttftproxy/test/stores"
)

// The last is ttftproxy with --store.
var targets = []string{"direct", "nginx", "ttftproxy", "stored"}

const nginxConfig = `daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr;
events { worker_connections 16384; }
http {
  access_log off; client_max_body_size 0; keepalive_requests 1000000;
  client_body_temp_path %[1]s; proxy_temp_path %[1]s; fastcgi_temp_path %[1]s; uwsgi_temp_path %[1]s; scgi_temp_path %[1]s;
  upstream vllm { server %[3]s; keepalive 256; keepalive_requests 1000000; }
  server {
    listen %[2]s backlog=4096;
    location / {
      proxy_pass http://vllm; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_buffering off; proxy_request_buffering off;
    }
  }
}`

// target is one way to reach the upstream.
type target struct {
	name, address  string
	admin, records string       // of ttftproxy
	process        *rig.Process // nil for the direct connection
}

// with runs a fresh process of that name on the given cores, for one workload.
func (l *lab) with(name, cores string, run func(*target) error, env ...string) (err error) {
	t, upstream := &target{name: name, address: rig.FreeAddress()}, l.upstream.address
	file, config, args := filepath.Join(l.dir, name+".conf"), "", []string{"-c", cores}
	switch name {
	case "direct":
		t.address = upstream
		return run(t)
	case "nginx":
		config, args = fmt.Sprintf(nginxConfig, l.dir, t.address, upstream), append(args, "nginx", "-e", "stderr", "-c", file)
	default:
		t.admin, t.records = rig.FreeAddress(), filepath.Join(l.dir, "records.jsonl")
		defer os.Remove(t.records)
		args = append(args, l.binary, "--upstream", upstream, "--listen", t.address, "--admin-listen", t.admin, "--label", "team=X-Team", "--record", t.records)
		if name == "stored" {
			store, err := l.storeURL()
			if err != nil {
				return err
			}
			args = append(args, "--store", store)
		}
	}
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return err
	}
	if t.process, err = rig.Start(env, "taskset", args...); err != nil {
		return err
	}
	if err := t.process.Ready(t.url()+"/metrics", 10*time.Second); err != nil {
		return err
	}
	defer t.process.Stop() //nolint:errcheck // the others end by the signal
	if err := run(t); err != nil {
		return fmt.Errorf("%w\n%.2000s", err, t.process.Output())
	}
	if name == "stored" {
		return t.expectAny("ttftproxy_store_lines_written_total")
	}
	return nil
}

// storeURL starts the store if it is not running. It shares the load's core.
func (l *lab) storeURL() (url string, err error) {
	if l.store == nil {
		if l.store, err = stores.NewServer(filepath.Join(l.dir, "store")); err != nil {
			l.store = nil
			return "", err
		}
	}
	return l.store.URL("bench"), nil
}

func (l *lab) stopStore() {
	if l.store != nil {
		_ = l.store.Stop() // it ends by the signal
	}
}

// expectAny fails if a target is ttftproxy and one of its counters is 0, since the work that was to be measured was then not done.
func (t *target) expectAny(counter string) error {
	if t.admin == "" {
		return nil
	}
	series, err := rig.Scrape("http://" + t.admin)
	if err == nil && series.Sum(counter, "") == 0 {
		err = fmt.Errorf("%s is 0", counter)
	}
	return err
}

// warmUp is how long a load must run for the target to do all its work. With no prices, the ledger begins 8 s late.
func (t *target) warmUp() time.Duration {
	if t.admin == "" {
		return time.Second
	}
	return 9 * time.Second
}

func (t *target) url() string { return "http://" + t.address }

// cpu is the time that the process's threads have run, in the kernel too.
func (t *target) cpu() (total time.Duration) {
	if t.process == nil {
		return 0
	}
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", t.process.Cmd.Process.Pid))
	for _, thread := range threads {
		text, _ := os.ReadFile(thread)
		first, _, _ := strings.Cut(string(text), " ")
		ns, _ := strconv.ParseInt(first, 10, 64)
		total += time.Duration(ns)
	}
	return total
}

// memory reads VmRSS, the resident set, or VmHWM, its peak, in KB.
func (t *target) memory(field string) (kb float64) {
	if t.process == nil {
		return 0
	}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", t.process.Cmd.Process.Pid))
	if m := regexp.MustCompile(field + `:\s*(\d+)`).FindSubmatch(text); m != nil {
		kb, _ = strconv.ParseFloat(string(m[1]), 64)
	}
	return kb
}
