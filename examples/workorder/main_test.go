package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnOrderCutOffOnFridayIsFoundOnMonday(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	system := newMaintenance()
	require.NoError(t, run(t.Context(), &out, system))

	require.Len(t, system.Requests(), 2)
	orders := system.Effects()
	require.Len(t, orders, 2)
	require.Equal(t, "Bearing vibration is high", orders[0].In.Summary)
	require.Regexp(t, `(?s)Fri 17:55 +unknown.*Mon 06:55 +work order WO-1.*cycle 1183.*work order WO-2`, out.String())
}
