package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyExecutedSubmittedAndApprovedRefundsReachTheBank(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, `Each agent calls create_refund.
  deny              stranger  order 1   20.00  denied
  read              analyst   order 2   20.00  denied
  suggest           trainee   order 3   20.00  suggested
  draft             junior    order 4   80.00  drafted
  require_approval  senior    order 5  249.00  awaiting_approval
  execute           senior    order 6   20.00  succeeded
Refunds at the bank: 1

The application restarts. No model is running.
  The manager sees junior's draft {"order_id":4,"cents":8000}, and submits it for 60.00.
  The manager sees senior's request {"order_id":5,"cents":24900}, and approves it.
Refunds at the bank: 3
  order 4   60.00  for manager
  order 5  249.00  for senior
  order 6   20.00  for senior
`, out.String())
}
