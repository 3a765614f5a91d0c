package evidence

import (
	"context"
	"time"

	"example.com/execlayer/internal/records"
	"example.com/execlayer/ledger"
)

// Coverage is how much of a record the ledger says is under its latest
// checkpoint. No signature is checked: only [Verify] proves it.
type Coverage struct {
	Checkpoint       Statement // zero if there is no log
	Signed, Unsigned int       // the record's events that were found in the trail
}

type coverageKey struct{}

// WithCoverage makes Layer.Get fill in c, for the console, which has only a Layer.
func WithCoverage(ctx context.Context, c *Coverage) context.Context {
	return context.WithValue(ctx, coverageKey{}, c)
}

// FillCoverage does what [WithCoverage] asks, if ctx has it. It reads the trail
// only around the times in r's history, or of its last event if that is erased.
func FillCoverage(ctx context.Context, db *records.DB, r ledger.Record) error {
	c, _ := ctx.Value(coverageKey{}).(*Coverage)
	if c == nil {
		return nil
	}
	*c = Coverage{}
	head, err := db.LogHead(ctx)
	if err != nil || head.Checkpoint == nil {
		return err
	}
	if c.Checkpoint, err = parseStatement(claimed(head.Checkpoint)); err != nil {
		return damaged("the log's checkpoint has been changed: %w", err)
	}
	var times []time.Time
	for _, e := range r.History {
		times = append(times, e.Time)
	}
	p := pager{db: db}
	for _, t := range append(times, r.Updated) {
		from, to := records.BatchesHolding(t)
		for p.from, p.to = max(p.from, from), to; ; {
			page, err := p.read(ctx)
			if err == nil {
				err = c.count(page, r.ID)
			}
			if err != nil {
				return err
			}
			if len(page) == 0 {
				break
			}
			p.pass(page)
		}
	}
	return nil
}

func (c *Coverage) count(page []records.Batch, id string) error {
	for _, b := range page {
		if !b.MayMention(id) {
			continue
		}
		events, err := b.Events()
		if err != nil {
			return err
		}
		for _, e := range events {
			switch {
			case e.IntentID != id || !ofRecord(&e):
			case b.Witness != nil:
				c.Signed++
			default:
				c.Unsigned++
			}
		}
	}
	return nil
}
