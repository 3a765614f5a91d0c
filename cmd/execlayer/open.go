package main

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"regexp"
	"strings"
	"unicode"

	"example.com/execlayer"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
	"example.com/execlayer/ledger/pgledger"
)

// The environment variables that the command reads.
const (
	envLedger   = "EXECLAYER_LEDGER"
	envSealKeys = "EXECLAYER_SEAL_KEYS"
)

// store is an open ledger of either kind.
type store interface {
	ledger.Store
	io.Closer
}

// openMode says what to do where there is no ledger yet.
type openMode int

const (
	mustExist openMode = iota // a mistyped name must not become a ledger that remembers nothing
	mayCreate
)

// location returns the path or URL that --ledger or the environment gives. It
// may hold a password: never print it.
func (a *app) location() (string, error) {
	where := cmp.Or(a.ledger, os.Getenv(envLedger))
	if where == "" {
		return "", fail(exitUsage, "no ledger is named; give --ledger PATH_OR_URL, or set %s", envLedger)
	}
	return where, nil
}

// openStore opens the ledger that --ledger names. The caller closes it.
func (a *app) openStore(ctx context.Context, mode openMode) (store, error) {
	where, err := a.location()
	if err != nil {
		return nil, err
	}
	return openStoreAt(ctx, where, mode)
}

// database matches a libpq connection string or a mistyped URL. Either would pass
// for a path, and be quoted in an error, password and all, or be created as a file.
var database = regexp.MustCompile(`(?i)(^|\s)(host|dbname|user|password)\s*=|^\s*postgres(ql)?(:|//)|^[^/\\]+:[^/\\]*@`)

// checkLocation refuses what is neither a path nor a PostgreSQL URL, without quoting it.
func checkLocation(where string) error {
	switch scheme, _, isURL := strings.Cut(where, "://"); {
	case !isURL && database.MatchString(where):
		return fail(exitUsage, "give a PostgreSQL ledger as a URL that starts with postgres://")
	case isURL && scheme != "postgres" && scheme != "postgresql":
		return fail(exitUsage, "a ledger is a file's path or a postgres:// URL, and this starts with %s://", scheme)
	}
	return nil
}

func openStoreAt(ctx context.Context, where string, mode openMode) (s store, err error) {
	if err := checkLocation(where); err != nil {
		return nil, err
	}
	switch isURL := strings.Contains(where, "://"); {
	case !isURL && mode == mustExist:
		s, err = boltledger.Open(where, boltledger.MustExist())
	case !isURL:
		s, err = boltledger.Open(where)
	case mode == mustExist:
		s, err = pgledger.Open(ctx, where, pgledger.MustExist())
	default:
		s, err = pgledger.Open(ctx, where)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		err = codedError{exitUnavailable, err}
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// withStore runs f on the ledger, which must exist.
func (a *app) withStore(ctx context.Context, f func(store) error) error {
	s, err := a.openStore(ctx, mustExist)
	if err != nil {
		return err
	}
	return errors.Join(f(s), s.Close())
}

// withStoreAndLayer is withLayer for work that needs the store too.
func (a *app) withStoreAndLayer(ctx context.Context, f func(context.Context, store, *execlayer.Layer) error) error {
	return a.withStore(ctx, func(s store) error {
		return a.withLayerOn(ctx, s, func(ctx context.Context, l *execlayer.Layer) error { return f(ctx, s, l) })
	})
}

// withLayer runs f on a layer that has no tools and no worker, and so sends
// nothing, in a context whose actor is the person at the keyboard.
func (a *app) withLayer(ctx context.Context, f func(context.Context, *execlayer.Layer) error) error {
	return a.withStore(ctx, func(s store) error { return a.withLayerOn(ctx, s, f) })
}

func (a *app) withLayerOn(ctx context.Context, s store, f func(context.Context, *execlayer.Layer) error) error {
	actor, err := a.actor()
	if err != nil {
		return err
	}
	keys, err := a.sealKeys()
	if err != nil {
		return err
	}
	signingKey, _, err := a.signingKey()
	if err != nil {
		return err
	}
	layer, err := execlayer.New(s, execlayer.Config{NoWorker: true, SealKeys: keys, SigningKey: signingKey})
	if err != nil {
		return err
	}
	return errors.Join(f(execlayer.WithActor(ctx, actor), layer), layer.Close())
}

// actor returns the person that --as, --role and --tenant describe.
func (a *app) actor() (execlayer.Actor, error) {
	actor := execlayer.Actor{ID: strings.TrimSpace(a.as), Tenant: a.tenant}
	for _, role := range a.roles {
		actor.Roles = append(actor.Roles, strings.TrimSpace(role))
	}
	if actor.ID == "" {
		u, err := user.Current()
		if err != nil {
			return actor, fail(exitUsage, "cannot tell who you are (%w); give --as NAME", err)
		}
		actor.ID = u.Username
	}
	return actor, nil
}

// sealKeys returns the keys in the --seal-keys file or the environment, if any.
// No error quotes them.
func (a *app) sealKeys() ([][]byte, error) {
	text, source := os.Getenv(envSealKeys), envSealKeys
	if a.keysFile != "" {
		f, err := os.Open(a.keysFile)
		if err != nil {
			// The "name" may be a key given by mistake, so the error leaves it out.
			return nil, fail(exitUsage, "--seal-keys takes the name of a file that holds the keys: %w", errors.Unwrap(err))
		}
		defer f.Close()
		data, err := readText(f, 1<<20)
		if err != nil {
			return nil, fail(exitUsage, "%s: %w", a.keysFile, err)
		}
		text, source = string(data), a.keysFile
	}
	var keys [][]byte
	for i, field := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		key, err := hex.DecodeString(field)
		if n := len(key); err != nil || n != 16 && n != 24 && n != 32 {
			return nil, usageError(fmt.Errorf("key %d in %s is not 32, 48 or 64 hexadecimal digits", i+1, source))
		}
		keys = append(keys, key)
	}
	return keys, nil
}
