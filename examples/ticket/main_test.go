package main

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

func TestALostReplyAndADroppedRequestEachLeaveOneTicket(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		service := &tracker{}
		require.NoError(t, run(t.Context(), &out, service))

		require.Equal(t, 1, service.count("Printer on fire"))
		require.Equal(t, 1, service.count("VPN is down"))
		require.Equal(t, 2, strings.Count(out.String(), "  unknown: "), out.String())
		require.Equal(t, 2, strings.Count(out.String(), "  succeeded: "), out.String())
	})
}
