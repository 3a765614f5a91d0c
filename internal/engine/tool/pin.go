package tool

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"example.com/execlayer/internal/records"
)

// maxHistory bounds the declarations of one tool that the ledger remembers.
const maxHistory = 16

// PinIdentity stores how the tool's IDs are derived, and refuses a change that was
// not acknowledged: it would give calls already made new identities, and a
// repeat of one would be a second effect.
func (t *Tool) PinIdentity(ctx context.Context, db *records.DB) error {
	return db.EditDeclared(ctx, t.Names, func(known []records.Declared) error {
		for i, name := range t.Names {
			if err := t.checkName(name, known[i]); err != nil {
				return err
			}
		}
		if err := t.pin(&known[0]); err != nil {
			return err
		}
		known[0].FirstName = ""
		for i := range known[1:] {
			later := &known[i+1]
			later.FirstName, later.Version = t.Name, max(later.Version, t.Identity.Version)
		}
		return nil
	})
}

// checkName refuses to derive the IDs of calls made under name from another name than before.
func (t *Tool) checkName(name string, known records.Declared) error {
	first, version := known.FirstName, known.Version
	if first == "" && known.Pinned != nil {
		history := caughtUp(known)
		first, version = name, history[len(history)-1].Version
	}
	if first == "" || first == t.Name || t.Identity.Version > version {
		return nil
	}
	remedy := fmt.Sprintf("Begin FormerNames with %q", first)
	if first == t.Info.Name {
		remedy = "Remove FormerNames"
	}
	return unacknowledged(fmt.Sprintf("the calls made as %q have their identities from the name %q, and would now have them from %q", name, first, t.Name), remedy, version)
}

func unacknowledged(change, remedy string, version int) error {
	return fmt.Errorf("%s. A repeat of an earlier call would not be recognized. %s, or settle its open intents and set IdentityVersion to %d to accept that",
		change, remedy, version+1)
}

// caughtUp returns the history, ending with whatever the first release has pinned since it was written.
func caughtUp(known records.Declared) []records.Declaration {
	history, pinned := known.History, known.Pinned
	if pinned == nil || len(history) > 0 && pinned.Version == known.Seen.Version && describe(*pinned) == describe(known.Seen) {
		return history
	}
	d := records.Declaration{Identity: *pinned}
	if len(history) > 0 && slices.Equal(pinned.Key, known.Seen.Key) {
		d.KeyTypes = history[len(history)-1].KeyTypes
	}
	return append(history, d)
}

// pin adds t's declaration to what is known of its first name.
func (t *Tool) pin(known *records.Declared) error {
	want := records.Declaration{Identity: t.Identity, KeyTypes: t.Spec.KeyTypes()}
	history := caughtUp(*known)
	if len(history) == 0 {
		history, known.Pinned = append(history, want), &want.Identity
	}
	switch last := &history[len(history)-1]; {
	case difference(*last, want) == "":
		maps.Insert(want.KeyTypes, maps.All(last.KeyTypes)) // a type that is not stored yet is adopted
		last.KeyTypes, last.Version = want.KeyTypes, max(last.Version, want.Version)
	case want.Version > last.Version:
		// While the old settings still give every call its ID, they stay pinned, so
		// that an application built on the first release can be rolled back too.
		if len(want.Key) == 0 || !t.keepsIDs(want, *last) {
			known.Pinned = &want.Identity
		}
		history = append(history, want)
	case !t.mayGoBack(want, history):
		return unacknowledged(difference(*last, want), "Restore the old settings", last.Version)
	}
	known.Seen, known.History = *known.Pinned, history[max(0, len(history)-maxHistory):]
	return nil
}

// mayGoBack reports whether want, t's declaration, is an earlier one under which
// every call made since keeps its ID. Refusing that would crash a rollback for nothing.
func (t *Tool) mayGoBack(want records.Declaration, history []records.Declaration) bool {
	for _, since := range slices.Backward(history) {
		if difference(since, want) == "" {
			return true
		}
		if !t.keepsIDs(want, since) {
			break
		}
	}
	return false
}

// keepsIDs reports whether the calls made under other have the same IDs under want, t's declaration.
func (t *Tool) keepsIDs(want, other records.Declaration) bool {
	if len(want.Key) > 0 {
		other.Ignore = want.Ignore // only key fields go into the ID
	} else {
		// Every field goes into the ID but those that are ignored, or that the tool does not have.
		other.Ignore = slices.DeleteFunc(slices.Clone(other.Ignore), t.Spec.Lacks)
	}
	return difference(other, want) == ""
}

// difference says how now differs from was, but for its version. It is "" if it does not.
func difference(was, now records.Declaration) string {
	if before, after := describe(was.Identity), describe(now.Identity); before != after {
		return fmt.Sprintf("the ledger knows it with %s, but it now has %s", before, after)
	}
	for _, path := range slices.Sorted(maps.Keys(now.KeyTypes)) {
		if after := now.KeyTypes[path]; cmp.Or(was.KeyTypes[path], after) != after {
			return fmt.Sprintf("the ledger knows its key field %q with the type %s, but it now has the type %s", path, was.KeyTypes[path], after)
		}
	}
	// The names of a key field's members go into the ID. One that is only added or only
	// dropped may be optional, and then the calls without it keep their IDs.
	if lost, gained := memberOnlyIn(was, now), memberOnlyIn(now, was); lost != "" && gained != "" {
		return fmt.Sprintf("the ledger knows its key with the member %q, but it now has %q instead", lost, gained)
	}
	return ""
}

// memberOnlyIn returns a path inside a key field that a has and b lacks, or "".
func memberOnlyIn(a, b records.Declaration) string {
	for _, path := range slices.Sorted(maps.Keys(a.KeyTypes)) {
		if b.KeyTypes[path] == "" && !slices.Contains(a.Key, path) {
			return path
		}
	}
	return ""
}

func describe(id records.Identity) string {
	return fmt.Sprintf("Namespace %q, KeyFields %q, IgnoreFields %q and PerRequest %t", id.Namespace, id.Key, id.Ignore, id.PerRequest)
}
