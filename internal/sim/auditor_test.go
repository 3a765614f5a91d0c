package sim

import (
	"context"
	"time"

	"example.com/execlayer/internal/evidence"
	"example.com/execlayer/internal/records"
)

// audit signs and verifies the ledger now and then, all through the run. Nobody
// tampers here, so any complaint means that the machine has changed a record in
// a way that verify takes for tampering.
func (w *world) audit() {
	if w.seed%16 != 0 {
		return // signatures are slow beside the rest
	}
	ctx := context.Background()
	text, _, _ := evidence.GenerateKey("sim")
	key, _ := evidence.ParseSigner(text)
	db, err := records.Open(ctx, w.store)
	for err == nil && w.now() < stormLasts+calmLasts/2 {
		time.Sleep(w.dice("auditor").upTo(2 * time.Second))
		if _, err = evidence.Checkpoint(ctx, db, evidence.Signing{Key: key, Now: time.Now}); err == nil {
			time.Sleep(w.dice("auditor").upTo(2 * time.Second))
			_, err = evidence.Verify(ctx, db, evidence.Checking{Keys: key.Public(), Now: time.Now()})
		}
	}
	if err != nil {
		w.violate("an honest ledger does not verify: %v", err)
	}
}
