//go:build unix

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"

	"ttftproxy/test/rig"
)

// picker is the routing guide's client, running. It reads a body on each line, and answers with a replica's admin address.
type picker struct {
	cmd      *exec.Cmd
	replicas []*rig.Proxy

	mu      sync.Mutex
	bodies  io.WriteCloser
	answers *bufio.Reader
}

func startPicker(replicas []*rig.Proxy) (*picker, error) {
	args := []string{"python", rig.Root("docs", "examples", "pick_replica.py")}
	for _, r := range replicas {
		args = append(args, r.Admin)
	}
	p := &picker{cmd: exec.Command(rig.Root("test", "vllm-lab", "vllm-lab"), args...), replicas: replicas}
	bodies, noInput := p.cmd.StdinPipe()
	answers, noOutput := p.cmd.StdoutPipe()
	if err := errors.Join(noInput, noOutput); err != nil {
		return nil, err
	}
	p.cmd.Stderr, p.bodies, p.answers = os.Stderr, bodies, bufio.NewReader(answers)
	return p, p.cmd.Start()
}

func (p *picker) pick(body []byte) (baseURL string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, unsent := fmt.Fprintf(p.bodies, "%s\n", body)
	answer, err := p.answers.ReadString('\n')
	for _, r := range p.replicas {
		if strings.HasPrefix(answer, r.Admin+" ") {
			return r.URL, nil
		}
	}
	return "", errors.Join(fmt.Errorf("pick_replica.py answered %q", answer), unsent, err)
}

func (p *picker) stop() error { return errors.Join(p.bodies.Close(), p.cmd.Wait()) }
