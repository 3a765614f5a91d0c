package proxy

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"example.com/execlayer"
	"example.com/execlayer/internal/canon"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/proxy/rpc"
	"example.com/execlayer/ledger"
)

// spell returns the arguments to give the layer for a write. A server takes
// "48291" for 48291, so with a key they are spelt as the server will read them.
// But a ledger may hold the key as a client once spelt it, and a call that missed
// that record would be a second effect: then it takes that record's spelling.
func (c *call) spell(ctx context.Context) (json.RawMessage, error) {
	given, d := c.request.Params.Get("arguments"), c.p.declared(c.name)
	if len(d.KeyFields) == 0 || c.named {
		return json.RawMessage(given), nil
	}
	read := c.listed.read(json.RawMessage(given))
	spellings := c.spellings(rpc.Value(read), d)
	if string(read) != string(given) {
		spellings = append(spellings, given)
	}
	if len(spellings) == 1 {
		return read, nil
	}
	for _, spelling := range spellings {
		args, err := d.spec.Parse(spelling)
		if err != nil {
			continue
		}
		r, err := c.p.writes.Get(context.WithoutCancel(ctx), c.keyedIntent(ctx, d, args.Key))
		switch {
		case errors.Is(err, execlayer.ErrNotFound), err == nil && r.State == ledger.Failed && r.Flag == "":
		case err != nil:
			return nil, err
		case len(d.SecretFields) == 0 && r.Args != nil && sameMeaning(rpc.Value(read), c.listed.read(r.Args)):
			return r.Args, nil
		default:
			return json.RawMessage(spelling), nil
		}
	}
	return read, nil
}

// maxSpellings bounds the records that one call looks for.
const maxSpellings = 16

// spellings returns read and then its like with key fields in or out of quotes,
// wherever the server would read those as the same key.
func (c *call) spellings(read rpc.Value, d declaration) []rpc.Value {
	all := []rpc.Value{read}
	for _, field := range d.KeyFields {
		path := strings.Split(field, ".")
		other := requoted(read.Get(path...))
		if other == nil || len(all) >= maxSpellings {
			continue
		}
		// With no schema to say that they differ, one effect too few is the safer mistake.
		again := rpc.Value(c.listed.read(json.RawMessage(read.With(other, path...))))
		if c.listed.schema == nil || sameMeaning(again.Get(path...), json.RawMessage(read.Get(path...))) {
			for _, v := range slices.Clone(all) {
				all = append(all, v.With(other, path...))
			}
		}
	}
	return all
}

// requoted puts quotes round a number or a boolean, or takes them off. It returns nil for any other value.
func requoted(v rpc.Value) rpc.Value {
	bare := func(text string) (string, bool) {
		if text == "true" || text == "false" {
			return text, true
		}
		return canon.Decimal(text)
	}
	if text, ok := bare(string(v)); ok {
		return rpc.Encode(text)
	}
	if text, ok := bare(v.Text()); ok {
		return rpc.Value(text)
	}
	return nil
}

// keyedIntent returns the ID that the layer gives a key. Stored IDs never change.
func (c *call) keyedIntent(ctx context.Context, d declaration, key [32]byte) string {
	actor, parts := c.s.user.Actor, []string{"key", string(key[:])}
	if d.PerRequest {
		parts = []string{"request key", actor.ID, execlayer.RequestFrom(ctx).ID, string(key[:])}
	}
	return machine.IntentID("", actor.Tenant, c.p.fullName(c.name), parts...)
}
