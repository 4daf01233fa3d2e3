// Package rig starts the real programs that tests and experiments need: the proxy, the lab and
// Prometheus. Everything listens on loopback, on free ports, and is stopped by its process id.
package rig

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// Root returns a path in the checkout.
func Root(parts ...string) string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(append([]string{filepath.Dir(file), "..", ".."}, parts...)...)
}

// FreeAddress returns a loopback address that was free a moment ago.
func FreeAddress() string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	defer ln.Close()
	return ln.Addr().String()
}

// Process is a running program.
type Process struct {
	Cmd  *exec.Cmd
	done chan struct{}
	err  error

	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs a program with further environment variables, and collects its output.
func Start(env []string, name string, args ...string) (*Process, error) {
	p := &Process{Cmd: exec.Command(name, args...), done: make(chan struct{})}
	p.Cmd.Env, p.Cmd.Stdout, p.Cmd.Stderr, p.Cmd.WaitDelay = append(os.Environ(), env...), p, p, time.Second
	if err := p.Cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.err = p.Cmd.Wait()
		close(p.done)
	}()
	return p, nil
}

func (p *Process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.output.Len() > 1<<20 {
		p.output.Next(p.output.Len() / 2)
	}
	return p.output.Write(b)
}

// Output returns what the program has printed, or the last of it.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// Stop sends SIGTERM and returns how the program ended. After a minute it kills it.
func (p *Process) Stop() error {
	_ = p.Cmd.Process.Signal(syscall.SIGTERM) // it may have ended already
	select {
	case <-p.done:
	case <-time.After(time.Minute):
		_ = p.Cmd.Process.Kill()
		<-p.done
	}
	return p.err
}

// Ready waits until url answers 200. If it never does, the program is stopped.
func (p *Process) Ready(url string, patience time.Duration) error {
	var exited bool
	err := Eventually(patience, func() error {
		select {
		case <-p.done:
			exited = true
			return nil
		default:
			_, err := Get(url)
			return err
		}
	})
	if exited || err != nil {
		return fmt.Errorf("%s did not start: %w\n%s", p.Cmd.Path, errors.Join(err, p.Stop()), p.Output())
	}
	return nil
}

// Eventually calls try until it succeeds, and returns its last error if the time runs out.
func Eventually(patience time.Duration, try func() error) error {
	for end := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := try(); err == nil || time.Now().After(end) {
			return err
		}
	}
}

// Get returns the body of a successful GET.
func Get(url string) ([]byte, error) {
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Get(url)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: status %d: %s", url, resp.StatusCode, body)
	}
	return body, err
}
