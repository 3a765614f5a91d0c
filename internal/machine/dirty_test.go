package machine

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// A change that is not dirty is never stored, so a crash or another process
// would not see it. Each seed plays the start of one script, and then lines drawn
// from them all at random times. A new event is covered once a script uses it.
func TestAChangedRecordIsAlwaysDirty(t *testing.T) {
	t.Parallel()
	scripts := readScripts(t)
	var pool []line
	for _, s := range scripts {
		for _, l := range s.lines {
			if !slices.Contains([]string{"record", "new", "load", "save", "Admit", "Holding"}, l.verb) {
				pool = append(pool, l)
			}
		}
	}
	waits := []time.Duration{-time.Hour, -time.Second, 0, 0, time.Second, time.Second, 20 * time.Second, 2 * time.Minute, time.Hour, 25 * time.Hour, 800 * time.Hour}
	for seed := range uint64(600) {
		rng := rand.New(rand.NewPCG(seed, 0))
		w, lines := newWorld(), scripts[rng.IntN(len(scripts))].lines
		w.now = start
		for _, l := range lines[:1+rng.IntN(len(lines))] {
			_ = w.run(l) // TestScripts judges these
		}
		for range 20 {
			l := pool[rng.IntN(len(pool))]
			if !l.step {
				require.NoError(t, w.direct(l), l.where)
				continue
			}
			w.now = w.now.Add(waits[rng.IntN(len(waits))])
			e, err := w.event(l)
			if err != nil || !w.allows(e) {
				continue // it needs a record or a caller that this world does not have
			}
			before := w.record
			stored := wire.Marshal(&before)
			out, err := w.step(l)
			require.NoError(t, err)
			require.Equal(t, stored, wire.Marshal(&before), "seed %d, %s: Step wrote into the record that it was given", seed, l.where)
			if out.Change.Dirty || out.Error != "" {
				continue
			}
			require.Zero(t, out.Change, "seed %d, %s", seed, l.where)
			require.NotEqual(t, Run, out.Do, "seed %d, %s: a tool would run on an unstored claim", seed, l.where)
			require.Subset(t, mayGoUnstored(e, &out.Record, w), changedFields(&before, &out.Record), "seed %d, %s", seed, l.where)
		}
	}
}

// allows reports whether a driver could step with e here.
func (w *world) allows(e Event) bool {
	switch e.(type) {
	case Open:
		return true
	case Start:
		return w.session.Caller != nil
	case Repeat, Conflicted:
		return w.session.Caller != nil && w.record.Exists()
	}
	return w.record.Exists()
}

// mayGoUnstored returns the fields that a step may change without being dirty.
// The next step works out the terms again, and the rule is only evidence.
func mayGoUnstored(e Event, r *Record, w *world) []string {
	fields := []string{"Change"}
	if w.session.Terms != nil {
		fields = append(fields, "Terms") // tightened by what the tool declares today
	}
	switch e.(type) {
	case Forbidden, Claim:
		if r.State == ledger.Unknown && r.Barred { // a resend is denied once more, perhaps by another rule
			fields = append(fields, "Rule", "PolicyVersion")
		}
	}
	return fields
}

func changedFields(a, b *Record) (names []string) {
	va, vb := reflect.ValueOf(a).Elem(), reflect.ValueOf(b).Elem()
	for _, f := range recordFields() {
		if !reflect.DeepEqual(va.FieldByIndex(f.Index).Interface(), vb.FieldByIndex(f.Index).Interface()) {
			names = append(names, f.Name)
		}
	}
	return names
}
