package records

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"time"

	"github.com/google/uuid"
)

// The key space. An id is 16 bytes and a time is 8, in an order-preserving form.
// Index entries change in the same swap as their record, whose version guards them.
const (
	incompleteKey = "\x00incomplete" // set by ledger.Copy until its copy is whole

	formatKey   = "v" // the format's number
	controlsKey = "p" // the Controls
	auditKey    = "a" // how long the audit trail is kept, if anyone has said

	recordPrefix  = "i" // id: the record
	openPrefix    = "o" // wake time, id: a record that is unfinished, flagged or owed a notice
	closedPrefix  = "u" // update time, id: any other record
	agingPrefix   = "x" // wake time, id: the next thing that time does to a closed record
	holdPrefix    = "h" // scope, id: a record that may hold calls in that scope
	roundPrefix   = "k" // idempotency key: the id, for rounds after the first
	counterPrefix = "c" // a hash of tenant and name: a limit's counter
	toolPrefix    = "t" // name: a tool's identity settings
	ticketPrefix  = "w" // id: the worker that is looking it up
	aheadPrefix   = "z" // a counter's hash: when its charges from the future were noticed
	trailPrefix   = "e" // time, writer, sequence: a batch of audit events

	// The Merkle log of the trail. See log.go.
	logHeadKey     = "Lh" // its latest checkpoint
	logFenceKey    = "Lf" // no value: its version changes when the trail is blanked or trimmed
	logEntryPrefix = "Le" // position: one leaf, which stands for a batch
	witnessPrefix  = "Lw" // a batch's key: what is needed to check its events one by one
)

// Keys that an older program does not keep. See declared.go, hints.go, receipts.go and backfill.go.
const (
	declaredPrefix = "d" // name: how a tool has been declared, beyond its identity settings
	hintPrefix     = "g" // scope, and perhaps an id: what a call must know of its twins
	remotePrefix   = "m" // a hash of a remote id, id: a record that a webhook may ask for
	withinPrefix   = "n" // id: the tool that a round is nested in
	receiptPrefix  = "q" // a hash of actor, tool and receipt: what it clears
	secretKey      = "s" // from which receipts are made
	backfillKey    = "b" // how far the hints of older records have been written
)

func remoteKey(remoteID string) string {
	sum := sha256.Sum256([]byte(remoteID))
	return remotePrefix + string(sum[:idSize])
}

const (
	idSize   = 16
	timeSize = 8
)

// idBytes returns the 16 bytes of an ID, or "" for anything but a UUID as this package spells it.
func idBytes(id string) string {
	u, err := uuid.Parse(id)
	if err != nil || len(id) != 36 {
		return ""
	}
	return string(u[:])
}

// idAtEnd returns the ID with which a key ends.
func idAtEnd(key string) string {
	var u uuid.UUID
	copy(u[:], key[max(0, len(key)-idSize):])
	return u.String()
}

var (
	firstTime = time.Unix(0, math.MinInt64)
	lastTime  = time.Unix(0, math.MaxInt64)
)

// timeBytes sorts as t does. The zero time is "never", and sorts last.
func timeBytes(t time.Time) string {
	n := t.UnixNano()
	if t.IsZero() || t.After(lastTime) {
		n = math.MaxInt64
	} else if t.Before(firstTime) {
		n = math.MinInt64
	}
	return string(binary.BigEndian.AppendUint64(nil, uint64(n)^1<<63))
}

// timeIn returns the time that follows a key's prefix.
func timeIn(key string) time.Time {
	var b [timeSize]byte
	copy(b[:], key[1:])
	n := int64(binary.BigEndian.Uint64(b[:]) ^ 1<<63)
	if n == math.MaxInt64 {
		return time.Time{}
	}
	return time.Unix(0, n).UTC()
}

// after returns the first key beyond all that begin with prefix.
func after(prefix string) string {
	b := []byte(prefix)
	for b[len(b)-1] == 0xff {
		b = b[:len(b)-1]
	}
	b[len(b)-1]++
	return string(b)
}
