// Package secret keeps a tool's secret fields out of all that people read.
//
// [Keys] seals, which here always means encrypts: a payload that holds a secret
// is stored twice, masked for people and sealed for the tool. [Values] masks the
// same secrets where free text repeats them, as an error that quotes its request does.
package secret

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
)

// Keys seals with its first key and opens with any. A sealed payload is bound to
// its record's ID, so one that is copied into another record does not open.
type Keys []cipher.AEAD

// NewKeys checks the application's keys.
func NewKeys(keys [][]byte) (Keys, error) {
	var k Keys
	for i, key := range keys {
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, fmt.Errorf("execlayer: Config.SealKeys[%d] has %d bytes; give it 32 random ones", i, len(key))
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, fmt.Errorf("execlayer: Config.SealKeys[%d]: %w", i, err)
		}
		k = append(k, aead)
	}
	return k, nil
}

// ErrNoKey means that this process cannot seal or open a payload.
var ErrNoKey = errors.New("it holds secret fields, and Config.SealKeys has no key for them")

// seal returns plain as it is stored, given its masked form.
func (k Keys) seal(id string, plain, shown json.RawMessage) (machine.Payload, error) {
	switch {
	case string(shown) == string(plain):
		return machine.Payload{Shown: plain}, nil
	case len(k) == 0:
		return machine.Payload{}, ErrNoKey
	}
	return machine.Payload{Shown: shown, Sealed: k[0].Seal(nil, nil, plain, []byte(id))}, nil
}

// Open returns the plain form of a stored payload.
func (k Keys) Open(id string, shown json.RawMessage, sealed []byte) (json.RawMessage, error) {
	if sealed == nil {
		return slices.Clone(shown), nil
	}
	for _, aead := range k {
		if plain, err := aead.Open(nil, nil, sealed, []byte(id)); err == nil {
			return plain, nil
		}
	}
	return nil, ErrNoKey
}

// SealArgs returns checked arguments as they are stored.
func (k Keys) SealArgs(id string, args params.Args, fields []string) (machine.Arguments, error) {
	shown, _ := params.Mask(args.JSON, fields)
	payload, err := k.seal(id, args.JSON, shown)
	stored := machine.Arguments{Payload: payload, Digest: args.Digest}
	if payload.Sealed != nil {
		// Two secrets look alike once masked, and an approval of one must not cover the other.
		stored.SecretSum = sha256.Sum256(args.JSON)
	}
	return stored, err
}

// SealOutput returns an output as it is stored: not at all, if it is too large.
// It adds the output's own secrets to known, and hides any echo of those too.
func (k Keys) SealOutput(id string, plain json.RawMessage, fields []string, known *Values) (machine.Payload, error) {
	shown, own := params.Mask(plain, fields)
	if *known = slices.Concat(*known, own); len(plain) > params.MaxOutput {
		return machine.Payload{}, nil
	}
	if len(*known) > 0 && shown != nil {
		if shown = json.RawMessage(known.Scrub(string(shown))); !json.Valid(shown) {
			shown = json.RawMessage(strconv.Quote(Masked))
		}
	}
	return k.seal(id, plain, shown)
}

// Input is what a tool's functions run on, with its secrets in the clear.
type Input struct {
	Args     json.RawMessage
	Reverses json.RawMessage // for an undo: its step's output
}

// OpenInput returns what r's attempts run on.
func (k Keys) OpenInput(r *machine.Record) (in Input, err error) {
	id := r.ID
	if r.Undoes != "" {
		id = r.Undoes // an undo carries its step's payloads as they were sealed
	}
	if in.Args, err = k.Open(id, r.Args, r.SealedArgs); err == nil {
		in.Reverses, err = k.Open(id, r.Reverses.Shown, r.Reverses.Sealed)
	}
	return in, err
}

// Secrets returns the secrets in an input of a tool with these terms.
func (in Input) Secrets(t *machine.Terms) Values {
	return slices.Concat(In(in.Args, t.SecretArgs), In(in.Reverses, t.SecretOutput))
}

// SecretsOf returns the secrets that rs hold, as far as this process can open them.
func (k Keys) SecretsOf(rs ...machine.Record) (known Values) {
	for i := range rs {
		r := &rs[i]
		if r.SealedArgs != nil || r.SealedOutput != nil || r.Reverses.Sealed != nil {
			in, _ := k.OpenInput(r)
			out, _ := k.Open(r.ID, nil, r.SealedOutput)
			known = slices.Concat(known, in.Secrets(&r.Terms), In(out, r.Terms.SecretOutput))
		}
	}
	return known
}
