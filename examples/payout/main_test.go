package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAPayoutThatBouncesIsSentOnceToEachAccount(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	service := &bank{paid: map[string]bool{}}
	require.NoError(t, run(t.Context(), &out, service))

	require.Equal(t, []PayoutArgs{{"2026-114", "old account", 90000}, {"2026-114", "new account", 90000}}, service.transfers)
	answers := regexp.MustCompile(`(?m)^  (webhook \d+|\w+)`).FindAllString(out.String(), -1)
	require.Equal(t, "  webhook 503  pending  pending  webhook 200  succeeded  webhook 200  undone  undone  pending  webhook 200  webhook 200  succeeded",
		strings.Join(answers, ""))
	require.Contains(t, out.String(), "reversed: the account is closed")
}
