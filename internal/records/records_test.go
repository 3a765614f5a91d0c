package records

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/mark"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/policy"
)

// goldenRecords returns the stored records of the golden ledger, which has one in every state.
func goldenRecords(t testing.TB) []ledger.Entry {
	packed, err := os.ReadFile("testdata/format1.bolt.gz")
	require.NoError(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	plain, err := io.ReadAll(r)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "golden.db")
	require.NoError(t, os.WriteFile(path, plain, 0o600))
	store, err := boltledger.Open(path)
	require.NoError(t, err)
	defer store.Close()
	entries, err := store.Scan(t.Context(), prefixed(recordPrefix))
	require.NoError(t, err)
	require.NotEmpty(t, entries)
	return entries
}

// This covers the bookkeeping too, which no public record shows.
func TestAFormat1RecordIsWrittenBackByteForByte(t *testing.T) {
	t.Parallel()
	for _, e := range goldenRecords(t) {
		r, err := decodeRecord(e)
		require.NoError(t, err)
		require.Equal(t, e.Value, encodeRecord(&r))
	}
}

// eventsFor returns what workers, callers and operators may do to r.
func eventsFor(r *machine.Record, now time.Time) []machine.Event {
	order := machine.Order{Seen: r.Ref(), By: policy.Actor{ID: "max", Roles: []string{"manager"}}}
	claim := machine.Claim{Seen: r.Ref(), Token: 1, Decision: policy.Decision{Level: policy.Execute}}
	steps := []machine.Record{*r}
	return []machine.Event{
		nil, machine.Swept{}, machine.Nudged{}, machine.Missed{}, machine.Repeat{}, machine.Conflicted{}, machine.HeldUp{},
		claim, machine.Start{Proposal: r, Claim: claim}, machine.Forbidden{Seen: r.Ref()}, machine.Postponed{}, machine.Renewed{Token: r.Token},
		machine.Returned{Claimed: r, Result: machine.Result{OK: true}},
		machine.Returned{Claimed: r, Result: machine.Result{Failed: true, Mark: mark.NotApplied}},
		machine.Looked{Before: r, Began: now},
		machine.Approve{Order: order}, machine.Reject{Order: order}, machine.Submit{Order: order},
		machine.MarkSucceeded{Order: order}, machine.MarkFailed{Order: order}, machine.ClearFlag{Order: order},
		machine.Notifying{}, machine.Notified{Notice: r.Notices},
		machine.Enlist{Step: r}, machine.Decide{Steps: steps, Abort: true}, machine.RolledBack{Steps: steps},
		machine.Resolve{Order: order, Steps: steps}, machine.Released{Transaction: r},
	}
}

func FuzzDecodeRecord(f *testing.F) {
	golden := goldenRecords(f)
	for _, e := range golden {
		f.Add(e.Value, int64(48*time.Hour))
		// Mutation seldom spells another state, so each record is also offered in all of them.
		r, err := decodeRecord(e)
		require.NoError(f, err)
		for _, r.State = range []ledger.State{
			ledger.Draft, ledger.AwaitingApproval, ledger.Due, ledger.Running,
			ledger.Succeeded, ledger.Failed, ledger.Unknown, ledger.Rejected, ledger.Undone,
		} {
			f.Add(encodeRecord(&r), int64(0))
		}
	}
	f.Fuzz(func(t *testing.T, value []byte, elapsed int64) {
		entry := ledger.Entry{Key: golden[0].Key, Value: value, Version: 1}
		r, err := decodeRecord(entry)
		if err != nil {
			require.True(t, errors.Is(err, ledger.ErrDamaged) || errors.Is(err, wire.ErrNewer), "%v", err)
			return
		}
		before, now := encodeRecord(&r), r.Latest.Add(time.Duration(elapsed))
		machine.View(r, now)
		machine.Admit(&r, machine.Ask{Proposal: &r, Arrived: now})
		machine.Holding(&r, &r, now)
		terms := machine.Terms{Dedupes: time.Hour, Lookup: true, Timeout: time.Second, Expiry: time.Hour, Attempts: 3}
		session := machine.Session{Terms: &terms, Lease: time.Second, Drives: true, Caller: &machine.Caller{Digest: r.Digest}}
		for _, e := range eventsFor(&r, now) {
			next, _, _ := machine.Step(r, e, session, now)
			indexes(&next)
			entry.Value = encodeRecord(&next)
			_, err := decodeRecord(entry)
			require.NoError(t, err, "%T made a record that cannot be read", e)
		}
		require.Equal(t, before, encodeRecord(&r), "a step wrote through to the record that it was given")
	})
}

func TestTimesSortAsTheirKeysDo(t *testing.T) {
	t.Parallel()
	var keys []string
	for _, at := range []time.Time{firstTime, time.Unix(0, -1), time.Unix(0, 0), time.Unix(0, 256), time.Unix(1<<31, 0), lastTime.Add(-1), {}} {
		keys = append(keys, timeBytes(at))
		require.True(t, at.Equal(timeIn(openPrefix+timeBytes(at))), at)
	}
	require.True(t, slices.IsSorted(keys))
	require.Equal(t, timeBytes(time.Time{}), timeBytes(lastTime.AddDate(100, 0, 0)), "too far off is never")
	require.Equal(t, keys[0], timeBytes(firstTime.AddDate(-100, 0, 0)))
}

func TestAPrefixThatEndsInTheHighestByteStillHasABound(t *testing.T) {
	t.Parallel()
	require.Equal(t, "h\x02", after("h\x01\xff\xff"))
}
