// Package clickhouse keeps a fleet's lines in ClickHouse, and answers queries from them.
//
// Each line is stored whole, beside the columns to find it by and its figures, which a view adds up for each ten
// minutes. A window of few lines is read into a store.Table, as a file would be. Of a larger one the server gives the
// totals, and only the slowest stretches are read. All SQL here runs on ClickHouse 18.16 as well as on 26.
package clickhouse

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	driver "github.com/ClickHouse/clickhouse-go/v2"

	"ttftproxy/internal/secret"
)

const scheme = "clickhouse://"

// DB is one database. It connects when it is used, and is safe for concurrent use.
type DB struct {
	server   server
	database string
	name     string
	secrets  secret.Set
}

// IsURL reports whether a source is meant to be a store.
func IsURL(source string) bool { return strings.HasPrefix(strings.ToLower(source), scheme) }

// Name returns a store's URL without its user, password and parameters. Of one that is malformed, any part may be the password.
func Name(address string) string {
	u, err := url.Parse(address)
	if err != nil || u.Fragment != "" || !databaseName.MatchString(strings.Trim(u.Path, "/")) {
		return "the store"
	}
	return scheme + u.Host + "/" + strings.Trim(u.Path, "/")
}

var databaseName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

// Open reads a store's URL. The password is for one that has none. No error quotes either.
func Open(address, password string) (*DB, error) {
	u, err := url.Parse(address)
	if err != nil || !IsURL(address) || u.Hostname() == "" || u.Fragment != "" {
		return nil, errors.New("a store's URL is clickhouse://[USER[:PASSWORD]@]HOST[:PORT]/DATABASE, with any of / ? # % in a password percent-encoded")
	}
	database := strings.Trim(u.Path, "/")
	if !databaseName.MatchString(database) {
		return nil, errors.New("a store's URL must end in a database of letters, digits and _, as in clickhouse://127.0.0.1:9000/ttftproxy")
	}
	secure, err := tlsOf(u.RawQuery)
	if err != nil {
		return nil, err
	}
	port := "9000"
	if secure != nil {
		port = "9440"
	}
	inURL, _ := u.User.Password()
	conn, err := driver.Open(&driver.Options{
		Addr: []string{net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))}, TLS: secure, DialTimeout: 10 * time.Second,
		Auth:        driver.Auth{Username: u.User.Username(), Password: cmp.Or(inURL, password)},
		Compression: &driver.Compression{Method: driver.CompressionLZ4}, FreeBufOnConnRelease: true, MaxOpenConns: 32,
	})
	return &DB{native{conn}, database, Name(address), secret.Of(inURL, password)}, err
}

// tlsOf returns nil for parameters that ask for no TLS.
func tlsOf(query string) (*tls.Config, error) {
	parameters, err := url.ParseQuery(query)
	secure, notBool := strconv.ParseBool(cmp.Or(parameters.Get("secure"), strconv.FormatBool(parameters.Has("ca_file") || parameters.Has("secure"))))
	path := parameters.Get("ca_file")
	parameters.Del("secure")
	parameters.Del("ca_file")
	switch {
	case err != nil || notBool != nil || len(parameters) > 0 || (path != "" && !secure):
		return nil, errors.New("the only parameters of a store's URL are secure=true and ca_file=PATH, which both turn on TLS")
	case !secure:
		return nil, nil
	case path == "":
		return new(tls.Config), nil
	}
	pem, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("ca_file: %w", err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", path)
	}
	return &tls.Config{RootCAs: roots}, nil
}

func (db *DB) String() string { return db.name }

// Close ends its connections.
func (db *DB) Close() { db.server.close() }

// Version returns the server's.
func (db *DB) Version(ctx context.Context) (version string, _ error) {
	err := db.query(ctx, "SELECT version()", nil, &version)
	return version, err
}

func (db *DB) exec(ctx context.Context, sql string) error {
	return db.explain(db.server.exec(ctx, sql))
}

// query scans each row into the same places, and then calls each, which may be nil.
func (db *DB) query(ctx context.Context, sql string, each func() error, into ...any) error {
	if each == nil {
		each = func() error { return nil }
	}
	return db.explain(db.server.query(ctx, sql, each, into...))
}

// The server's codes for a table and a database that do not exist.
const unknownTable, unknownDatabase = 60, 81

var errNoTables = errors.New("nothing has been written to it yet; start a proxy with --store, or run ttftproxy load")

// explain names the store in an error, which may be nil, and hides its password.
func (db *DB) explain(err error) error {
	if err == nil {
		return nil
	}
	refusal, refused := errors.AsType[*driver.Exception](err)
	switch {
	case refused && (refusal.Code == unknownTable || refusal.Code == unknownDatabase):
		err = errNoTables
	case refused:
		err = fmt.Errorf("the server says: %.300s", strings.Join(strings.Fields(refusal.Message), " "))
	case strings.Contains(err.Error(), "handshake"):
		err = fmt.Errorf("%w; is that its native port, which is 9000, or 9440 with ?secure=true?", err)
	}
	return fmt.Errorf("%s: %w", db, db.secrets.HideIn(err))
}
