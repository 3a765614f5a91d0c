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

func TestAKilledAgentRefundsTwiceWithoutTheLayerAndOnceWithIt(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, compare(t.Context(), &out))

	without, with, _ := strings.Cut(out.String(), "With execlayer")
	require.Contains(t, without, `hears succeeded {"id":"re_2","cents":24900}`)
	require.Contains(t, with, `hears succeeded {"id":"re_1","cents":24900}`)
	require.Contains(t, with, "without execlayer: 2, 498.00 paid out")
	require.Contains(t, with, "with execlayer:    1, 249.00 paid out")
}
