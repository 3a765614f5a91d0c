package records

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// A receipt is a short word that stands for a [machine.Clearance]. It is keyed by
// a secret of the ledger's, so it cannot be worked out from an intent's ID, and
// only someone who read the reply has it. The ledger stores its hash.
const (
	receiptSize = 10
	// No digits, so that a model never sends one as a number, and no vowels, so that it spells no word.
	receiptLetters = "bcdfghjkmnpqrstvwxz"
)

// Receipts are the receipts of one actor for one tool.
type Receipts struct {
	db    *DB
	owner string
}

// Receipts returns the receipts of the actor and tool of the proposal p.
func (db *DB) Receipts(p *machine.Record) Receipts {
	return Receipts{db, fmt.Sprintf("%q %q %q ", p.Actor.Tenant, p.Actor.ID, p.Tool)}
}

func (r Receipts) key(receipt string) string {
	sum := sha256.Sum256([]byte(r.owner + receipt))
	return receiptPrefix + string(sum[:idSize])
}

// Read returns what a receipt clears: nothing, if it is made up or someone else's.
func (r Receipts) Read(ctx context.Context, receipt string) (machine.Clearance, error) {
	receipt = strings.ToLower(strings.Trim(receipt, "\"'` \t\r\n"))
	if len(receipt) != receiptSize {
		return nil, nil
	}
	got, err := r.db.store.Get(ctx, r.key(receipt))
	if err != nil || got[0].Version == ledger.Absent {
		return nil, err
	}
	var h hint
	err = decode("a receipt", got[0].Value, &h)
	return h.Clearance, err
}

// Issue returns the receipt for c, which works for at least life from now. The
// same clearance always gets the same receipt, so a repeated reply stores nothing.
func (r Receipts) Issue(ctx context.Context, c machine.Clearance, now time.Time, life time.Duration) (string, error) {
	secret, err := r.db.receiptSecret(ctx)
	if err != nil {
		return "", err
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write(wire.Append([]byte(r.owner), &hint{Clearance: c}))
	receipt := mac.Sum(nil)[:receiptSize]
	for i, b := range receipt {
		receipt[i] = receiptLetters[int(b)%len(receiptLetters)]
	}
	return string(receipt), r.db.edit(ctx, r.key(string(receipt)), func(stored []byte) ([]byte, error) {
		var h hint
		if wire.Unmarshal(stored, &h) == nil && !h.Until.Before(now.Add(life)) {
			return stored, nil
		}
		return wire.Marshal(&hint{Until: now.Add(life).Add(time.Hour), Clearance: c}), nil
	})
}

// receiptSecret returns the ledger's secret, and makes it on first use.
func (db *DB) receiptSecret(ctx context.Context) (secret []byte, _ error) {
	if known := db.secret.Load(); known != nil {
		return *known, nil
	}
	err := db.edit(ctx, secretKey, func(stored []byte) ([]byte, error) {
		if secret = stored; stored == nil {
			secret = []byte(rand.Text())
		}
		return secret, nil
	})
	if err == nil {
		db.secret.Store(&secret)
	}
	return secret, err
}
