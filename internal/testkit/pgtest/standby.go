package pgtest

import (
	"strconv"
	"testing"
)

// Standby starts a streaming copy of s for the length of the test, and makes
// every later commit on s wait for it.
func (s *Server) Standby(t testing.TB) *Server {
	t.Helper()
	settings := append([]string{"wal_retrieve_retry_interval=50ms"}, s.settings...)
	standby, err := create(s.bin, settings, "pg_basebackup", "--pgdata=data", "--host=127.0.0.1", "--port="+strconv.Itoa(s.port),
		"--username=postgres", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = standby.Close() })
	s.settings = append([]string{"synchronous_standby_names=*"}, s.settings...)
	if err := s.Restart(); err != nil { // unlike a reload, this is in force when it returns
		t.Fatal(err)
	}
	return standby
}

// Promote makes a running standby a primary.
func (s *Server) Promote() error { return s.run("pg_ctl", "promote", "--pgdata=data", "--wait") }
