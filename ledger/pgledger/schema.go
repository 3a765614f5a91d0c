package pgledger

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"example.com/execlayer/ledger"
)

//go:embed format1.sql
var format1 string

//go:embed revision.sql
var revision string

// migrations returns the scripts that each raise the format by one, from zero.
// A released script never changes.
func migrations() []string { return []string{format1} }

// unprepared makes a query leave nothing in the session, as a pooler requires.
const unprepared = pgx.QueryExecModeExec

// schema is the place of a ledger in its database.
type schema struct {
	name, quoted string
	revised      bool // it has revision.sql
}

func newSchema(name string) (schema, error) {
	// PostgreSQL would silently cut a longer name, and so merge two ledgers.
	if len(name) > 63 || !utf8.ValidString(name) || strings.ContainsRune(name, 0) || strings.HasPrefix(name, "pg_") {
		return schema{}, fmt.Errorf("pgledger: schema name %.80q: use up to 63 bytes of UTF-8, with no NUL and not starting with pg_", name)
	}
	return schema{name: name, quoted: pgx.Identifier{name}.Sanitize()}, nil
}

// expand fills in a script. Function bodies get a delimiter that the name cannot hold.
func (sc schema) expand(script string) string {
	return strings.NewReplacer("{schema}", sc.quoted, "$$", "$body_"+rand.Text()+"$").Replace(script)
}

// lock returns the advisory lock of a key. Every process must derive the same
// one, so this is part of the format.
func (sc schema) lock(key string) int64 {
	h := fnv.New64a()
	h.Write([]byte(sc.name + "\x00" + key))
	return int64(h.Sum64())
}

// gate returns the lock that every writer takes first. No key is empty.
func (sc schema) gate() int64 { return sc.lock("") }

// prepare brings the ledger to the current format. One that is there already
// takes no lock and no right to create anything.
func (s *Store) prepare(ctx context.Context, mustExist bool) error {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	tx, err := s.pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return unavailable(err)
	}
	defer func() { _ = tx.Rollback(ctx) }()

	found, err := s.inspect(ctx, tx)
	if err != nil || found.format == len(migrations()) {
		return err
	}
	if found.format == 0 && mustExist {
		return fmt.Errorf("pgledger: no ledger in schema %q: check the database and the schema parameter: %w", s.schema.name, fs.ErrNotExist)
	}
	// The timeout frees the gate should this process freeze while it holds it.
	lock := fmt.Sprintf(`SET LOCAL synchronous_commit = on; SET LOCAL idle_in_transaction_session_timeout = %d;
		SELECT pg_advisory_xact_lock(%d)`, millis(s.timeout), s.schema.gate())
	if _, err := tx.Exec(ctx, lock); err != nil {
		return unavailable(err)
	}
	if found, err = s.inspect(ctx, tx); err != nil || found.format == len(migrations()) {
		return err
	}
	if err := s.migrate(ctx, tx, found); err != nil {
		return fmt.Errorf("pgledger: creating the ledger's tables in schema %q: %w", s.schema.name, err)
	}
	return nil
}

// installation is what a database holds of a ledger.
type installation struct {
	hasSchema bool
	format    int // zero: no tables
}

func (s *Store) inspect(ctx context.Context, tx pgx.Tx) (installation, error) {
	var (
		found         installation
		server        int
		standby       bool
		tables        []string
		name, formats = s.schema.name, len(migrations())
	)
	err := tx.QueryRow(ctx, `SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery(),
		EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
		ARRAY (SELECT tablename::text FROM pg_tables WHERE schemaname = $1 AND tablename IN ('ledger_format', 'ledger_entries'))`,
		unprepared, name).Scan(&server, &standby, &found.hasSchema, &tables)
	switch {
	case err != nil:
		return found, unavailable(err)
	case server < 15:
		return found, fmt.Errorf("pgledger: the server is PostgreSQL %d: use 15 or later", server)
	case standby:
		return found, unavailable(errors.New("this server is a standby, which may lag: connect to the primary"))
	case len(tables) == 0:
		return found, nil
	case len(tables) == 1:
		return found, fmt.Errorf("pgledger: %w: schema %q has %s without the ledger's other tables: restore them, or choose another schema", ledger.ErrDamaged, name, tables[0])
	}
	err = tx.QueryRow(ctx, "SELECT coalesce(max(version), 0) FROM "+s.schema.quoted+".ledger_format", unprepared).Scan(&found.format)
	switch {
	case err != nil:
		return found, unavailable(err)
	case found.format < 1:
		return found, fmt.Errorf("pgledger: %w: ledger_format in schema %q holds no version: restore it from a backup", ledger.ErrDamaged, name)
	case found.format > formats:
		return found, fmt.Errorf("pgledger: the ledger in schema %q has format %d and this program knows up to %d: upgrade execlayer", name, found.format, formats)
	}
	return found, nil
}

func (s *Store) migrate(ctx context.Context, tx pgx.Tx, found installation) error {
	var script strings.Builder
	if !found.hasSchema { // even with IF NOT EXISTS, this needs a right on the whole database
		fmt.Fprintf(&script, "CREATE SCHEMA %s;\n", s.schema.quoted)
	}
	for _, step := range migrations()[found.format:] {
		script.WriteString(s.schema.expand(step))
	}
	script.WriteString(s.schema.expand(revision))
	// The table has no key, and a publication that covers it forbids an update without a replica identity.
	fmt.Fprintf(&script, "ALTER TABLE %[1]s.ledger_format REPLICA IDENTITY FULL; UPDATE %[1]s.ledger_format SET version = %d", s.schema.quoted, len(migrations()))
	if _, err := tx.Exec(ctx, script.String()); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// revise gives the ledger revision.sql if it lacks it and this role owns it. The
// ledger works without, so a failure is left for the next Open to try again.
func (s *Store) revise(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var owner bool
	err := s.pool.QueryRow(ctx, `SELECT strpos(p.prosrc, 'client_min_messages') > 0, pg_has_role(p.proowner, 'USAGE')
		FROM pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace WHERE n.nspname = $1 AND p.proname = 'ledger_write'`,
		unprepared, s.schema.name).Scan(&s.schema.revised, &owner)
	if err != nil || s.schema.revised || !owner {
		return
	}
	// One message is one transaction. An analyst's long query of the view must not hold up a start.
	script := "SET LOCAL lock_timeout = '200ms'; SELECT " + durableSettings + ";\n" + s.schema.expand(revision)
	_, err = s.pool.Exec(ctx, script)
	s.schema.revised = err == nil
}
