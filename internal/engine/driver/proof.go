package driver

import (
	"bytes"
	"strings"
	"time"

	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/ledger"
)

// proof returns how a claim on judged checks its approvals, or nil if any will do.
func (v *Drive) proof(judged *machine.Record) *machine.Proof {
	d, secrets := v.driver, v.tool.Terms.SecretArgs
	if !d.Approvals.Required() {
		return nil
	}
	return &machine.Proof{
		Undo: strings.HasPrefix(v.tool.Name, machine.UndoPrefix), Sealed: judged.SealedArgs,
		Signed: func(r *machine.Record, a ledger.Approver, now time.Time) bool {
			in, err := d.Keys.OpenInput(r)
			if err != nil {
				return false
			}
			// The approver saw the masked arguments, and the tool gets the sealed ones. They must be the same call.
			sent, _ := params.Mask(in.Args, secrets)
			seen, _ := params.Mask(r.Args, secrets)
			// The signed expiry came from the stored terms, which a writer could have lengthened.
			fresh := v.tool.Terms.Expiry == 0 || now.Before(a.Time.Add(v.tool.Terms.Expiry))
			return bytes.Equal(sent, seen) && fresh && d.Approvals.Believes(r, in.Args, a, now)
		},
	}
}
