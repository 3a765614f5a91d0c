package records_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/ledger/boltledger"
)

// pastCall is a call that was sent, and what it was told.
type pastCall struct {
	in    purchase
	reply execlayer.Reply
}

// soundLedger returns a file in which half the calls are compacted and half are
// in the log. One in four has an unknown outcome.
func soundLedger(t *testing.T) (file []byte, calls []pastCall) {
	path := filepath.Join(t.TempDir(), "sound.db")
	store := shopFile(t, path)
	s := newShop(t, store)
	for i := range 12 {
		in, want := purchase{Item: fmt.Sprint(i, strings.Repeat("x", 200))}, execlayer.Succeeded
		if i%4 == 0 {
			in.Note, want = "lose", execlayer.Unknown
		}
		calls = append(calls, pastCall{in, s.expect(asShopper(t, "r1"), t, want, "buy", in)})
		if i == 5 {
			require.NoError(t, store.Compact(t.Context(), nil))
		}
	}
	require.NoError(t, s.Close())
	require.NoError(t, store.Close())
	file, err := os.ReadFile(path)
	require.NoError(t, err)
	return file, calls
}

// repeatOn repeats every call on the ledger at path, and reports whether it said that it is damaged.
func repeatOn(t *testing.T, path string, calls []pastCall) (noticed bool) {
	failed := func(err error) bool {
		t.Helper()
		if err != nil {
			require.ErrorIs(t, err, ledger.ErrDamaged)
			noticed = true
		}
		return err != nil
	}
	store, err := boltledger.Open(path)
	if failed(err) {
		return true
	}
	defer store.Close()
	s, err := openShop(store, execlayertest.NewClock())
	if failed(err) {
		return true
	}
	ctx := asShopper(t, "r1")
	for _, c := range calls {
		args, err := json.Marshal(c.in)
		require.NoError(t, err)
		if got := s.Call(ctx, "buy", args); got.Status == execlayer.Unavailable {
			noticed = true
		} else {
			require.Equal(t, c.reply.Status, got.Status)
			require.Equal(t, c.reply.IntentID, got.IntentID)
			require.Equal(t, c.reply.Output, got.Output)
		}
	}
	if noticed {
		require.ErrorIs(t, s.Verify(asManager(t), nil), ledger.ErrDamaged)
	}
	failed(s.RunDue(ctx))
	failed(s.Close())
	require.Empty(t, s.sent)
	return noticed
}

func TestAThousandDamagedLedgersSendNothingTwiceAndReplayNothingWrong(t *testing.T) {
	t.Parallel()
	sound, calls := soundLedger(t)
	// bbolt grows a file ahead of need, and damage to what was never written shows nothing.
	size := os.Getpagesize()
	var pages, bytesSet []int
	for i, b := range sound {
		if b != 0 {
			pages, bytesSet = append(pages, i/size), append(bytesSet, i)
		}
	}
	pages = slices.Compact(pages)
	page := func(file []byte, r *rand.Rand) []byte { return file[pages[r.IntN(len(pages))]*size:][:size] }
	for name, damage := range map[string]func([]byte, *rand.Rand) []byte{
		"a flipped bit": func(file []byte, r *rand.Rand) []byte {
			file[bytesSet[r.IntN(len(bytesSet))]] ^= 1 << r.IntN(8)
			return file
		},
		"a flipped bit at the head of a page": func(file []byte, r *rand.Rand) []byte {
			page(file, r)[r.IntN(80)] ^= 1 << r.IntN(8)
			return file
		},
		"a zeroed page": func(file []byte, r *rand.Rand) []byte {
			clear(page(file, r))
			return file
		},
		"a cut": func(file []byte, r *rand.Rand) []byte {
			return file[:pages[r.IntN(len(pages))]*size+r.IntN(2)*r.IntN(size)]
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, noticed := rand.New(rand.NewPCG(4, 7)), 0
			path := filepath.Join(t.TempDir(), "damaged.db")
			for range 250 {
				require.NoError(t, os.WriteFile(path, damage(slices.Clone(sound), r), 0o600))
				if repeatOn(t, path, calls) {
					noticed++
				}
			}
			t.Logf("%d of 250 were reported as damaged; the rest answered every call rightly", noticed)
			require.Greater(t, noticed, 25, "the damage seldom reached anything in use")
		})
	}
}

func TestAStuckHolderOfTheFileMakesCallsUnavailableAndIsNamed(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "ledger.db")
		layer, err := execlayer.Open(path, execlayer.Config{NoWorker: true, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		service := &shop{during: func() {}}
		buy := execlayer.MustWrap(layer, shopTool{Name: "buy", KeyFields: []string{"item"}, RunWithKey: service.send})
		time.Sleep(time.Second) //nolint:forbidigo // the bubble's time: an idle layer lets go of the file
		stuck := flock.New(path + ".lock")
		require.NoError(t, stuck.Lock())

		ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
		defer cancel()
		_, err = buy(ctx, purchase{Item: "tea"})
		require.NoError(t, ctx.Err())
		require.Equal(t, execlayer.Unavailable, execlayer.StatusOf(err))
		require.ErrorIs(t, err, ledger.ErrUnavailable)
		require.ErrorContains(t, errors.Unwrap(err), "ledger.db.lock for over 10s")
		require.NotContains(t, err.Error(), path, "a model is shown this")
		require.Empty(t, service.sent)

		require.NoError(t, stuck.Unlock())
		_, err = buy(t.Context(), purchase{Item: "tea"})
		require.NoError(t, err)
		require.Len(t, service.sent, 1)
		require.NoError(t, layer.Close())
	})
}
