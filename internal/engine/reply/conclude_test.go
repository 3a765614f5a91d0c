package reply

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// record returns round 1 of an intent in a state.
func record(state ledger.State) *machine.Record {
	r := &machine.Record{Record: ledger.Record{State: state, Round: 1}}
	if state == ledger.Running {
		r.Token, r.Deadline = 7, noon.Add(time.Minute)
	}
	return r
}

func says(s machine.Status) machine.Action { return machine.Action{Status: s} }

func TestConclude(t *testing.T) {
	t.Parallel()
	later := machine.Action{Status: machine.Unknown, Until: noon.Add(time.Hour)}
	for name, c := range map[string]struct {
		end  Ending
		want Conclusion
	}{
		"the machine's answer stands, with when to come back": {
			Ending{Record: record(ledger.Unknown), Action: later, Round: 1, Began: true, Sent: 1},
			Conclusion{FromRecord, later, false}},
		"a call that sent nothing is a replay": {
			Ending{Record: record(ledger.Failed), Action: says(machine.Failed), Round: 1},
			Conclusion{FromRecord, says(machine.Failed), true}},
		"a joiner who sent the attempt caused the outcome": {
			Ending{Record: record(ledger.Succeeded), Action: says(machine.Succeeded), Round: 1, Sent: 1, Own: UsableOutput},
			Conclusion{FromAttempt, says(machine.Succeeded), false}},
		"a caller who left keeps what it was told": {
			Ending{Record: record(ledger.Due), Action: says(machine.Pending), Round: 1, Left: Unknown},
			Conclusion{FromDeparture, says(machine.Unknown), false}},
		"unless the round has ended": {
			Ending{Record: record(ledger.Failed), Action: says(machine.Failed), Round: 1, Began: true, Left: Pending},
			Conclusion{FromRecord, says(machine.Failed), false}},
		"an attempt whose end was not stored is in doubt": {
			Ending{Record: record(ledger.Running), Action: says(machine.Failed), Round: 1, Began: true, Sent: 1, Unstored: true},
			Conclusion{FromRecord, says(machine.Unknown), false}},
		"a success is reported though it was not stored": {
			Ending{Record: record(ledger.Running), Round: 1, Began: true, Sent: 1, Unstored: true, Own: UsableOutput},
			Conclusion{FromAttempt, says(machine.Succeeded), false}},
		"a ledger that fails before any attempt leaves the stored status": {
			Ending{Record: record(ledger.Due), Action: later, Round: 1, Unstored: true},
			Conclusion{FromRecord, says(machine.Pending), true}},
		"another round's record says nothing of the caller's": {
			Ending{Record: record(ledger.Failed), Round: 2, Unstored: true},
			Conclusion{FromRecord, says(machine.Unknown), true}},
		"an output that JSON cannot carry is still a success": {
			Ending{Record: record(ledger.Succeeded), Action: says(machine.AlreadyDone), Round: 1, Began: true, Sent: 1, Own: UnusableOutput},
			Conclusion{FromRecord, says(machine.AlreadyDone), false}},
		"a tool with no output lacks nothing": {
			Ending{Record: record(ledger.Succeeded), Action: says(machine.AlreadyDone), Round: 1, NoOutput: true},
			Conclusion{FromAttempt, says(machine.Succeeded), true}},
		"a joiner whose round was replaced is in conflict": {
			Ending{Record: record(ledger.Running), Action: says(machine.Replaced), Round: 1},
			Conclusion{FromConflict, says(machine.Replaced), true}},
		"but not one who may have sent something": {
			Ending{Record: record(ledger.Running), Action: says(machine.Replaced), Round: 1, Sent: 1},
			Conclusion{FromRecord, says(machine.Unknown), false}},
	} {
		require.Equal(t, c.want, Conclude(c.end, noon), name)
	}
}

func TestACallThatMayHaveBegunIsNeverToldThatItSentNothing(t *testing.T) {
	t.Parallel()
	cause := errors.New("the disk is full")
	for _, s := range []Status{Denied, Invalid, Limited, Unavailable, Conflict, Held, Suggested} {
		got := PerhapsBegun(&Result{Reply: Reply{Status: s}, Cause: cause}, "refund", "id")
		require.Equal(t, Unknown, got.Status, s)
		require.Equal(t, "id", got.IntentID)
		require.ErrorIs(t, got.Cause, cause)
	}
	for _, s := range []Status{Succeeded, AlreadyDone, Unknown, Pending, AwaitingApproval, Drafted, Failed, Undone} {
		r := &Result{Reply: Reply{Status: s}}
		require.Same(t, r, PerhapsBegun(r, "refund", "id"), s)
	}
}

func TestChecked(t *testing.T) {
	t.Parallel()
	before, after := record(ledger.Due), record(ledger.Failed)
	for name, c := range map[string]struct {
		stepped  machine.Status
		unstored bool
		record   *machine.Record
		status   machine.Status
	}{
		"a stored step is reported":          {machine.Failed, false, after, machine.Failed},
		"a failure that is not stored isn't": {machine.Failed, true, before, machine.Pending},
		"a success that is not stored is":    {machine.Succeeded, true, after, machine.Succeeded},
		"a replaced round has no answer":     {machine.Replaced, false, nil, machine.Replaced},
	} {
		r, act := Checked(before, after, says(c.stepped), c.unstored, noon)
		require.Equal(t, c.record, r, name)
		require.Equal(t, c.status, act.Status, name)
	}
}
