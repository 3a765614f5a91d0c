package ledger

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
)

// incompleteKey marks the destination of a copy until it is whole. No layer
// opens a store that has it. It sorts before every other key.
const incompleteKey = "\x00incomplete"

// Copy copies a whole ledger from one backend to another, which must be empty
// or hold only an earlier copy that did not finish. Until Copy returns nil, no
// layer will open dst: a ledger that lacks a record would repeat its effect.
//
// Stop everything that writes to src first, and do not start it on src again.
// Copy reads src twice, and fails if it changed. If progress is not nil, it is
// called with the number of entries copied so far.
func Copy(ctx context.Context, dst, src Store, progress func(entries int)) error {
	if err := prepareCopy(ctx, dst); err != nil {
		return err
	}
	n := 0
	copied, err := walk(ctx, src, "", func(page []Entry) error {
		if page[0].Key == incompleteKey {
			return errors.New("ledger: the source is itself an unfinished copy; copy from the original")
		}
		changes := make([]Change, len(page))
		for i, e := range page {
			changes[i] = Change{Key: e.Key, Value: e.Value, Expect: Absent}
		}
		_, err := dst.Swap(ctx, changes...)
		if n += len(page); err == nil && progress != nil {
			progress(n)
		}
		return err
	})
	if err != nil {
		return err
	}
	now, err := walk(ctx, src, "", func([]Entry) error { return nil })
	if err != nil {
		return err
	}
	if now != copied {
		return errors.New("ledger: the source changed during the copy; stop everything that writes to it, and copy again")
	}
	_, err = dst.Swap(ctx, Change{Key: incompleteKey, Expect: AnyVersion})
	return err
}

// prepareCopy leaves dst holding only the mark of an unfinished copy.
func prepareCopy(ctx context.Context, dst Store) error {
	first, err := dst.Scan(ctx, Range{Limit: 1})
	switch {
	case err != nil:
		return err
	case len(first) == 0:
		_, err = dst.Swap(ctx, Change{Key: incompleteKey, Value: []byte{}, Expect: Absent})
		return err
	case first[0].Key != incompleteKey:
		return errors.New("ledger: the destination already holds a ledger; copy to a new file or schema")
	}
	_, err = walk(ctx, dst, incompleteKey+"\x00", func(page []Entry) error {
		changes := make([]Change, len(page))
		for i, e := range page {
			changes[i] = Change{Key: e.Key, Expect: AnyVersion}
		}
		_, err := dst.Swap(ctx, changes...)
		return err
	})
	return err
}

// walk gives f each page of s from a key on, and returns a digest of their keys and versions.
func walk(ctx context.Context, s Store, from string, f func([]Entry) error) (digest string, err error) {
	h := sha256.New()
	for {
		page, err := s.Scan(ctx, Range{From: from, Limit: 4096})
		if err != nil || len(page) == 0 {
			return string(h.Sum(nil)), err
		}
		for _, e := range page {
			fmt.Fprintf(h, "%d %s %d ", len(e.Key), e.Key, e.Version)
		}
		if err := f(page); err != nil {
			return "", err
		}
		from = page[len(page)-1].Key + "\x00"
	}
}
