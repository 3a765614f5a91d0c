package machine

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/mark"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
)

const someID = "c8109235-9986-8483-9910-aec96f615106"

// The scopes are stored in the ledger's keys. With new ones, no stored hold would be found.
func TestHoldScopesNeverChange(t *testing.T) {
	t.Parallel()
	scopes := func(r Record, request, conversation string) string {
		r.Tool, r.Actor, r.Digest = "write", policy.Actor{ID: "ann", Tenant: "acme"}, Digest{1}
		r.RequestID, r.Conversation = request, conversation
		return fmt.Sprintf("%x", r.Scopes())
	}
	require.Equal(t, []string{
		"[66fb9d100ee687e8804d63e6663b1cbf]",
		"[403f4056f5a588408ca97db4061a288f c7755478fe1488f48831d4e8460ab109]",
		"[cce77fa738238c3db852572f0088888b]",
		"[821ee5aa82a187e896078301c45704aa]",
	}, []string{
		scopes(Record{KeyDigest: Digest{2}}, "r1", "chat"),
		scopes(Record{}, "r1", "chat"),
		scopes(Record{}, "", ""),
		scopes(Record{Drafter: "bob", DraftDigest: Digest{3}}, "", ""),
	})
}

func TestPartsThatJoinAlikeAreDifferentIntents(t *testing.T) {
	t.Parallel()
	ids := map[string]bool{}
	lists := [][]string{{"ab", "c"}, {"a", "bc"}, {"abc"}, {"abc", ""}, {"ab\x01c"}}
	for _, parts := range lists {
		ids[IntentID("", "", "tool", parts...)] = true
	}
	require.Len(t, ids, len(lists))
}

// inDoubt returns a record whose first attempt began and ended at start, and proved nothing.
func inDoubt(t *testing.T, k Terms) (Record, Session) {
	t.Helper()
	k.Timeout, k.Expiry, k.Retention, k.Attempts, k.Initial, k.Max = 10*time.Second, 24*time.Hour, time.Hour, 3, 1, 1
	s := Session{Terms: &k, Lease: time.Minute, Drives: true}
	proposal := Record{Record: ledger.Record{ID: someID, Tool: "refund"}, Terms: k}
	claim := Claim{Token: 1, Decision: policy.Decision{Level: policy.Execute, AllowIrreversible: true}}
	claimed, act, err := Step(Record{}, Start{Proposal: &proposal, Claim: claim}, s, start)
	require.NoError(t, err)
	require.Equal(t, Run, act.Do)
	r, _, err := Step(claimed, Returned{Claimed: &claimed, Result: Result{Failed: true}}, s, start)
	require.NoError(t, err)
	return r, s
}

func TestAnIntentInDoubtIsSentAgainOnlyOnProof(t *testing.T) {
	t.Parallel()
	hour, lagging := Terms{Dedupes: time.Hour}, Terms{Lookup: true, LookupLag: time.Minute}
	for name, c := range map[string]struct {
		terms Terms
		after time.Duration
		send  bool
	}{
		"no guarantee":                         {Terms{}, time.Second, false},
		"idempotent":                           {Terms{Idempotent: true}, 24*time.Hour - 1, true},
		"idempotent, but expired":              {Terms{Idempotent: true}, 24 * time.Hour, false},
		"two timeouts before the key lapses":   {hour, time.Hour - 20*time.Second, true},
		"any later":                            {hour, time.Hour - 20*time.Second + 1, false},
		"less than the lag before it lapses":   {Terms{Dedupes: time.Hour, LookupLag: time.Minute}, time.Hour - 70*time.Second + 1, false},
		"a clock that went back":               {hour, -time.Second, false},
		"not found after the lag":              {lagging, time.Minute, true},
		"not found within the lag":             {lagging, time.Minute - 1, false},
		"not found, with no lag declared":      {Terms{Lookup: true}, time.Hour, false},
		"not found, and it cannot be reversed": {Terms{Lookup: true, LookupLag: time.Minute, Irreversible: true}, time.Hour, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, s := inDoubt(t, c.terms)
			now := start.Add(c.after)
			_, act, err := Step(r, nil, s, now)
			if c.terms.Lookup {
				require.Equal(t, Look, act.Do)
				s.Looked = r.Serial
				_, act, err = Step(r, Looked{Before: &r, Began: now}, s, now)
			}
			require.NoError(t, err)
			require.Equal(t, c.send, act.Do == Send)
		})
	}
}

func TestOnlyWhatTheServiceStoredUnderTheKeyEndsDoubt(t *testing.T) {
	t.Parallel()
	keyed, put := Terms{Dedupes: time.Hour}, Terms{Idempotent: true}
	for _, c := range []struct {
		terms Terms
		mark  mark.Kind
		want  Status
	}{
		{keyed, mark.NotApplied, Unknown},
		{keyed, mark.Refused, Unknown},
		{keyed, mark.RefusedUnderKey, Failed},
		{put, mark.RefusedUnderKey, Unknown},
	} {
		r, s := inDoubt(t, c.terms)
		now := start.Add(time.Second)
		r, act, err := Step(r, Claim{Seen: r.Ref(), Token: 2, Decision: policy.Decision{Level: policy.Execute}}, s, now)
		require.NoError(t, err)
		require.Equal(t, Action{Do: Run, Status: Unknown}, act)
		_, act, err = Step(r, Returned{Claimed: &r, Result: Result{Failed: true, Mark: c.mark}}, s, now)
		require.NoError(t, err)
		require.Equal(t, c.want, act.Status, "%+v", c)
	}
}
