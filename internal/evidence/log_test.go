package evidence_test

import (
	"bytes"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"

	"example.com/execlayer"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/records"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

func TestAChangedRecordDisagreesWithItsSignedEvents(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*machine.Record)
		why  string
	}{
		"approver":        {func(r *machine.Record) { r.Approval.Approvers[0].Actor.ID = "mallory" }, "does not list that approver"},
		"approver's role": {func(r *machine.Record) { r.Approval.Approvers[0].Actor.Roles = []string{"cfo"} }, "approvers"},
		"no approval":     {func(r *machine.Record) { r.Approval = nil }, "approvers"},
		"requester":       {func(r *machine.Record) { r.Actor.ID = "mallory" }, "requester"},
		"amount":          {func(r *machine.Record) { r.Args = bytes.Replace(r.Args, []byte("249"), []byte("999"), 1) }, "not those that were approved"},
		"output":          {func(r *machine.Record) { r.Output = []byte(`{}`) }, "output"},
		"state":           {func(r *machine.Record) { r.State = ledger.Failed }, "it had succeeded"},
		"note":            {func(r *machine.Record) { r.History[2].Detail = "under duress" }, "tells that event differently"},
		"history's start": {func(r *machine.Record) { r.History = r.History[3:] }, "history has been cut"},
		"age":             {func(r *machine.Record) { r.Created = r.Created.Add(time.Hour) }, "has been removed"},
		"false erasure":   {func(r *machine.Record) { r.Erased = true }, "marked as erased"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, execlayer.Config{})
			id := s.approved()
			s.sound(s.checkpoint())
			s.forge(id, c.edit)
			s.unsound("", c.why)
			s.unsound("", id)
			s.checkpoint()
			s.unsound("", c.why) // signing again does not wash it clean
		})
	}
}

func TestTheAmountOfACallThatNeededNoApprovalIsCoveredToo(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	id := s.call(execlayer.Succeeded, `{"order":1,"cents":500}`)
	s.checkpoint()
	s.forge(id, func(r *machine.Record) {
		r.Args, r.Updated = []byte(`{"order":1,"cents":900}`), r.Updated.Add(time.Hour)
		r.History = append(r.History, ledger.Event{Time: r.Updated, Kind: ledger.EventTold, Round: 1})
	})
	s.unsound("", "its arguments")
}

func TestARecordThatIsPutBackOrDeletedShows(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	id := s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24900}`)
	was := s.entries("i")
	s.approve(s.Layer, id, "maria")
	s.checkpoint()
	s.restore("i", was)
	s.unsound("", "put back")
	s.restore("i", nil)
	s.unsound("", "has been removed, and not by prune")
}

func TestNoByteOfTheTrailOrTheLogCanChangeUnseen(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.approved()
	s.checkpoint()
	trail := func() (all []ledger.Event) {
		for e := range s.db.Events(t.Context(), ledger.AuditQuery{}) {
			all = append(all, e)
		}
		return all
	}
	signed := trail()
	for _, e := range append(s.entries("e"), s.entries("Le")[0]) {
		for i := range e.Value {
			changed := bytes.Clone(e.Value)
			changed[i] ^= 1
			s.put(e.Key, changed)
			_, err := s.verify("")
			if err == nil && e.Key[0] == 'e' { // some values have two spellings
				require.Equal(t, signed, trail(), "byte %d", i)
				continue
			}
			require.Error(t, err, "byte %d of %q", i, e.Key)
		}
		s.put(e.Key, nil)
		s.unsound("", "removed")
		s.put(e.Key, e.Value)
	}
	require.Zero(t, s.sound("").Unsigned)
}

func TestARewrittenLogIsNeitherVerifiedNorSignedAgain(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.approved()
	kept, head := s.checkpoint(), s.entries("Lh")[0]

	// The intruder changes the approver, and builds a log that suits with a key of the same name.
	for _, e := range s.entries("") {
		s.put(e.Key, bytes.ReplaceAll(e.Value, []byte("maria"), []byte("mario")))
	}
	s.restore("L", nil)
	s.unsound(kept, "it has no log")
	_, err := s.open(s.store, execlayer.Config{}).Checkpoint(t.Context(), newKey(t, "audit").signing)
	require.NoError(t, err)
	s.unsound("", "not among the keys given")
	_, err = s.Checkpoint(t.Context(), s.key.signing)
	require.ErrorContains(t, err, "not among the keys given")

	// With the true checkpoint put over it, the entries do not add up.
	var forged, honest records.LogHead
	require.NoError(t, wire.Unmarshal(s.entries("Lh")[0].Value, &forged))
	require.NoError(t, wire.Unmarshal(head.Value, &honest))
	forged.Checkpoint = honest.Checkpoint
	s.put(head.Key, wire.Marshal(&forged))
	s.unsound("", "are not those that were signed")
	_, err = s.Checkpoint(t.Context(), s.key.signing)
	require.ErrorIs(t, err, ledger.ErrDamaged)

	// With no log at all, a new process begins one, and only the kept checkpoint tells.
	s.restore("L", nil)
	_, err = s.open(s.store, execlayer.Config{}).Checkpoint(t.Context(), s.key.signing)
	require.NoError(t, err)
	s.unsound(kept, "the log has been replaced")
}

func TestALedgerThatIsPutBackDoesNotExtendAKeptCheckpoint(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.call(execlayer.Succeeded, `{"order":7,"cents":1}`)
	first, backup := s.checkpoint(), s.entries("")
	s.approved()
	second := s.checkpoint()
	s.sound(first + second)

	head := s.entries("Lh")
	s.restore("Lh", nil)
	_, err := s.Checkpoint(t.Context(), s.key.signing)
	require.ErrorContains(t, err, "a later checkpoint has been removed")
	s.restore("Lh", head)

	s.restore("", backup)
	s.sound(first)
	s.unsound(first+second, "has been put back")
	for order := range 9 {
		s.call(execlayer.Succeeded, fmt.Sprintf(`{"order":%d,"cents":1}`, 100+order))
		s.checkpoint()
	}
	s.unsound(second, "does not extend the checkpoint")
}

func TestABatchCannotPassForSigned(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.approved()
	s.checkpoint()
	batch := s.entries("e")[0]
	s.put(batch.Key+"x", batch.Value)
	require.Positive(t, s.sound("").Unsigned)
	s.put("Lw"+batch.Key[1:]+"x", s.entries("Lw")[0].Value)
	s.unsound("", "marked as signed")
}

func TestLateEventsAreSigned(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.checkpoint()
	late := func(by time.Duration) {
		trail := s.db.Trail()
		trail.Add(ledger.Event{Time: s.clock.Now().Add(-by), Kind: ledger.EventCalled})
		_, err := trail.Flush(t.Context())
		require.NoError(t, err)
	}
	late(9 * time.Minute)
	late(-time.Hour)
	late(5 * day)
	s.checkpoint()
	require.EqualValues(t, 1, s.sound("").Unsigned)
	s.clock.Advance(day)
	s.checkpoint()
	report := s.sound("")
	require.EqualValues(t, 3, report.Events)
	require.Zero(t, report.Unsigned)
}

func TestRetentionAndPruningLeaveALogThatVerifies(t *testing.T) {
	s := newShop(t, execlayer.Config{AuditRetention: 90 * day})
	id := s.approved()
	kept := s.checkpoint()

	s.clock.Advance(45 * day)
	s.runDue()
	require.True(t, s.get(id).Erased)
	s.sound(kept)
	approval := s.events(ledger.EventApproved)[0]
	require.Equal(t, s.get(id).Approval.ID, approval.ApprovalID)
	require.Equal(t, "maria", approval.Actor)
	require.JSONEq(t, `{"order":1,"cents":24900,"email":"ada@example.com"}`, string(approval.Args))
	require.Equal(t, fmt.Sprintf("%x", s.load(id).Digest), approval.Digest)

	n, err := s.Prune(as("operator"), s.clock.Now(), nil)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.Positive(t, s.sound(kept).Pruned)
	s.call(execlayer.Succeeded, `{"order":1,"cents":5}`) // the same ID again
	s.sound(kept + s.checkpoint())

	s.clock.Advance(100 * day)
	s.runDue()
	report := s.sound(kept)
	require.Equal(t, report.Events, report.Trimmed)
	require.Empty(t, append(s.entries("e"), s.entries("Lw")...))
}

func TestAShorterRetentionDoesNotExcuseASignedEventsAbsence(t *testing.T) {
	s := newShop(t, execlayer.Config{AuditRetention: 90 * day})
	s.approved()
	s.checkpoint()
	s.open(s.store, execlayer.Config{AuditRetention: time.Second})
	s.clock.Advance(day)
	s.runDue()
	require.Len(t, s.events(ledger.EventApproved), 1)

	s.restore("e", nil) // as the first release would trim
	s.checkpoint()
	s.unsound("", "though they were to be kept until")
	s.clock.Advance(90 * day)
	s.sound("")
}

func TestANewKeyTakesOverOnlyWithTheOldOnesPublicKey(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.approved()
	kept, old, stored := s.checkpoint(), s.key, s.entries("")
	s.key = newKey(t, "audit-2")
	for key, why := range map[string]string{s.key.signing: "not among the keys given", old.public: "public key", "": "empty", old.signing[:50]: "cut short"} {
		_, err := s.Checkpoint(t.Context(), key)
		require.ErrorContains(t, err, why)
	}
	require.Equal(t, stored, s.entries(""))

	_, err := s.Checkpoint(t.Context(), s.key.signing, old.public)
	require.NoError(t, err)
	s.sound(s.checkpoint())
	s.key.public += "\n" + old.public
	s.sound(kept)
}

// An auditor can check the root and the signature with the libraries alone.
func TestTheCheckpointIsOfAnOrdinaryTree(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	var stored []tlog.Hash
	read := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, i := range indexes {
			hashes = append(hashes, stored[i])
		}
		return hashes, nil
	})
	verifier, err := note.NewVerifier(s.key.public)
	require.NoError(t, err)
	for size, order := int64(0), 0; order < 20; order++ {
		s.call(execlayer.Succeeded, fmt.Sprintf(`{"order":%d,"cents":1}`, order))
		signed, err := note.Open([]byte(s.checkpoint()), note.VerifierList(verifier))
		require.NoError(t, err)
		for ; size < int64(len(s.entries("Le"))); size++ {
			entries, err := s.db.LogEntries(t.Context(), []int64{size})
			require.NoError(t, err)
			hashes, err := tlog.StoredHashes(size, entries[0].Leaf(), read)
			require.NoError(t, err)
			stored = append(stored, hashes...)
		}
		root, err := tlog.TreeHash(size, read)
		require.NoError(t, err)
		require.Equal(t, []string{fmt.Sprint(size), root.String()}, strings.Split(signed.Text, "\n")[1:3])
	}
}

func TestCheckpointsErasuresAndCallsRunTogether(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.checkpoint()
	var wg sync.WaitGroup
	for worker := range 3 {
		other := s.open(s.store, execlayer.Config{})
		wg.Go(func() {
			for i := range 10 {
				reply := s.Call(as("agent"), "refund", fmt.Appendf(nil, `{"order":%d,"cents":1}`, 100*worker+i))
				s.Call(as("agent"), "refund", fmt.Appendf(nil, `{"order":%d,"cents":2,"email":"ada@example.com"}`, 100*worker+i))
				r, err := s.Get(as("operator"), reply.IntentID)
				if assert.NoError(t, err) {
					assert.NoError(t, s.Erase(as("operator"), r.Ref(), ""))
				}
			}
		})
		wg.Go(func() {
			for range 10 {
				_, err := other.Checkpoint(t.Context(), s.key.signing)
				if err == nil {
					_, err = s.verify("")
				}
				assert.NoError(t, err)
			}
		})
	}
	wg.Wait()
	require.Zero(t, s.sound(s.checkpoint()).Unsigned)
	require.False(t, s.holds("ada@example.com"))
}

func TestCoverageCountsARecordsSignedEvents(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	id := s.call(execlayer.AwaitingApproval, `{"order":1,"cents":24900}`)
	coverage := func() (c evidence.Coverage) {
		_, err := s.Get(evidence.WithCoverage(as("operator"), &c), id)
		require.NoError(t, err)
		return c
	}
	require.Zero(t, coverage())
	s.checkpoint()
	s.clock.Advance(time.Hour)
	s.approve(s.Layer, id, "maria")
	c := coverage()
	require.Equal(t, []int{len(s.get(id).History) - 1, 1}, []int{c.Signed, c.Unsigned})
	require.Contains(t, c.Checkpoint.Key, "audit+")
}
