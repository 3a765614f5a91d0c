package records

import (
	"cmp"
	"context"
	"encoding/hex"
	"iter"
	"slices"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// listBatch is the most records that a listing reads at a time.
const listBatch = 32

// List yields the records that match q, as they are at now.
func (db *DB) List(ctx context.Context, q ledger.Query, now func() time.Time) iter.Seq2[ledger.Record, error] {
	return func(yield func(ledger.Record, error) bool) {
		var ids []string
		batch := newPace(listBatch)
		flush := func() bool {
			rs, err := db.LoadAll(ctx, ids)
			if err != nil {
				yield(ledger.Record{}, err)
				return false
			}
			ids = ids[:0]
			batch.saw(rs)
			for _, r := range rs {
				v := machine.View(r, now())
				v.KeyRound = earlierRound(&v, q.IdempotencyKey)
				owner := 0
				if q.RemoteID != "" {
					if owner = r.RoundWith(q.RemoteID); owner < r.Round && q.IdempotencyKey == "" {
						v.KeyRound = owner
					}
				}
				if r.Exists() && (q.RemoteID == "" || owner > 0) && matches(q, &v) && !yield(v, nil) {
					return false
				}
			}
			return true
		}
		for id, err := range db.candidates(ctx, q) {
			if err != nil {
				yield(ledger.Record{}, err)
				return
			}
			if ids = append(ids, id); len(ids) >= batch.size && !flush() {
				return
			}
		}
		flush()
	}
}

// earlierRound returns the round before r's latest that had key, or zero.
func earlierRound(r *ledger.Record, key string) int {
	if key == "" || strings.EqualFold(key, r.IdempotencyKey) {
		return 0
	}
	for round := r.Round - 1; round > 0; round-- {
		if strings.EqualFold(key, machine.RoundKey(r.ID, round)) {
			return round
		}
	}
	return 0
}

func matches(q ledger.Query, r *ledger.Record) bool {
	return (len(q.States) == 0 || slices.Contains(q.States, r.State)) &&
		(q.Tool == "" || q.Tool == r.Tool) &&
		(!q.Flagged || r.Flag != "") &&
		(!q.NeedsPerson || r.NeedsPerson()) &&
		strings.HasPrefix(r.ID, strings.ToLower(q.IDPrefix)) &&
		(q.Conversation == "" || q.Conversation == r.Conversation) &&
		within(r.Updated, q.UpdatedAfter, q.UpdatedBefore)
}

// within reports whether t is strictly between two bounds, either of which may be unset.
func within(t, from, to time.Time) bool {
	return (from.IsZero() || t.After(from)) && (to.IsZero() || t.Before(to))
}

// candidates yields, in q's order, the IDs of the fewest records that include all of q's matches.
func (db *DB) candidates(ctx context.Context, q ledger.Query) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		few, complete, err := db.few(ctx, q)
		if err != nil {
			yield("", err)
			return
		}
		order := func(a, b Summary) int {
			n := cmp.Or(a.Updated.Compare(b.Updated), cmp.Compare(a.ID, b.ID))
			if q.NewestFirst {
				return -n
			}
			return n
		}
		slices.SortFunc(few, order)
		seen := map[string]bool{} // an open record may move while it is listed
		few = slices.DeleteFunc(few, func(s Summary) bool {
			twice := seen[s.ID]
			seen[s.ID] = true
			return twice
		})
		if !complete {
			for e, err := range db.scan(ctx, closedRange(q)) {
				if err != nil {
					yield("", err)
					return
				}
				closed := Summary{ID: idAtEnd(e.Key), Updated: timeIn(e.Key)}
				for ; len(few) > 0 && order(few[0], closed) < 0; few = few[1:] {
					if !yield(few[0].ID, nil) {
						return
					}
				}
				if !seen[closed.ID] && !yield(closed.ID, nil) {
					return
				}
			}
		}
		for _, s := range few {
			if !yield(s.ID, nil) {
				return
			}
		}
	}
}

func closedRange(q ledger.Query) ledger.Range {
	r := ledger.Range{From: closedPrefix, To: closedPrefix + timeBytes(q.UpdatedBefore), Reverse: q.NewestFirst}
	if !q.UpdatedAfter.IsZero() {
		r.From += timeBytes(q.UpdatedAfter)
	}
	return r
}

// few returns the candidates that are sorted in memory, and whether they are all that there are.
func (db *DB) few(ctx context.Context, q ledger.Query) (few []Summary, complete bool, err error) {
	switch {
	case q.IdempotencyKey != "":
		few, err = db.byKey(ctx, q.IdempotencyKey)
		return few, true, err
	case q.IDPrefix != "":
		few, err = db.byPrefix(ctx, q.IDPrefix)
		return few, true, err
	case q.RemoteID != "":
		if few, err = db.byRemoteID(ctx, q); len(few) > 0 || err != nil {
			return few, true, err
		}
	}
	few, err = db.Open(ctx)
	// A closed transaction is Unknown and no longer open, but nobody need look for it there.
	onlyOpen := len(q.States) > 0 && !slices.ContainsFunc(q.States, ledger.State.Settled)
	return few, onlyOpen || q.Flagged || q.NeedsPerson, err
}

func (db *DB) byKey(ctx context.Context, key string) ([]Summary, error) {
	got, err := db.store.Get(ctx, roundPrefix+idBytes(key))
	if err != nil {
		return nil, err
	}
	if got[0].Version != ledger.Absent {
		key = idAtEnd(string(got[0].Value))
	}
	return []Summary{{ID: key}}, nil
}

// byRemoteID returns q's matches among the rounds that were accepted or doubled.
// Other remote ids are not indexed, which would cost every call a write.
func (db *DB) byRemoteID(ctx context.Context, q ledger.Query) (found []Summary, _ error) {
	for e, err := range db.scan(ctx, prefixed(remoteKey(q.RemoteID))) {
		var r machine.Record
		if err == nil {
			r, err = db.Load(ctx, idAtEnd(e.Key))
		}
		if err != nil {
			return nil, err
		}
		if r.RoundWith(q.RemoteID) > 0 && (q.Tool == "" || q.Tool == r.Tool) {
			found = append(found, Summary{ID: r.ID, Updated: r.Updated})
		}
	}
	return found, nil
}

func (db *DB) byPrefix(ctx context.Context, prefix string) ([]Summary, error) {
	// What is not hexadecimal only widens the range: matches has the last word.
	start, _ := hex.DecodeString(strings.ReplaceAll(prefix, "-", ""))
	if len(start) > idSize || strings.Trim(prefix, "0123456789abcdefABCDEF-") != "" {
		return nil, nil
	}
	var found []Summary
	for e, err := range db.scan(ctx, prefixed(recordPrefix+string(start))) {
		if err != nil {
			return nil, err
		}
		if !strings.HasPrefix(idAtEnd(e.Key), strings.ToLower(prefix)) {
			continue
		}
		r, err := decodeRecord(e)
		if err != nil {
			return nil, err
		}
		found = append(found, Summary{ID: r.ID, Updated: r.Updated})
	}
	return found, nil
}
