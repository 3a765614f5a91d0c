package operator

import (
	"context"
	"encoding/json"
	"fmt"

	"example.com/execlayer/internal/engine/reply"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/secret"
	"example.com/execlayer/ledger"
)

// Approve adds the actor to a record's approvers.
func (d *Desk) Approve(ctx context.Context, seen ledger.Ref, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		sign, err := d.Approvals.Signer()
		if err != nil {
			return err
		}
		return d.carryOut(ctx, r, machine.Approve{Order: o, Sign: sign})
	})
}

// Reject stops a round that has had no effect.
func (d *Desk) Reject(ctx context.Context, seen ledger.Ref, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		return d.carryOut(ctx, r, machine.Reject{Order: o})
	})
}

// MarkSucceeded records outside word that an effect happened.
func (d *Desk) MarkSucceeded(ctx context.Context, seen ledger.Ref, output json.RawMessage, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) (err error) {
		if r.Tool == machine.TransactionTool {
			return d.Txns.Resolve(d.Journal.Trail().Along(ctx), r.ID, o, true)
		}
		e := machine.MarkSucceeded{Order: o}
		if len(output) > 0 {
			e.Note = secret.In(output, r.Terms.SecretOutput).Scrub(e.Note)
			if e.Output, e.RemoteID, err = d.markedOutput(&r, output); err != nil {
				return invalid("Nothing was marked, because the output is not usable"+reply.Sentence(err.Error())+" Correct it, or give none.", err)
			}
		}
		if err := d.carryOut(ctx, r, e); err != nil {
			return err
		}
		return d.Journal.UndoneLate(ctx, &r)
	})
}

// markedOutput returns a person's output as it is stored. One that does not fit
// the tool is refused now, since every replay would fail to decode it.
func (d *Desk) markedOutput(r *machine.Record, output json.RawMessage) (stored machine.Payload, remoteID string, err error) {
	if len(output) > params.MaxOutput {
		return stored, "", fmt.Errorf("it is larger than %d bytes", params.MaxOutput)
	}
	var compact json.RawMessage
	if compact, err = json.Marshal(output); err != nil {
		return stored, "", fmt.Errorf("it is not JSON: %w", json.Unmarshal(output, new(json.RawMessage)))
	}
	if t := d.Tools.Get(r.Tool); t != nil {
		if remoteID, err = t.ReadOutput(compact); err != nil {
			return stored, "", err
		}
	}
	known := d.Keys.SecretsOf(*r)
	stored, err = d.Keys.SealOutput(r.ID, compact, r.Terms.SecretOutput, &known)
	return stored, known.Scrub(remoteID), err
}

// MarkFailed records outside word that it did not.
func (d *Desk) MarkFailed(ctx context.Context, seen ledger.Ref, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		if r.Tool == machine.TransactionTool {
			return d.Txns.Resolve(d.Journal.Trail().Along(ctx), r.ID, o, false)
		}
		return d.carryOut(ctx, r, machine.MarkFailed{Order: o})
	})
}

// MarkUndone records outside word that the service took an effect back.
func (d *Desk) MarkUndone(ctx context.Context, seen ledger.Ref, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		return d.carryOut(ctx, r, machine.MarkUndone{Order: o})
	})
}

// ClearFlag records that a flag has been dealt with.
func (d *Desk) ClearFlag(ctx context.Context, seen ledger.Ref, note string) error {
	return d.order(ctx, seen, note, func(r machine.Record, o machine.Order) error {
		if r.Tool != machine.TransactionTool {
			return d.carryOut(ctx, r, machine.ClearFlag{Order: o})
		}
		_, err := d.Txns.Step(d.Journal.Trail().Along(ctx), r.ID, nil, func([]machine.Record) machine.Event { return machine.ClearFlag{Order: o} })
		return err
	})
}
