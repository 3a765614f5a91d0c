// Package evidence makes the audit trail show tampering, and approvals
// impossible to forge, to someone who can write the ledger and has no signing key.
//
// [Checkpoint] adds each stored batch of events to a Merkle log, and signs the
// log's root. [Verify] checks the trail and the records against it. [Blank]
// removes text from the trail and keeps its hash, so the log still verifies.
// None of these is on a call's path: they follow what calls have stored.
//
// The tree and the signatures are those of golang.org/x/mod/sumdb.
package evidence

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// privatePrefix begins the text of every signing key.
const privatePrefix = "PRIVATE+KEY+"

// GenerateKey returns the text of a new signing key and of its public key.
func GenerateKey(name string) (signing, public string, err error) {
	if signing, public, err = note.GenerateKey(rand.Reader, name); err != nil {
		return "", "", err
	}
	// A name with a control character would make a key whose signatures cannot be read.
	if s, err := ParseSigner(signing); err != nil || len(name) > 100 || !s.Public().accepts(s) {
		return "", "", errors.New("a key's name is 1 to 100 bytes of text, with no space or +")
	}
	return signing, public, nil
}

// Signer is a signing key.
type Signer struct {
	key    note.Signer
	public note.Verifier
}

// keyLines returns the lines of a key file that are not blank or a comment.
func keyLines(text string) (lines []string) {
	for line := range strings.Lines(strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r", "\n")) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

// ParseSigner reads the text of a signing key's file. No error quotes it.
func ParseSigner(text string) (*Signer, error) {
	lines := keyLines(text)
	switch {
	case len(lines) == 0:
		return nil, errors.New("it is empty; give the NAME.key that execlayer keygen wrote")
	case !strings.HasPrefix(lines[0], privatePrefix):
		if _, err := note.NewVerifier(lines[0]); err == nil {
			return nil, errors.New("it is a public key, which cannot sign; give NAME.key")
		}
		return nil, errors.New("it is not a signing key; give the contents of the NAME.key that execlayer keygen wrote")
	}
	broken := errors.New("it has been cut short or changed; a signing key is one line, as execlayer keygen wrote it")
	key, err := note.NewSigner(lines[0])
	if err != nil || len(lines) > 1 {
		return nil, broken
	}
	// Package note has checked the form: PRIVATE+KEY+name+hash+base64(algorithm, seed).
	seed, _ := base64.StdEncoding.DecodeString(strings.SplitN(lines[0], "+", 5)[4])
	public, err := note.NewEd25519VerifierKey(key.Name(), ed25519.NewKeyFromSeed(seed[1:]).Public().(ed25519.PublicKey))
	if err != nil {
		return nil, broken
	}
	verifier, err := note.NewVerifier(public)
	return &Signer{key, verifier}, err
}

// Public returns the key that verifies s's signatures.
func (s *Signer) Public() PublicKeys { return PublicKeys{s.public} }

// String returns the key's name and hash, and nothing secret.
func (s *Signer) String() string { return keyName(s.key.Name(), s.key.KeyHash()) }

func keyName(name string, hash uint32) string { return fmt.Sprintf("%s+%08x", name, hash) }

func (s *Signer) sign(text string) ([]byte, error) { return note.Sign(&note.Note{Text: text}, s.key) }

// PublicKeys are the keys whose signatures are believed.
type PublicKeys []note.Verifier

// ParsePublicKeys reads the text of a file of public keys, one to a line. No error quotes it.
func ParsePublicKeys(text string) (keys PublicKeys, _ error) {
	for i, line := range keyLines(text) {
		key, err := note.NewVerifier(line)
		switch {
		case strings.HasPrefix(line, privatePrefix):
			return nil, errors.New("it is a signing key, which must stay secret; give NAME.pub")
		case err != nil:
			return nil, fmt.Errorf("key %d is not a public key, or has been cut short or changed; give the contents of the NAME.pub that execlayer keygen wrote", i+1)
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("it is empty; give the NAME.pub that execlayer keygen wrote")
	}
	return keys, nil
}

// Verifier implements [note.Verifiers]. Unlike that package's list, it does not mind a key given twice.
func (keys PublicKeys) Verifier(name string, hash uint32) (note.Verifier, error) {
	for _, k := range keys {
		if k.Name() == name && k.KeyHash() == hash {
			return k, nil
		}
	}
	return nil, &note.UnknownVerifierError{Name: name, KeyHash: hash}
}

// accepts reports whether keys verify what s signs.
func (keys PublicKeys) accepts(s *Signer) bool {
	signed, err := s.sign("test\n")
	if err == nil {
		_, _, err = keys.open(signed)
	}
	return err == nil
}

// StrangerError means that something is signed, but by none of the keys given.
type StrangerError struct{ Key string }

func (e *StrangerError) Error() string {
	return fmt.Sprintf("it is signed by %s, which is not among the keys given", e.Key)
}

// open returns a signed text, and the name of the key that signed it.
func (keys PublicKeys) open(signed []byte) (text, key string, err error) {
	n, err := note.Open(signed, keys)
	if e, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		sig := e.Note.UnverifiedSigs[0]
		return e.Note.Text, "", &StrangerError{keyName(sig.Name, sig.Hash)}
	} else if err != nil {
		return "", "", errors.New("it does not match its signature")
	}
	return n.Text, keyName(n.Sigs[0].Name, n.Sigs[0].Hash), nil
}

// claimed returns a signed text and the key that it names, and checks neither.
func claimed(signed []byte) (text, key string) {
	text, _, err := PublicKeys(nil).open(signed)
	if e, ok := errors.AsType[*StrangerError](err); ok {
		key = e.Key
	}
	return text, key
}
