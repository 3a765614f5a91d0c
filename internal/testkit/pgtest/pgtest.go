// Package pgtest runs a private PostgreSQL server on loopback, with its
// durability settings left on, for the integration tests and the benchmarks.
package pgtest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
)

// Server is a PostgreSQL server with a temporary data directory. It trusts
// every local connection. On Linux it does not outlive the process that started it.
type Server struct {
	bin, dir  string
	port      int
	settings  []string
	running   *process
	databases atomic.Int64
}

// Start creates a server and waits until it accepts connections. Each setting
// is a "name=value". The programs are taken from $EXECLAYER_PG_BIN, or else
// found on the PATH or under /usr/lib/postgresql. Root runs them as "nobody".
func Start(settings ...string) (*Server, error) {
	bin, err := findPrograms()
	if err != nil {
		return nil, err
	}
	return create(bin, settings, "initdb", "--pgdata=data", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync")
}

// create starts a server on the data directory that program makes.
func create(bin string, settings []string, program string, args ...string) (*Server, error) {
	dir, err := tempDir()
	if err != nil {
		return nil, err
	}
	s := &Server{bin: bin, dir: dir, settings: settings}
	s.port, err = freePort()
	if err == nil {
		err = s.run(program, args...)
	}
	if err == nil {
		err = s.Restart()
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// New starts a server that lasts as long as the test.
func New(t testing.TB, settings ...string) *Server {
	t.Helper()
	s, err := Start(settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// Addr returns the server's host and port.
func (s *Server) Addr() string { return loopback(s.port) }

// CreateDatabase creates an empty database and returns its URL.
func (s *Server) CreateDatabase() (string, error) {
	name := fmt.Sprint("db", s.databases.Add(1))
	err := s.run("createdb", "--host=127.0.0.1", "--port="+strconv.Itoa(s.port), "--username=postgres", name)
	return "postgres://postgres@" + s.Addr() + "/" + name + "?sslmode=disable", err
}

// Database is [Server.CreateDatabase] for a test.
func (s *Server) Database(t testing.TB) string {
	t.Helper()
	url, err := s.CreateDatabase()
	if err != nil {
		t.Fatal(err)
	}
	return url
}

// Crash stops the server at once, with no checkpoint, so that its next start is
// a crash recovery. Crash, Restart and Close must not run concurrently.
func (s *Server) Crash() {
	if s.running != nil {
		s.running.stop()
		s.running = nil
	}
}

// Restart crashes the server if it is running, and starts it on the same port.
func (s *Server) Restart() (err error) {
	s.Crash()
	port := strconv.Itoa(s.port)
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", port, "-k", "", "-c", "max_connections=300"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	s.running, err = start(s.dir, filepath.Join(s.bin, "postgres"), args, func() error {
		return s.run("pg_isready", "--host=127.0.0.1", "--port="+port, "--username=postgres")
	})
	return err
}

// Close stops the server and deletes its data.
func (s *Server) Close() error {
	s.Crash()
	return os.RemoveAll(s.dir)
}

// Pooler starts pgbouncer in transaction mode for the length of the test, and
// returns the host and port at which it serves the server's databases.
func (s *Server) Pooler(t testing.TB) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil {
		t.Fatal("pgtest: pgbouncer is not on the PATH: install it, or run .ci/setup")
	}
	port, err := freePort()
	if err != nil {
		t.Fatal(err)
	}
	config := filepath.Join(s.dir, fmt.Sprintf("pgbouncer-%d.ini", port))
	if err := os.WriteFile(config, fmt.Appendf(nil, poolerConfig, s.port, port), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := start(s.dir, program, []string{config}, func() error {
		conn, err := net.Dial("tcp", loopback(port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.stop)
	return loopback(port)
}

// poolerConfig moves each client between a few server connections, so that any
// reliance on a session shows.
const poolerConfig = `[databases]
* = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
max_client_conn = 500
server_round_robin = 1
`

func (s *Server) run(program string, args ...string) error {
	cmd := command(s.dir, filepath.Join(s.bin, program), args)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("pgtest: %s: %w\n%s", program, err, out)
	}
	return nil
}

func findPrograms() (string, error) {
	if dir := os.Getenv("EXECLAYER_PG_BIN"); dir != "" {
		return filepath.Abs(dir)
	}
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(slices.Max(found)), nil
	}
	return "", errors.New("pgtest: no PostgreSQL server found: run .ci/setup, or set EXECLAYER_PG_BIN to the directory that holds initdb")
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func freePort() (int, error) {
	l, err := net.Listen("tcp", loopback(0))
	if err != nil {
		return 0, err
	}
	return l.Addr().(*net.TCPAddr).Port, l.Close()
}
