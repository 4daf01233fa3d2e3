//go:build linux

package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"ttftproxy/test/rig"
)

var targets = []string{"direct", "nginx", "haproxy", "httputil", "ttftproxy"}

const nginxConfig = `daemon off; master_process off; pid %[1]s/nginx.pid; error_log stderr;
events { worker_connections 16384; }
http {
  access_log off; keepalive_requests 1000000;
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

const haproxyConfig = `global
  nbthread 1
  maxconn 4000
listen vllm
  mode http
  option http-no-delay
  http-reuse always
  timeout connect 5s
  timeout client 10m
  timeout server 10m
  bind %s
  server vllm %s
`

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
	case "haproxy":
		config, args = fmt.Sprintf(haproxyConfig, t.address, upstream), append(args, "haproxy", "-db", "-f", file)
	case "httputil":
		self, _ := os.Executable()
		args = append(args, self, "-httputil", t.address, upstream)
	default:
		t.admin, t.records = rig.FreeAddress(), filepath.Join(l.dir, "records.jsonl")
		defer os.Remove(t.records)
		args = append(args, l.binary, "--upstream", upstream, "--listen", t.address, "--admin-listen", t.admin, "--label", "team=X-Team", "--record", t.records)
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
	return nil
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

type bufferPool struct{ sync.Pool }

func (p *bufferPool) Get() []byte {
	if b, ok := p.Pool.Get().(*[32 << 10]byte); ok {
		return b[:]
	}
	return make([]byte, 32<<10)
}

func (p *bufferPool) Put(b []byte) { p.Pool.Put((*[32 << 10]byte)(b)) }

func serveHTTPUtil(listen, upstream string) error {
	if upstream == "" {
		return errors.New("-httputil needs LISTEN and UPSTREAM")
	}
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: upstream})
	proxy.FlushInterval, proxy.BufferPool = -1, &bufferPool{}
	proxy.Transport = &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
	return http.ListenAndServe(listen, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Without this, a reply that begins at once can close the request's body under the transport, which breaks the stream.
		_ = http.NewResponseController(w).EnableFullDuplex()
		proxy.ServeHTTP(w, r)
	}))
}
