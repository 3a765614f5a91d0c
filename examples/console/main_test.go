package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARefundApprovedInTheConsoleReallyRuns(t *testing.T) {
	t.Parallel()
	ctx, stop := context.WithCancel(t.Context())
	r, w := io.Pipe()
	defer r.Close()
	ended := make(chan error, 1)
	go func() { ended <- errors.Join(run(ctx, w), w.Close()) }()
	out := bufio.NewReader(r)
	line := func() string {
		s, err := out.ReadString('\n')
		require.NoError(t, err)
		return strings.TrimSpace(s)
	}
	address := strings.TrimPrefix(line(), "Open ")
	line()
	find := func(query, pattern string) string {
		resp, err := http.Get(address + query)
		require.NoError(t, err)
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		m := regexp.MustCompile(pattern).FindSubmatch(page)
		require.NotNil(t, m, pattern)
		return string(m[1])
	}

	for query, want := range map[string]string{
		"pay_seller+Alder": "Accepted", "pay_seller+Fjord": "Taken back", "vase": "Doubled", "48266": "round 1",
		"send_recall": "Partial", "red+broken+too": "a confirmed repeat",
	} {
		find("?view=search&q="+query, `(?s)id="results".*(`+want+")")
	}
	approval := find("", `(?s)id="unknown".*id="flags".*id="approvals".*?href="(.*?)".*id="drafts"`)
	resp, err := http.PostForm(address, url.Values{"action": {"approve"}, "ref": {find(approval, `name="ref" value="(.*?)"`)}})
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Contains(t, line(), "OrderID:48284 Cents:89900")

	stop()
	rest, err := io.ReadAll(out)
	require.NoError(t, errors.Join(err, <-ended))
	require.Empty(t, string(rest), "no other effect")
}
