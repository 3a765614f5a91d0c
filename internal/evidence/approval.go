package evidence

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/ledger"
)

// ApprovalKeys are a layer's keys for approvals. The zero value signs none and believes all.
type ApprovalKeys struct {
	signer  *Signer
	trusted PublicKeys
}

// NewApprovalKeys checks the keys in a layer's Config.
func NewApprovalKeys(signing string, trusted []string) (k ApprovalKeys, err error) {
	if k.trusted, err = ParseEach("Config.TrustedKeys", trusted); err != nil || signing == "" {
		return k, err
	}
	if k.signer, err = ParseSigner(signing); err != nil {
		return k, fmt.Errorf("execlayer: Config.SigningKey: %w", err)
	}
	if k.Required() && !k.trusted.accepts(k.signer) {
		return k, errors.New("execlayer: Config.SigningKey is not one of Config.TrustedKeys, so its approvals would not count; add its NAME.pub")
	}
	return k, nil
}

// ParseEach reads the public keys that an application gave in the named list.
func ParseEach(list string, texts []string) (all PublicKeys, _ error) {
	for i, text := range texts {
		keys, err := ParsePublicKeys(text)
		if err != nil {
			return nil, fmt.Errorf("execlayer: %s[%d]: %w", list, i, err)
		}
		all = append(all, keys...)
	}
	return all, nil
}

// Required reports whether only signed approvals count.
func (k ApprovalKeys) Required() bool { return len(k.trusted) > 0 }

// Signer returns what signs an approval made here, which is nil without a key.
// It refuses where that approval would not count.
func (k ApprovalKeys) Signer() (func(*machine.Record, ledger.Approver) (string, error), error) {
	switch {
	case k.signer != nil:
		return k.sign, nil
	case k.Required():
		return nil, fmt.Errorf("%w: approvals must be signed, and there is no signing key here; use execlayer approve --signing-key", machine.ErrForbidden)
	}
	return nil, nil
}

func (k ApprovalKeys) sign(r *machine.Record, a ledger.Approver) (string, error) {
	// The approver need not be able to open secret fields in order to sign for them.
	plain := r.SecretSum
	if r.SealedArgs == nil {
		plain = sha256.Sum256(r.Args)
	}
	signed, err := k.signer.sign(agreement(r, plain, a) + a.Time.Add(r.Terms.Expiry).UTC().Format(time.RFC3339Nano) + "\n")
	return string(signed), err
}

// agreement is the text that an approver signs, up to the time at which it expires.
//
// It leaves out the ID of the approval request. When a stricter policy asks for
// one more approver, that is a new request, and the first agreement still counts.
func agreement(r *machine.Record, plain machine.Digest, a ledger.Approver) string {
	return fmt.Sprintf("execlayer/approval\nintent %+q\ntool %+q\nround %d\nkey %+q\nshown %x\narguments %x\nrequester %+q %+q\napprover %+q %+q\nroles %+q\ntime %s\nexpires ",
		r.ID, r.Tool, r.Round, r.IdempotencyKey, sha256.Sum256(r.Args), plain, r.Actor.ID, r.Actor.Tenant,
		a.Actor.ID, a.Actor.Tenant, a.Actor.Roles, a.Time.UTC().Format(time.RFC3339Nano))
}

// Believes reports whether a trusted key has signed that a agrees to sending
// args, in the clear, as r's present round, and whether that still holds at now.
func (k ApprovalKeys) Believes(r *machine.Record, args []byte, a ledger.Approver, now time.Time) bool {
	text, _, err := k.trusted.open([]byte(a.Signature))
	until, agrees := strings.CutPrefix(text, agreement(r, sha256.Sum256(args), a))
	if err != nil || !agrees {
		return false
	}
	expires, err := time.Parse(time.RFC3339Nano, strings.TrimSuffix(until, "\n"))
	return err == nil && now.Before(expires)
}

// SignedBy returns the key that a's signature names, or "" if there is none. It
// checks nothing: the application does that, before it sends.
func SignedBy(a ledger.Approver) string {
	_, key := claimed([]byte(a.Signature))
	return key
}
