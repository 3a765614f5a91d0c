package records

import (
	"bytes"
	"context"
	"errors"

	"example.com/execlayer/internal/wire"
	"example.com/execlayer/ledger"
)

// Identity is the settings that decide which of a tool's calls are one intent.
// The first release reads it, and would refuse another field.
type Identity struct {
	Version    int      `wire:"1"`
	Namespace  string   `wire:"2"`
	Key        []string `wire:"3"` // sorted
	Ignore     []string `wire:"4"` // sorted
	PerRequest bool     `wire:"5"`
}

// Declaration is one way in which a tool has been wrapped.
type Declaration struct {
	Identity `wire:"1"`
	KeyTypes map[string]string `wire:"2"` // by path; the first release noted none
}

// Declared is what the ledger knows of one name of a tool.
type Declared struct {
	// Pinned is what the first release compares a declaration with. It has a key of
	// its own, and is nil if no ID has ever derived from this name.
	Pinned *Identity
	// Seen is Pinned as of the last change to History. If they differ, the first release has pinned another since.
	Seen    Identity      `wire:"1"`
	History []Declaration `wire:"2"` // oldest first

	// If this is a later name of a renamed tool: the name that its IDs derive from, and its latest IdentityVersion.
	FirstName string `wire:"3"`
	Version   int    `wire:"4"`
}

// readDeclared returns what is known of each name, and the two entries that each came from.
func (db *DB) readDeclared(ctx context.Context, names ...string) ([]Declared, []ledger.Entry, error) {
	var keys []string
	for _, name := range names {
		keys = append(keys, toolPrefix+name, declaredPrefix+name)
	}
	got, err := db.store.Get(ctx, keys...)
	if err != nil {
		return nil, nil, err
	}
	all := make([]Declared, len(names))
	for i, name := range names {
		if rest := got[2*i+1]; rest.Version != ledger.Absent {
			err = errors.Join(err, decode("the declarations of "+name, rest.Value, &all[i]))
		}
		if pinned := got[2*i]; pinned.Version != ledger.Absent {
			all[i].Pinned = new(Identity)
			err = errors.Join(err, decode("the settings of "+name, pinned.Value, all[i].Pinned))
		}
	}
	return all, got, err
}

// EditDeclared stores, in one swap, what f makes of all that is known of each name. f may run more than once.
func (db *DB) EditDeclared(ctx context.Context, names []string, f func([]Declared) error) error {
	for range MaxRaces {
		all, got, err := db.readDeclared(ctx, names...)
		if err == nil {
			err = f(all)
		}
		if err != nil {
			return err
		}
		var changes []ledger.Change
		changed := false
		put := func(key string, value []byte) {
			was := got[len(changes)]
			changes = append(changes, ledger.Change{Key: key, Value: value, Expect: was.Version})
			changed = changed || !bytes.Equal(value, was.Value)
		}
		for i, name := range names {
			var pinned []byte
			if all[i].Pinned != nil {
				pinned = wire.Marshal(all[i].Pinned)
			}
			put(toolPrefix+name, pinned)
			put(declaredPrefix+name, wire.Marshal(&all[i]))
		}
		if !changed {
			return nil
		}
		if _, err = db.store.Swap(ctx, changes...); !errors.Is(err, ledger.ErrConflict) {
			return err
		}
	}
	return ledger.ErrConflict
}

// Declared returns what is known of a name. It is zero if no application has wrapped a write of that name.
func (db *DB) Declared(ctx context.Context, name string) (Declared, error) {
	all, _, err := db.readDeclared(ctx, name)
	if err != nil {
		return Declared{}, err
	}
	return all[0], nil
}

// KnowsTool reports whether any application has wrapped a write of this name.
func (db *DB) KnowsTool(ctx context.Context, tool string) (bool, error) {
	d, err := db.Declared(ctx, tool)
	return d.Pinned != nil || d.FirstName != "", err
}

// KeyFields returns the key fields that the tool of a record was last wrapped with.
func (db *DB) KeyFields(ctx context.Context, tool string) ([]string, error) {
	d, err := db.Declared(ctx, tool)
	if d.Pinned == nil {
		return nil, err
	}
	return d.Pinned.Key, nil
}
