package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestMain lets the test binary stand in for the agent process.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "agent" {
		main()
		return
	}
	m.Run()
}

func TestEveryCustomerGetsOneMailUnderOneApprovalAcrossAKill(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))

	before, after, _ := strings.Cut(out.String(), "It starts again.")
	require.Contains(t, before, "Mails delivered: 120, to 120 customers.")
	require.Contains(t, after, `{"sent":200}`)
	require.Contains(t, after, "Mails delivered: 200, to 200 customers.")
	require.Equal(t, 1, strings.Count(out.String(), "A manager approves"))
}
