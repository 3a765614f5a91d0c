package evidence_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

func TestAnErasedRecordCannotBeGivenOtherText(t *testing.T) {
	for why, edit := range map[string]func(*machine.Record){
		"remote ID":        func(r *machine.Record) { r.RemoteID = "re_other" },
		"a request's text": func(r *machine.Record) { r.RequestText = "refund it all" },
		"a reason":         func(r *machine.Record) { r.Reason = "maria insisted" },
	} {
		for _, signFirst := range []bool{true, false} {
			t.Run(fmt.Sprint(why, signFirst), func(t *testing.T) {
				s := newShop(t, execlayer.Config{})
				id := s.approved()
				if signFirst {
					s.checkpoint()
				}
				require.NoError(t, s.Erase(as("dpo"), s.get(id).Ref(), ""))
				s.sound(s.checkpoint())
				s.forge(id, edit)
				s.unsound("", why)
			})
		}
	}
}

func TestAHistoryCannotBeRewrittenWithLaterDates(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	rejected := s.call(execlayer.AwaitingApproval, `{"order":2,"cents":24900}`)
	require.NoError(t, s.Reject(as("maria", "manager"), s.get(rejected).Ref(), "fraud"))
	succeeded := s.approved()
	s.checkpoint()
	honest := s.entries("")
	for _, id := range []string{succeeded, rejected} {
		s.forge(id, func(r *machine.Record) {
			for i := range r.History {
				r.History[i].Time, r.History[i].Actor = r.History[i].Time.Add(time.Hour), "mallory"
			}
			r.Updated = r.Updated.Add(time.Hour)
		})
		s.unsound("", "its history has been rewritten")
		s.restore("", honest)
	}
}

func TestMovingUpdatedHidesNoChange(t *testing.T) {
	for why, edit := range map[string]func(*machine.Record){
		"its arguments or":  func(r *machine.Record) { r.Args = bytes.Replace(r.Args, []byte("249"), []byte("999"), 1) },
		"its requester":     func(r *machine.Record) { r.Actor.ID = "mallory" },
		"its approvers":     func(r *machine.Record) { r.Approval.Approvers = []ledger.Approver{{Time: r.Updated}} },
		`it was "rejected"`: func(r *machine.Record) { r.State = ledger.Succeeded },
		"its reason":        func(r *machine.Record) { r.Reason = "a duplicate" },
		"time of update":    func(r *machine.Record) { r.Updated = r.Updated.Add(time.Hour) },
	} {
		for _, withEvent := range []bool{true, false} {
			t.Run(fmt.Sprint(why, withEvent), func(t *testing.T) {
				s := newShop(t, execlayer.Config{})
				id := s.call(execlayer.AwaitingApproval, large)
				require.NoError(t, s.Reject(as("maria", "manager"), s.get(id).Ref(), "fraud"))
				s.sound(s.checkpoint())
				s.forge(id, func(r *machine.Record) {
					if r.Updated = r.Updated.Add(time.Hour); withEvent {
						r.History = append(r.History, ledger.Event{Time: r.Updated, Kind: ledger.EventTold, Round: 1, State: r.State})
					}
					edit(r)
				})
				s.unsound("", why)
			})
		}
	}
}

func TestAPruneAccountsForNoRecordThatCameAfterIt(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	future, trail := s.clock.Now().Add(1000*day), s.db.Trail()
	trail.Add(ledger.Event{Time: future, Kind: ledger.EventPruned, Detail: evidence.PrunedDetail(1, future)})
	_, err := trail.Flush(t.Context())
	require.NoError(t, err)
	s.checkpoint()
	s.clock.Advance(time.Hour)
	s.approved()
	s.sound(s.checkpoint())
	s.restore("i", nil)
	s.unsound("", "has been removed, and not by prune")
}

func TestAPruneByAFastClockVerifies(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	slow := s.clock.Now()
	s.clock.Advance(day)
	s.approved()
	s.checkpoint()
	s.clock.Advance(time.Minute)
	n, err := s.Prune(as("operator"), s.clock.Now(), nil)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	key, err := evidence.ParseSigner(s.key.signing)
	require.NoError(t, err)
	_, err = evidence.Checkpoint(t.Context(), s.db, evidence.Signing{Key: key, Now: func() time.Time { return slow }})
	require.NoError(t, err)
	report := s.sound("")
	require.Positive(t, report.Pruned)
	require.Zero(t, report.Unsigned)
}

func TestALayerDoesNotBeginANewLogInSilence(t *testing.T) {
	s := newShop(t, execlayer.Config{})
	s.approved()
	s.checkpoint()
	s.restore("L", nil)
	_, err := s.Checkpoint(t.Context(), s.key.signing)
	require.ErrorIs(t, err, ledger.ErrDamaged)
	require.ErrorContains(t, err, "its log has been removed")
	require.Empty(t, s.entries("L"))

	var logged bytes.Buffer
	restarted, err := execlayer.New(s.store, execlayer.Config{Clock: s.clock, NoWorker: true, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
	require.NoError(t, err)
	for range 2 {
		_, err = restarted.Checkpoint(t.Context(), s.key.signing)
		require.NoError(t, err)
	}
	require.NoError(t, restarted.Close())
	require.Equal(t, 1, bytes.Count(logged.Bytes(), []byte("began a new log")))
}

func TestAnHonestLedgerVerifiesWhateverHappensToIt(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s, rng := newShop(t, execlayer.Config{}), rand.New(rand.NewPCG(seed, 1))
			execlayer.MustWrap(s.Layer, execlayer.Tool[refund, receipt]{
				Name: "credit", RunWithKey: s.bank.RunWithKey, Lookup: s.bank.Lookup, KeyFields: []string{"order"},
				Recheck: time.Hour, Retention: 3 * day, RemoteID: func(r receipt) string { return r.Email },
			})
			s.checkpoint()
			ids := []string{s.approved()}
			for step := range 100 {
				s.clock.Advance([]time.Duration{time.Second, time.Second, time.Second, time.Hour, 2 * day}[rng.IntN(5)])
				boss, note := as(fmt.Sprint("boss", rng.IntN(2)), "manager"), fmt.Sprint("note ", step)
				r, _ := s.Get(boss, ids[len(ids)-1-rng.IntN(min(3, len(ids)))])
				// Many of these are refused, in the state that the record is in.
				switch rng.IntN(13) {
				case 0:
					_ = s.Approve(boss, r.Ref(), note)
				case 1:
					_ = s.Reject(boss, r.Ref(), note)
				case 2:
					_ = s.MarkFailed(boss, r.Ref(), note)
				case 3:
					_ = s.MarkSucceeded(boss, r.Ref(), []byte(`{"email":"late"}`), note)
				case 4:
					_ = s.MarkUndone(boss, r.Ref(), note)
				case 5:
					_ = s.ClearFlag(boss, r.Ref(), note)
				case 6:
					_ = s.Erase(boss, r.Ref(), note)
				case 7:
					_, _ = s.Prune(boss, s.clock.Now().Add(-2*day), nil)
				case 8, 9:
					s.runDue()
				default:
					switch rng.IntN(5) {
					case 0:
						s.bank.Script(execlayertest.Refuse(note))
					case 1:
						s.bank.Script(execlayertest.LoseReply)
					case 2:
						s.bank.Script(execlayertest.Accept(note, time.Hour, nil))
					}
					ctx := execlayer.WithRequest(as(fmt.Sprint("agent", rng.IntN(2))), execlayer.Request{ID: note, Text: note})
					args := fmt.Appendf(nil, `{"order":%d,"cents":%d,"email":"a"}`, step/25, []int{1, 1, 24900, 200000}[rng.IntN(4)])
					if id := s.Call(ctx, "credit", args).IntentID; id != "" {
						ids = append(ids, id)
					}
				}
				if rng.IntN(2) == 0 {
					s.checkpoint()
				}
				s.sound("")
			}
		})
	}
}
