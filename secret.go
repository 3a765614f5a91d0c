package execlayer

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
)

// sealer encrypts payloads that hold secrets. Each is bound to its record's ID.
type sealer []cipher.AEAD

func newSealer(keys [][]byte) (sealer, error) {
	var s sealer
	for i, key := range keys {
		block, err := aes.NewCipher(key)
		if err != nil {
			return nil, fmt.Errorf("execlayer: Config.SealKeys[%d] has %d bytes; give it 32 random ones", i, len(key))
		}
		aead, err := cipher.NewGCMWithRandomNonce(block)
		if err != nil {
			return nil, fmt.Errorf("execlayer: Config.SealKeys[%d]: %w", i, err)
		}
		s = append(s, aead)
	}
	return s, nil
}

var errNoKey = errors.New("it holds secret fields, and Config.SealKeys has no key for them")

// seal returns plain as it is stored, given its masked form.
func (s sealer) seal(id string, plain, shown json.RawMessage, secret bool) (machine.Payload, error) {
	switch {
	case !secret:
		return machine.Payload{Shown: plain}, nil
	case len(s) == 0:
		return machine.Payload{}, errNoKey
	}
	return machine.Payload{Shown: shown, Sealed: s[0].Seal(nil, nil, plain, []byte(id))}, nil
}

// open returns the plain form of a stored payload.
func (s sealer) open(id string, shown json.RawMessage, sealed []byte) (json.RawMessage, error) {
	if sealed == nil {
		return slices.Clone(shown), nil
	}
	for _, aead := range s {
		if plain, err := aead.Open(nil, nil, sealed, []byte(id)); err == nil {
			return plain, nil
		}
	}
	return nil, errNoKey
}

// sealArgs returns checked arguments as they are stored.
func (s sealer) sealArgs(id string, args params.Args, fields []string) (machine.Arguments, error) {
	shown, _ := params.Mask(args.JSON, fields)
	payload, err := s.seal(id, args.JSON, shown, string(shown) != string(args.JSON))
	stored := machine.Arguments{Payload: payload, Digest: args.Digest}
	if payload.Sealed != nil {
		stored.SecretSum = sha256.Sum256(args.JSON)
	}
	return stored, err
}

// sealOutput returns an output as it is stored: not at all, if it is too large.
// It adds the output's own secrets to known, and hides any echo of those too.
func (s sealer) sealOutput(id string, plain json.RawMessage, fields []string, known *secrets) (machine.Payload, error) {
	shown, own := params.Mask(plain, fields)
	if *known = slices.Concat(*known, own); len(plain) > params.MaxOutput {
		return machine.Payload{}, nil
	}
	if len(*known) > 0 && shown != nil {
		if shown = json.RawMessage(known.scrub(string(shown))); !json.Valid(shown) {
			shown = json.RawMessage(strconv.Quote(masked))
		}
	}
	return s.seal(id, plain, shown, string(shown) != string(plain))
}

// openInput returns what r's attempts run on.
func (s sealer) openInput(r *machine.Record) (in input, err error) {
	id := r.ID
	if r.Undoes != "" {
		id = r.Undoes // an undo carries its step's payloads as they were sealed
	}
	in.key = r.IdempotencyKey
	if in.args, err = s.open(id, r.Args, r.SealedArgs); err == nil {
		in.reverses, err = s.open(id, r.Reverses.Shown, r.Reverses.Sealed)
	}
	return in, err
}

const masked = "[secret]"

// secrets are the values of a call's secret fields.
type secrets []string

func secretsIn(doc json.RawMessage, fields []string) secrets {
	_, values := params.Mask(doc, fields)
	return values
}

// secretsOf returns the secrets that rs hold, as far as this process can open them.
func (s sealer) secretsOf(rs ...machine.Record) (known secrets) {
	for i := range rs {
		r := &rs[i]
		if r.SealedArgs != nil || r.SealedOutput != nil || r.Reverses.Sealed != nil {
			in, _ := s.openInput(r)
			out, _ := s.open(r.ID, nil, r.SealedOutput)
			known = slices.Concat(known, in.secrets(&r.Terms), secretsIn(out, r.Terms.SecretOutput))
		}
	}
	return known
}

func (in input) secrets(t *machine.Terms) secrets {
	return slices.Concat(secretsIn(in.args, t.SecretArgs), secretsIn(in.reverses, t.SecretOutput))
}

// scrub masks the secrets in free text, such as an error that quotes its request.
func (s secrets) scrub(text string) string {
	if len(s) == 0 || text == "" {
		return text
	}
	var forms []string
	for _, secret := range s {
		for _, form := range escapings(secret) {
			forms = append(forms, escapings(form)...) // JSON inside an error, a URL or more JSON
		}
	}
	forms = set(forms)
	slices.SortStableFunc(forms, func(a, b string) int { return len(b) - len(a) })
	pairs := []string{masked, masked}
	for _, form := range forms {
		if form != "" {
			pairs = append(pairs, form, masked)
		}
	}
	return strings.NewReplacer(pairs...).Replace(text)
}

// escapings returns s as it is, and as it stands in a URL or in a Go or a JSON string.
func escapings(s string) []string {
	escaped, _ := json.Marshal(s)
	forms := []string{s, url.QueryEscape(s), url.PathEscape(s), (&url.URL{Path: s}).EscapedPath()}
	for _, quoted := range []string{strconv.Quote(s), string(escaped), string(encode(&s))} {
		forms = append(forms, quoted[1:len(quoted)-1])
	}
	return set(forms)
}

// text returns an error's scrubbed text. Unlike err.Error, it cannot panic.
func (s secrets) text(err error) string { return s.scrub(fmt.Sprint(err)) }
