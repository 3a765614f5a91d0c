package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheLampIsRefundedOnceAndBothMugsAre(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	service := &bank{}
	require.NoError(t, run(t.Context(), &out, service))

	require.Equal(t, []RefundArgs{{1001, 4000, "broken lamp"}, {1002, 1500, "blue mug"}, {1002, 1500, "red mug"}}, service.paid)
	statuses := regexp.MustCompile(`(?m)^  \w+:`).FindAllString(out.String(), -1)
	require.Equal(t, []string{"  succeeded:", "  held:", "  succeeded:", "  succeeded:", "  succeeded:"}, statuses)
}
