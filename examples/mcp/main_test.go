package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestALostReplyMakesTwoTicketsWithoutTheProxyAndOneWithIt(t *testing.T) {
	var out strings.Builder
	var bare, guarded tracker
	require.NoError(t, run(t.Context(), &out, &bare, &guarded), out.String())
	require.Len(t, bare.all(), 2, out.String())
	require.Len(t, guarded.all(), 1, out.String())
}
