package evidence

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// rows is a whole ledger, as an intruder sees it.
type rows map[string][]byte

func (s *site) read() rows {
	store, err := open(s.where)
	require.NoError(s.t, err)
	defer store.Close()
	all := rows{}
	for from := ""; ; {
		page, err := store.Scan(s.t.Context(), ledger.Range{From: from})
		require.NoError(s.t, err)
		if len(page) == 0 {
			return all
		}
		for _, e := range page {
			all[e.Key], from = e.Value, e.Key+"\x00"
		}
	}
}

// overwrite makes the ledger hold want: through the store in a file, and by SQL in PostgreSQL.
func (s *site) overwrite(want rows) {
	var changes []ledger.Change
	have := s.read()
	keys := maps.Clone(have)
	maps.Copy(keys, want)
	for key := range keys {
		if !bytes.Equal(have[key], want[key]) || (have[key] == nil) != (want[key] == nil) {
			changes = append(changes, ledger.Change{Key: key, Value: want[key], Expect: ledger.AnyVersion})
		}
	}
	require.NotEmpty(s.t, changes)
	ctx := s.t.Context()
	if s.isFile() {
		store, err := open(s.where)
		require.NoError(s.t, err)
		defer store.Close()
		_, err = store.Swap(ctx, changes...)
		require.NoError(s.t, err)
		return
	}
	conn, err := pgx.Connect(ctx, s.where)
	require.NoError(s.t, err)
	defer conn.Close(ctx)
	for _, c := range changes {
		if c.Value == nil {
			_, err = conn.Exec(ctx, `DELETE FROM execlayer.ledger_entries WHERE key = $1`, []byte(c.Key))
		} else {
			_, err = conn.Exec(ctx, `INSERT INTO execlayer.ledger_entries (version, key, value) VALUES (1, $1, $2)
				ON CONFLICT (key) DO UPDATE SET value = $2`, []byte(c.Key), c.Value)
		}
		require.NoError(s.t, err)
	}
}

// replace changes text in the values whose keys begin with one of prefixes: e for the trail, i for records.
func replace(prefixes, from, to string) func(rows) {
	return func(all rows) {
		for key, value := range all {
			if strings.Contains(prefixes, key[:1]) {
				all[key] = bytes.ReplaceAll(value, []byte(from), []byte(to))
			}
		}
	}
}

// batches returns the keys of the trail, in order.
func (all rows) batches() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool { return key[0] != 'e' })
}

func editFirstBatch(t *testing.T, edit func([]ledger.Event) []ledger.Event) func(rows) {
	return func(all rows) {
		var batch struct {
			Events []ledger.Event `wire:"1"`
		}
		key := all.batches()[0]
		require.NoError(t, wire.Unmarshal(all[key], &batch))
		batch.Events = edit(batch.Events)
		all[key] = wire.Marshal(&batch)
	}
}

func TestTamperingExitsWith8AndNamesThePlace(t *testing.T) {
	onBoth(t, func(t *testing.T, s *site) {
		id := s.approvedRefund(1)
		s.checkpoint()
		earlier := s.read()
		var small string
		s.shop(execlayer.Config{}, func(l *execlayer.Layer) { small = call(l, 2, 7531, "bob@example.com").IntentID })
		s.checkpoint()
		honest := s.read()

		for name, c := range map[string]struct {
			tamper func(rows)
			says   []string
		}{
			"the approver, everywhere":    {replace("ei", "maria", "mario"), []string{"has been changed", `"approved"`, `"mario"`, id}},
			"the approver, in the record": {replace("i", "maria", "mario"), []string{"record " + id}},
			"the amount, everywhere":      {replace("ei", "24900", "99900"), []string{"has been changed", `"approved"`, id}},
			"the amount, in the record":   {replace("i", "24900", "99900"), []string{"record " + id, "arguments"}},
			"an amount nobody approved":   {replace("i", "7531", "9531"), []string{"record " + small, "arguments"}},
			"a deleted event": {editFirstBatch(t, func(e []ledger.Event) []ledger.Event { return e[1:] }),
				[]string{"log entry 1,", "event 1 has been removed"}},
			"a deleted row": {func(all rows) { delete(all, all.batches()[1]) }, []string{"log entry 2,", "removed"}},
			"a swapped pair of events": {editFirstBatch(t, func(e []ledger.Event) []ledger.Event { e[0], e[1] = e[1], e[0]; return e }),
				[]string{"log entry 1,", "reordered", id}},
			"a swapped pair of rows": {func(all rows) { k := all.batches(); all[k[0]], all[k[1]] = all[k[1]], all[k[0]] }, []string{"log entry 1,"}},
			"a ledger put back":      {func(all rows) { clear(all); maps.Copy(all, earlier) }, []string{"its log ends at entry", "put back"}},
		} {
			tampered := maps.Clone(honest)
			c.tamper(tampered)
			s.overwrite(tampered)
			complaint := s.verify(8)
			t.Logf("%s: %s", name, complaint)
			for _, words := range c.says {
				require.Contains(t, complaint, words, name)
			}
			s.overwrite(honest)
		}
		require.Contains(t, s.verify(0), "Unsigned: 0 events")
	})
}

// everyColumn returns all that a PostgreSQL ledger's rows hold, with what its SQL view reads.
func (s *site) everyColumn() (all []byte) {
	conn, err := pgx.Connect(s.t.Context(), s.where)
	require.NoError(s.t, err)
	defer conn.Close(s.t.Context())
	const query = `SELECT string_agg(key || value || coalesce(summary, ''), '') FROM execlayer.ledger_entries`
	require.NoError(s.t, conn.QueryRow(s.t.Context(), query).Scan(&all))
	return all
}
