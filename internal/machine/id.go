package machine

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"example.com/execlayer/ledger"
)

// derivation versions every ID, key and hold scope. Changing it, or how parts
// are joined, would give every stored intent a new identity.
const derivation = "execlayer/1"

// derive hashes parts, each with its length so that no two lists collide, into a version 8 UUID.
func derive(parts ...string) uuid.UUID {
	buf := append(make([]byte, 0, 256), derivation...)
	for _, p := range parts {
		buf = append(binary.AppendUvarint(buf, uint64(len(p))), p...)
	}
	sum := sha256.Sum256(buf)
	id := uuid.UUID(sum[:16])
	id[6] = id[6]&0x0f | 0x80
	id[8] = id[8]&0x3f | 0x80
	return id
}

// IntentID returns the ID of the intent that parts name among a tenant's calls of
// a tool. It is derived and not drawn at random, so a retry finds the same record
// from any process, even one that never saw the first call.
func IntentID(namespace, tenant, tool string, parts ...string) string {
	return derive(append([]string{"intent", namespace, tenant, tool}, parts...)...).String()
}

// RoundKey returns the idempotency key of one round of an intent. Each round has
// its own, or the service would answer a new round with the last one's result.
func RoundKey(id string, round int) string {
	if round == 1 {
		return id
	}
	return derive("round", id, strconv.Itoa(round)).String()
}

// UndoID returns the ID of the intent that reverses step's current round. A
// rollback that is run twice finds the same undo, and so reverses the step once.
func UndoID(step *Record) string {
	return derive("undo", step.ID, strconv.Itoa(step.Round)).String()
}

// ParseRef returns the intent and the round that ref was made from.
func ParseRef(ref ledger.Ref) (id string, round int, err error) {
	if parts := strings.SplitN(string(ref), ".", 3); len(parts) == 3 {
		if round, err := strconv.Atoi(parts[1]); err == nil {
			return parts[0], round, nil
		}
	}
	return "", 0, errors.New("that is not a reference: pass the result of Record.Ref, not an ID")
}

// SeparateID returns the ID of the intent that a call names once it has been
// confirmed to be separate from the round with this key, in its own request. It is
// derived, not random, so that the confirmed call's own retry finds it again.
func SeparateID(id, from string) string { return derive("separate", id, from).String() }
