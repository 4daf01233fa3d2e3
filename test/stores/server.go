// Package stores has what the tests of the store need: Debian's ClickHouse on loopback, and a simulated fleet's records.
package stores

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"ttftproxy/test/rig"
)

// The server has a default user without a password, and this one.
const (
	User     = "ann"
	Password = "correct/horse?battery"
)

// Server is a ClickHouse whose files are all in one folder.
type Server struct {
	Native, HTTP string // addresses
	dir          string
	process      *rig.Process
}

const settings = `<yandex>
<logger><level>warning</level><console>1</console></logger>
<listen_host>127.0.0.1</listen_host><tcp_port>%s</tcp_port><http_port>%s</http_port>
<path>%s/data/</path><users_config>users.xml</users_config><mark_cache_size>268435456</mark_cache_size>
</yandex>`

const users = `<yandex><profiles><default/></profiles><quotas><default/></quotas><users>
<default><password/><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota></default>
<` + User + `><password>` + Password + `</password><networks><ip>127.0.0.1</ip></networks><profile>default</profile><quota>default</quota></` + User + `>
</users></yandex>`

// NewServer starts one on free ports. The folder may have the data of an earlier one.
func NewServer(dir string) (*Server, error) {
	s := &Server{Native: rig.FreeAddress(), HTTP: rig.FreeAddress(), dir: dir}
	_, native, _ := net.SplitHostPort(s.Native)
	_, web, _ := net.SplitHostPort(s.HTTP)
	err := errors.Join(
		os.MkdirAll(filepath.Join(dir, "data"), 0o700),
		os.WriteFile(filepath.Join(dir, "config.xml"), fmt.Appendf(nil, settings, native, web, dir), 0o600),
		os.WriteFile(filepath.Join(dir, "users.xml"), []byte(users), 0o600),
	)
	if err != nil {
		return nil, err
	}
	return s, s.Start()
}

// Start starts it again, on the same ports.
func (s *Server) Start() (err error) {
	program, err := exec.LookPath("clickhouse-server")
	if err != nil {
		program = "/usr/sbin/clickhouse-server"
	}
	if s.process, err = rig.Start(nil, program, "--config-file", filepath.Join(s.dir, "config.xml")); err != nil {
		return fmt.Errorf("%w; install Debian's clickhouse-server", err)
	}
	return s.process.Ready("http://"+s.HTTP+"/ping", time.Minute)
}

// Stop returns once it has ended.
func (s *Server) Stop() error { return s.process.Stop() }

// URL returns that of one of its databases.
func (s *Server) URL(database string) string { return "clickhouse://" + s.Native + "/" + database }

// Ask runs a query, and returns its answer with tabs between the columns.
func (s *Server) Ask(sql string) (string, error) {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Post("http://"+s.HTTP, "text/plain", strings.NewReader(sql))
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		return "", errors.New(string(answer))
	}
	return strings.TrimSpace(string(answer)), err
}
