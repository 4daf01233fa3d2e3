package clickhouse

import (
	"context"
	"fmt"
	"iter"

	driver "github.com/ClickHouse/clickhouse-go/v2"
)

// server runs SQL. The tests have a second one, for a ClickHouse that is embedded and has no port.
type server interface {
	exec(ctx context.Context, sql string) error
	query(ctx context.Context, sql string, each func() error, into ...any) error
	insert(ctx context.Context, table string, columns columns, rows iter.Seq[[]any]) error
	close()
}

type native struct{ conn driver.Conn }

func (n native) exec(ctx context.Context, sql string) error { return n.conn.Exec(ctx, sql) }

func (n native) query(ctx context.Context, sql string, each func() error, into ...any) error {
	rows, err := n.conn.Query(ctx, sql)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		if err := each(); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (n native) insert(ctx context.Context, table string, columns columns, rows iter.Seq[[]any]) error {
	batch, err := n.conn.PrepareBatch(ctx, fmt.Sprintf("INSERT INTO %s (%s)", table, columns.names()))
	if err != nil {
		return err
	}
	for row := range rows {
		if err := batch.Append(row...); err != nil {
			return err
		}
	}
	return batch.Send()
}

func (n native) close() { _ = n.conn.Close() }
