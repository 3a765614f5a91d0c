package execlayertest_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"example.com/execlayer"
	"example.com/execlayer/execlayertest"
	"example.com/execlayer/ledger"
	"example.com/execlayer/policy"
	"example.com/execlayer/retry"
)

func TestAssessPassesAnHonestTool(t *testing.T) {
	t.Parallel()
	const done, unknown = execlayer.Succeeded, execlayer.Unknown
	for name, tc := range map[string]struct {
		declare       func(*payoutAssessment, *payoutService)
		lost, dropped execlayer.Status
	}{
		"no guarantee": {func(*payoutAssessment, *payoutService) {}, unknown, unknown},
		"keys":         {withKeys, done, done},
		"lookup":       {withLookup, done, done},
		"keys and lookup": {func(a *payoutAssessment, b *payoutService) {
			withKeys(a, b)
			withLookup(a, b)
		}, done, done},
		"a lookup with no lag declared": {func(a *payoutAssessment, b *payoutService) { a.Tool.Lookup = b.Lookup }, done, unknown},
		"a lag shorter than the lease": {func(a *payoutAssessment, b *payoutService) {
			b.Lag, a.Tool.Lookup, a.Tool.LookupLag, a.Tool.Timeout = 2*time.Second, b.Lookup, 2*time.Second, time.Second
		}, done, done},
		"no key fields": {func(a *payoutAssessment, b *payoutService) {
			withLookup(a, b)
			a.Tool.KeyFields, a.Tool.ConfirmRepeats = nil, 10*time.Minute
		}, done, done},
		"no key fields and no guarantee": {func(a *payoutAssessment, b *payoutService) {
			a.Tool.KeyFields, a.Tool.RunWithKey, a.Tool.Run, a.Tool.ConfirmRepeats = nil, nil, b.Run, time.Hour
		}, unknown, unknown},
		"key fields per request": {func(a *payoutAssessment, b *payoutService) {
			withKeys(a, b)
			a.Tool.PerRequest, a.Tool.ConfirmRepeats = true, time.Hour
		}, done, done},
		"rechecks": {withRechecks, done, done},
		"keys for successes only": {func(a *payoutAssessment, b *payoutService) {
			withKeys(a, b)
			a.Tool.DedupesSuccessOnly = true
		}, unknown, unknown},
		"jobs, a lookup and keys": {func(a *payoutAssessment, b *payoutService) {
			withKeys(a, b)
			withRechecks(a, b)
			withJobs(a, b)
		}, done, done},
		"jobs and a lookup":  {func(a *payoutAssessment, b *payoutService) { withRechecks(a, b); withJobs(a, b) }, done, done},
		"jobs and a webhook": {withJobs, unknown, unknown},
		"irreversible": {func(a *payoutAssessment, b *payoutService) {
			withLookup(a, b)
			a.Tool.Irreversible = true
		}, done, unknown},
		"one attempt, with keys": {func(a *payoutAssessment, b *payoutService) {
			withKeys(a, b)
			a.Tool.Retry.Attempts = 1
		}, done, done},
		"one attempt, with a lookup": {func(a *payoutAssessment, b *payoutService) {
			withLookup(a, b)
			a.Tool.Retry.Attempts = 1
		}, done, execlayer.Failed},
		"two approvers with a role": {func(a *payoutAssessment, b *payoutService) {
			withKeys(a, b)
			a.Actor = execlayer.Actor{ID: "alice", Tenant: "acme"}
			a.Config.Policy = policy.Func(func(context.Context, policy.Call) (policy.Decision, error) {
				return policy.Decision{Level: policy.RequireApproval, Approvers: []string{"finance"}, Approvals: 2}, nil
			})
		}, done, done},
		"idempotent": {func(a *payoutAssessment, b *payoutService) {
			a.Tool.Idempotent = true
			a.Count = func(context.Context) (int, error) {
				orders := map[int]bool{}
				for _, e := range b.Effects() {
					orders[e.In.Order] = true
				}
				return len(orders), nil
			}
		}, done, done},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, bank := newAssessment()
			tc.declare(a, bank)
			r := assess(t, a)

			require.Empty(t, r.errors)
			require.Subset(t, []string{"Delivered twice", "Commit after the lag", "Lag at its worst", "Marks on other errors"}, r.named(execlayertest.Untested))
			require.Subset(t, r.named(execlayertest.Passed), []string{
				"Normal request", "Lost reply", "Dropped request", "Transient failure", "Concurrent repeats", "Restart mid-call", "Manual retry",
				"Worker retry", "Identical request", "Expired request", "Changed request", "Distinct requests", "Reused approval", "Timeout after the commit",
				"Dead turn", "Late commit",
			})
			require.Equal(t, tc.lost, r.check("Lost reply").Status)
			require.Equal(t, tc.dropped, r.check("Dropped request").Status)
			require.Equal(t, 2, r.check("Transient failure").Attempts)

			counted, _ := a.Count(t.Context())
			for _, c := range r.Checks {
				counted -= c.Effects
			}
			require.Zero(t, counted, "the report accounts for every object")
		})
	}
}

func TestAssessDiagnosesAFault(t *testing.T) {
	t.Parallel()
	const (
		resent   = "unknown → running (sent)"
		notFound = "unknown → due (not_found)"
		found    = "unknown → succeeded (found)"
		joined   = "none (the call joined an earlier intent)"
	)
	marking := func(mark func(error) error) func(*payoutAssessment, *payoutService) {
		return func(a *payoutAssessment, b *payoutService) {
			a.Tool.RunWithKey = func(ctx context.Context, in payout, key string) (string, error) {
				id, err := b.RunWithKey(ctx, in, key)
				return id, mark(err)
			}
		}
	}
	for name, tc := range map[string]struct {
		spoil                    func(*payoutAssessment, *payoutService)
		checks                   []string
		cause, transition, owner string
	}{
		"the service ignores keys": {
			func(a *payoutAssessment, _ *payoutService) { a.Tool.ServiceDedupes = time.Hour },
			[]string{"Lost reply", "Restart mid-call", "Manual retry", "Worker retry", "Repeated key", "Overlapping key"}, "ServiceDedupes is declared", resent, "tool",
		},
		"nothing stops a retry after a dead turn": {
			func(a *payoutAssessment, b *payoutService) { withKeys(a, b); a.Tool.PerRequest = true },
			[]string{"Dead turn"}, "retry was taken for another operation", "new → due (requested)", "tool",
		},
		"ConfirmRepeats is over before a user can type": {
			func(a *payoutAssessment, _ *payoutService) {
				a.Tool.KeyFields, a.Tool.ConfirmRepeats = nil, time.Second
			},
			[]string{"Dead turn"}, "retry was taken for another operation", "new → due (requested)", "tool",
		},
		"the tool makes its key from the arguments": {
			func(a *payoutAssessment, b *payoutService) {
				withKeys(a, b)
				a.Tool.KeyFields, a.Tool.ConfirmRepeats = nil, time.Hour
				a.Tool.RunWithKey = func(ctx context.Context, in payout, _ string) (string, error) {
					return b.RunWithKey(ctx, in, fmt.Sprint(in))
				}
			},
			[]string{"Confirmed repeat"}, "gained one object", "running → succeeded (succeeded)", "tool",
		},
		"the service forgets the key of a 500": {
			func(a *payoutAssessment, b *payoutService) { withKeys(a, b); withLookup(a, b); forgetting500s(a, b) },
			[]string{"Key after a server error"}, "forgot the key", resent, "tool",
		},
		"LookupAll stops at the first match": {
			func(a *payoutAssessment, b *payoutService) {
				withRechecks(a, b)
				a.Tool.LookupAll = func(ctx context.Context, in payout) ([]string, error) {
					ids, err := b.LookupAll(ctx, in)
					return ids[:min(1, len(ids))], err
				}
			},
			[]string{"Lookup of two copies", "Delivered twice", "Commit after the lag"}, "returned one", "succeeded → succeeded (rechecked)", "tool",
		},
		"RemoteID is the same for all": {
			func(a *payoutAssessment, b *payoutService) {
				withRechecks(a, b)
				a.Tool.RemoteID = func(string) string { return "po" }
			},
			[]string{"Lookup of two copies"}, "taken for one", "succeeded → succeeded (rechecked)", "tool",
		},
		"the lookup takes half for the whole": {
			func(a *payoutAssessment, b *payoutService) { misreadingHalves(a, b, []string{"po_0"}) },
			[]string{"Lookup of half an effect"}, "for a success", found, "tool",
		},
		"the lookup takes half for nothing": {
			func(a *payoutAssessment, b *payoutService) { misreadingHalves(a, b, nil) },
			[]string{"Lookup of half an effect"}, "for none", notFound, "tool",
		},
		"a resend sends the whole batch": {
			func(a *payoutAssessment, b *payoutService) {
				withRechecks(a, b)
				a.Tool.RunWithKey = func(ctx context.Context, in payout, key string) (string, error) {
					if n := len(b.Effects()); n > 0 && b.Effects()[n-1].Partial {
						_, _ = b.Run(ctx, in)
					}
					return b.RunWithKey(ctx, in, key)
				}
			},
			[]string{"Lookup of half an effect"}, "gained 2 objects", resent, "tool",
		},
		"the lookup cannot see a job until it ends": {
			func(a *payoutAssessment, b *payoutService) {
				withRechecks(a, b)
				withJobs(a, b)
				a.Tool.LookupAll = func(ctx context.Context, in payout) ([]string, error) {
					ids, _ := b.LookupAll(ctx, in)
					return ids, nil
				}
			},
			[]string{"Lost reply"}, "LookupLag", notFound, "tool",
		},
		"the service forgets keys early": {
			func(a *payoutAssessment, b *payoutService) { b.Dedupes, a.Tool.ServiceDedupes = time.Hour, 2*time.Hour },
			[]string{"Key window"}, "after 1h59m30s", resent, "tool",
		},
		"the window is too short to use": {
			func(a *payoutAssessment, b *payoutService) { b.Dedupes, a.Tool.ServiceDedupes = time.Hour, time.Second },
			[]string{"Lost reply"}, "no time to send it again", "running → unknown (in_doubt)", "tool",
		},
		"the tool is not idempotent": {
			func(a *payoutAssessment, _ *payoutService) { a.Tool.Idempotent = true },
			[]string{"Lost reply", "Identical request", "Repeated write"}, "Idempotent is declared", resent, "tool",
		},
		"LookupLag is too short": {
			func(a *payoutAssessment, b *payoutService) { withLookup(a, b); a.Tool.LookupLag = time.Second },
			[]string{"Lost reply", "Lookup's lag"}, "LookupLag", notFound, "tool",
		},
		"LookupLag is just too short": {
			func(a *payoutAssessment, b *payoutService) { withLookup(a, b); a.Tool.LookupLag = b.Lag - 1 },
			[]string{"Lookup's lag"}, "LookupLag", notFound, "tool",
		},
		"Lookup never finds": {
			func(a *payoutAssessment, b *payoutService) { withLookup(a, b); b.Lag = 365 * 24 * time.Hour },
			[]string{"Lost reply", "Lookup's scope", "Lookup's lag"}, "LookupLag", notFound, "tool",
		},
		"Lookup panics": {
			func(a *payoutAssessment, b *payoutService) {
				withLookup(a, b)
				a.Tool.Lookup = func(context.Context, payout) (string, bool, error) { panic("no index") }
			},
			[]string{"Lost reply", "Lookup's scope"}, "no index", "unknown → unknown (lookup_failed)", "tool",
		},
		"Lookup searches by the order": {
			func(a *payoutAssessment, b *payoutService) {
				a.Tool.Lookup = func(_ context.Context, in payout) (string, bool, error) {
					last := b.Effects()[len(b.Effects())-1]
					return last.Out, last.In.Order == in.Order, nil
				}
			},
			[]string{"Lookup's scope"}, "same arguments and another key", found, "tool",
		},
		"Lookup finds anything": {
			func(a *payoutAssessment, _ *payoutService) {
				a.Tool.Lookup = func(context.Context, payout) (string, bool, error) { return "po_1", true, nil }
			},
			[]string{"Dropped request", "Lookup's scope"}, "Lookup found", found, "tool",
		},
		"a timeout is marked NotApplied": {marking(retry.NotApplied), []string{"Timeout after the commit"}, "deadline exceeded", "running → due (not_applied)", "tool"},
		"a timeout is marked Refused":    {marking(retry.Refused), []string{"Timeout after the commit"}, "deadline exceeded", "running → failed (refused)", "tool"},
		"keys hide a wrong mark": {
			func(a *payoutAssessment, b *payoutService) { withKeys(a, b); marking(retry.NotApplied)(a, b) },
			[]string{"Timeout after the commit"}, "marked", "running → due (not_applied)", "tool",
		},
		"the amount is a key field": {
			func(a *payoutAssessment, _ *payoutService) { a.Tool.KeyFields = []string{"order", "cents"} },
			[]string{"Changed request"}, "another operation", "new → due (requested)", "tool",
		},
		"the amount is ignored": {
			func(a *payoutAssessment, _ *payoutService) { a.Tool.IgnoreFields = []string{"cents"} },
			[]string{"Changed request"}, "taken for a repeat", joined, "tool",
		},
		"the order is not a key field": {
			func(a *payoutAssessment, _ *payoutService) { a.Tool.KeyFields = []string{"cents"} },
			[]string{"Distinct requests"}, "one operation", joined, "tool",
		},
		"the tool sends one key for a whole message": {
			func(a *payoutAssessment, b *payoutService) {
				withKeys(a, b)
				a.Tool.RunWithKey = func(ctx context.Context, in payout, _ string) (string, error) {
					return b.RunWithKey(ctx, in, execlayer.RequestFrom(ctx).ID)
				}
			},
			[]string{"Distinct requests"}, "gained one object", "running → succeeded (succeeded)", "tool",
		},
		"the tool sends twice": {
			func(a *payoutAssessment, b *payoutService) {
				a.Tool.RunWithKey = func(ctx context.Context, in payout, _ string) (string, error) {
					_, _ = b.Run(ctx, in)
					return b.Run(ctx, in)
				}
			},
			[]string{"Normal request"}, "One attempt made more", "running → succeeded (succeeded)", "tool",
		},
		"the tool swallows an error": {
			func(a *payoutAssessment, b *payoutService) {
				marking(func(error) error { return nil })(a, b)
				b.Script(execlayertest.DropRequest)
			},
			[]string{"Normal request"}, "gained no object", "running → succeeded (succeeded)", "tool",
		},
		"the service refuses": {
			func(_ *payoutAssessment, b *payoutService) { b.Script(execlayertest.Refuse("bad API key")) },
			[]string{"Normal request"}, "bad API key", "running → failed (refused)", "tool",
		},
		"the worker has no credentials": {
			func(a *payoutAssessment, b *payoutService) { withKeys(a, b); a.Config.Resume = noCredentials },
			[]string{"Reused approval"}, "cannot resume", "due → due (postponed)", "application",
		},
		"the actor is denied": {
			func(a *payoutAssessment, _ *payoutService) {
				a.Tool.Authorize = func(context.Context, payout) error { return errors.New("not your order") }
			},
			[]string{"Normal request"}, "not your order", "none", "application",
		},
		"middleware makes each call a new intent": {
			func(a *payoutAssessment, _ *payoutService) {
				var calls atomic.Int32
				a.Config.Middleware = []execlayer.Middleware{func(next execlayer.Handler) execlayer.Handler {
					return func(ctx context.Context, c execlayer.Call) execlayer.Reply {
						return next(execlayer.WithIntent(ctx, fmt.Sprint(calls.Add(1))), c)
					}
				}}
			},
			[]string{"Concurrent repeats", "Identical request", "Manual retry"}, "another operation", "new → due (requested)", "application",
		},
		"the samples are invalid": {
			func(a *payoutAssessment, _ *payoutService) {
				a.Tool.Validate = func(context.Context, payout) error { return errors.New("no such order") }
			},
			[]string{"Normal request"}, "no such order", "none", "test",
		},
		"Count is broken": {
			func(a *payoutAssessment, _ *payoutService) {
				a.Count = func(context.Context) (int, error) { return 0, errors.New("connection refused") }
			},
			[]string{"Normal request"}, "connection refused", "none", "test",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, bank := newAssessment()
			tc.spoil(a, bank)
			r := assess(t, a)

			require.Len(t, r.errors, len(r.named(execlayertest.Failed)), "each failure is an error of the test")
			for _, name := range tc.checks {
				c := r.check(name)
				require.Equal(t, execlayertest.Failed, c.Verdict, name)
				require.Contains(t, c.Failure.Cause, tc.cause, name)
				require.Equal(t, tc.transition, c.Failure.Transition, name)
				require.Equal(t, tc.owner, c.Failure.Owner, name)
			}
			for _, c := range r.Checks {
				require.False(t, c.Failure != nil && c.Failure.Owner == "execlayer", "%s: %+v", c.Name, c.Failure)
			}
			if tc.checks[0] == "Normal request" {
				require.Len(t, r.named(execlayertest.Untested), len(r.Checks)-1, "nothing else is run")
			}
		})
	}
}

func TestAssessListsWhatItCannotTestAsAGap(t *testing.T) {
	t.Parallel()
	a, bank := newAssessment()
	withKeys(a, bank)
	a.Change, a.LoseReply, a.FailAfterCommit, a.Patience = nil, nil, nil, time.Minute
	a.Tool.Undo = func(context.Context, payout, string) error { return nil }
	r := assess(t, a)

	require.Empty(t, r.errors)
	require.Equal(t, []string{"Changed request", "Timeout after the commit", "Key window", "Key after a server error", "Marks on other errors", "Undo"}, r.named(execlayertest.Untested))
	require.Contains(t, r.check("Key window").Note, "24h0m0s is longer than Patience")
	require.Contains(t, r.check("Timeout after the commit").Note, "LoseReply")
}

func TestAssessSeesARecheckNoticeWhatNobodyCanPrevent(t *testing.T) {
	t.Parallel()
	a, bank := newAssessment()
	withRechecks(a, bank)
	r := assess(t, a)
	require.Empty(t, r.errors)
	require.Subset(t, r.named(execlayertest.Passed), []string{"Lookup of two copies", "Lookup of half an effect"})
	for _, name := range []string{"Delivered twice", "Commit after the lag"} {
		c := r.check(name)
		require.Equal(t, execlayertest.Passed, c.Verdict, name)
		require.Equal(t, 2, c.Effects, name)
		require.Equal(t, ledger.FlagDoubled, c.Intents[0].Flag, name)
	}

	a.Tool.Retry.Attempts, a.Sample = 1, func(n int) payout { return payout{Order: -n} }
	late := assess(t, a).check("Commit after the lag")
	require.Equal(t, execlayertest.Passed, late.Verdict)
	require.Equal(t, 1, late.Effects)
	require.Equal(t, ledger.FlagContradicted, late.Intents[0].Flag)

	a.Tool.Recheck = 0
	r = assess(t, a)
	require.Contains(t, r.check("Delivered twice").Note, "Recheck")
	require.Subset(t, r.named(execlayertest.Untested), []string{"Delivered twice", "Commit after the lag"})
}

func TestAssessDoesNotPassALagThatItCouldNotWaitFor(t *testing.T) {
	t.Parallel()
	a, bank := newAssessment()
	withLookup(a, bank)
	a.Patience = 5 * time.Second
	r := assess(t, a)

	require.Empty(t, r.errors)
	require.Subset(t, r.named(execlayertest.Untested), []string{"Lost reply", "Restart mid-call", "Lookup's scope", "Lookup's lag"})
}

func TestAssessRefusesAnIncompleteAssessment(t *testing.T) {
	t.Parallel()
	for want, spoil := range map[string]func(*payoutAssessment){
		"Sample is nil":          func(a *payoutAssessment) { a.Sample = nil },
		"Count is nil":           func(a *payoutAssessment) { a.Count = nil },
		"no effects to count":    func(a *payoutAssessment) { a.Tool.ReadOnly = true },
		"Patience is negative":   func(a *payoutAssessment) { a.Patience = -1 },
		"LookupLag needs Lookup": func(a *payoutAssessment) { a.Tool.LookupLag = time.Second },
		"Config.Lease":           func(a *payoutAssessment) { a.Config.Lease = -1 },
	} {
		a, bank := newAssessment()
		spoil(a)
		require.Contains(t, assess(t, a).fatal, want)
		require.Empty(t, bank.Requests())
	}
}

// The tool reads before it writes, and the timeout must come after the write.
func TestAssessTimesOutAnHTTPToolWithNoHelp(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ http2, lies bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
		t.Run(fmt.Sprintf("%+v", tc), func(t *testing.T) {
			t.Parallel()
			var payouts atomic.Int32
			server := httptest.NewUnstartedServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					payouts.Add(1)
				}
			}))
			server.EnableHTTP2 = tc.http2
			server.StartTLS()
			defer server.Close()
			var timeouts sync.Map

			a, _ := newAssessment()
			a.LoseReply, a.Count = nil, func(context.Context) (int, error) { return int(payouts.Load()), nil }
			a.Tool.RunWithKey = func(ctx context.Context, _ payout, _ string) (string, error) {
				for _, method := range []string{http.MethodGet, http.MethodPost} {
					req, _ := http.NewRequestWithContext(ctx, method, server.URL, nil)
					resp, err := server.Client().Do(req)
					if os.IsTimeout(err) {
						if timeouts.Store(method, true); tc.lies || method == http.MethodGet {
							err = retry.NotApplied(err)
						}
					}
					if err != nil {
						return "", err
					}
					_ = resp.Body.Close()
				}
				return "paid", nil
			}
			c := assess(t, a).check("Timeout after the commit")

			_, timedOut := timeouts.Load(http.MethodPost)
			require.True(t, timedOut)
			if tc.lies {
				require.Equal(t, execlayertest.Failed, c.Verdict)
				require.Equal(t, 2, c.Effects)
			} else {
				require.Equal(t, execlayertest.Passed, c.Verdict)
				require.Equal(t, execlayer.Unknown, c.Status)
				require.Equal(t, 1, c.Effects)
			}
		})
	}
}
