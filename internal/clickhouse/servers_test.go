//go:build lab

package clickhouse

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	wire "github.com/ClickHouse/ch-go/proto"
	driver "github.com/ClickHouse/clickhouse-go/v2"
	"github.com/ClickHouse/clickhouse-go/v2/lib/column"
	"github.com/ClickHouse/clickhouse-go/v2/lib/proto"

	"ttftproxy/test/rig"
	"ttftproxy/test/stores"
)

var (
	debian    *stores.Server
	recent    *embedded
	databases atomic.Int64
)

func TestMain(m *testing.M) {
	if err := withServers(m); err != nil {
		log.Fatal(err)
	}
}

func withServers(m *testing.M) error {
	dir, err := os.MkdirTemp("", "ttftproxy-stores")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if debian, err = stores.NewServer(filepath.Join(dir, "debian")); err != nil {
		return err
	}
	if recent, err = startEmbedded(dir); err == nil {
		m.Run()
		err = errors.Join(recent.in.Close(), recent.node.Wait())
	}
	return errors.Join(err, debian.Stop())
}

// onBoth runs a test on an empty database of each server.
func onBoth(t *testing.T, test func(t *testing.T, db *DB)) {
	name := fmt.Sprint("test_", databases.Add(1))
	t.Run("debian", func(t *testing.T) { test(t, open(t, debian.URL(name), "")) })
	t.Run("chdb", func(t *testing.T) { test(t, &DB{server: recent, database: name, name: "chdb"}) })
}

func open(t *testing.T, url, password string) *DB {
	t.Helper()
	db, err := Open(url, password)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(db.Close)
	return db
}

// embedded is chdb. Rows pass in the Native format, through the driver's own columns, so their types are held to as on a port.
type embedded struct {
	node *exec.Cmd
	dir  string

	mu  sync.Mutex
	in  io.WriteCloser
	out *json.Decoder
}

func startEmbedded(dir string) (e *embedded, err error) {
	e = &embedded{node: exec.Command("node", rig.Root("test", "stores", "chdb.js"), filepath.Join(dir, "chdb")), dir: dir}
	e.node.Stderr = os.Stderr
	if e.in, err = e.node.StdinPipe(); err != nil {
		return nil, err
	}
	out, err := e.node.StdoutPipe()
	if err != nil {
		return nil, err
	}
	e.out = json.NewDecoder(out)
	return e, e.node.Start()
}

func (e *embedded) run(sql string) ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var answer struct {
		Native []byte
		Error  string
		Code   int32
	}
	fmt.Fprintln(e.in, sql)
	if err := e.out.Decode(&answer); err != nil {
		return nil, fmt.Errorf("chdb does not answer: %w; run npm install --prefix test/stores", err)
	}
	if answer.Error != "" {
		return nil, &driver.Exception{Code: answer.Code, Message: answer.Error}
	}
	return answer.Native, nil
}

func (e *embedded) exec(_ context.Context, sql string) error {
	_, err := e.run(sql)
	return err
}

func (e *embedded) query(_ context.Context, sql string, each func() error, into ...any) error {
	native, err := e.run(sql)
	if err != nil {
		return err
	}
	for reader := wire.NewReader(bytes.NewReader(native)); ; {
		block := proto.NewBlock()
		if err := block.Decode(reader, 0); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for row := range block.Rows() {
			for i, c := range block.Columns {
				if err := c.ScanRow(into[i], row); err != nil {
					return err
				}
			}
			if err := each(); err != nil {
				return err
			}
		}
	}
}

func (e *embedded) insert(ctx context.Context, table string, columns columns, rows iter.Seq[[]any]) (err error) {
	block := proto.NewBlock()
	for _, c := range columns {
		name, kind, _ := strings.Cut(c, " ")
		err = errors.Join(err, block.AddColumn(name, column.Type(kind)))
	}
	for row := range rows {
		err = errors.Join(err, block.Append(row...))
	}
	var native wire.Buffer
	path := filepath.Join(e.dir, "rows")
	if err := errors.Join(err, block.Encode(&native, 0), os.WriteFile(path, native.Buf, 0o600)); err != nil {
		return err
	}
	return e.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT * FROM file(%s, Native)", table, columns.names(), literal(path)))
}

func (*embedded) close() {}
