package tool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"example.com/execlayer/internal/engine/scope"
	"example.com/execlayer/internal/machine"
	"example.com/execlayer/internal/params"
	"example.com/execlayer/internal/records"
)

// Keyed reports whether the tool declares key fields.
func (t *Tool) Keyed() bool { return len(t.Identity.Key) > 0 }

// HasBusinessKey reports whether the key fields alone name an intent, in any
// request. Every retry of such an intent then has the same ID.
func (t *Tool) HasBusinessKey() bool { return t.Keyed() && !t.Identity.PerRequest }

// IntentID derives the identity of a write from the first source that it has.
// With none it refuses: a made-up identity would let every retry through.
func (t *Tool) IntentID(s *scope.Scope, args *params.Args) (string, error) {
	var parts []string
	switch {
	case s.Intent != nil:
		if i := slices.Index(s.Intent, ""); i >= 0 {
			return "", fmt.Errorf("part %d of its intent is empty; the application must give WithIntent a value for each", i+1)
		}
		parts = append([]string{"named"}, s.Intent...)
	case t.HasBusinessKey():
		parts = []string{"key", string(args.Key[:])}
	case s.Request.ID == "" && t.Keyed():
		return "", errors.New("its key fields count per request, and there is no request; the application must use WithRequest or WithIntent")
	case s.Request.ID == "":
		return "", errors.New("nothing tells a repeat of it from a new call; the application must declare KeyFields, or use WithRequest or WithIntent")
	case t.Keyed():
		parts = []string{"request key", s.Actor.ID, s.Request.ID, string(args.Key[:])}
	default:
		parts = []string{"request", s.Actor.ID, s.Request.ID, string(args.Digest[:])}
	}
	return machine.IntentID(t.Identity.Namespace, s.Actor.Tenant, t.Name, parts...), nil
}

// IndexTwins lists, for their twins to find, the intents that an older program
// left open or rejected. With a business key there are none, unless the
// application has also named intents itself.
func (t *Tool) IndexTwins(ctx context.Context, db *records.DB) error {
	if t.HasBusinessKey() {
		if _, controls, err := db.LoadWithControls(ctx, ""); err != nil || !slices.Contains(controls.Holding, t.Name) {
			return err
		}
	}
	return db.Backfill(t.Name)
}
