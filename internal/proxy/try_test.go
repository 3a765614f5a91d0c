package proxy_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/proxy"
)

func TestTryMakesOneCallAndJudgesItsLookup(t *testing.T) {
	const find = "t.body.contains(key)"
	for want, edit := range map[string]string{
		"":                              find,
		"a key that was never sent":     `t.body.startsWith("It")`,
		"found nothing in 4m0s":         `t.body == key`,
		"proxy.yaml:10: no such key: x": `t.x.contains(key)`,
	} {
		t.Run(want, func(t *testing.T) {
			d := &tracker{rig: newRig(t, strings.Replace(ticketFile, find, edit, 1))}
			d.list = `{"tools":[{"name":"create"},{"name":"list"}]}`
			go func() { d.serve(<-d.servers) }()
			var out strings.Builder
			if err := proxy.Try(t.Context(), d.cfg, "create", ticket, &out); want != "" {
				require.ErrorContains(t, err, want)
			} else {
				require.NoError(t, err)
				require.Regexp(t, `(?s)list found it after .*remote id is "1152921504606846976".*never sent finds nothing`, out.String())
			}
			require.Len(t, d.column("id"), 1)
		})
	}
}

func TestDraftSuggestsOnlyWhatIsSafe(t *testing.T) {
	r := newRig(t, "")
	const schema = `"inputSchema":{"properties":{"repo":{},"body":{"type":"string"}},"required":["repo"]}`
	r.list = `{"tools":[{"name":"getIssue",` + schema + `},{"name":"listIssues",` + schema + `},{"name":"listIssueComments",` + schema + `},` +
		`{"name":"createIssue",` + schema + `},{"name":"editIssue",` + schema + `}]}`
	draft, err := proxy.Draft(t.Context(), r, "", quiet)
	require.NoError(t, err)
	<-r.servers
	require.Regexp(t, `(?s)guard: true.*createIssue:.*# mark: body.*#   tool: listIssues\n.*editIssue:.*#   tool: getIssue\n`, draft)
	require.Equal(t, 1, strings.Count(draft, "# mark:"), "a mark would replace the body that an edit leaves out")

	r.cfg.File, err = proxy.ReadFile(writeFile(t, regexp.MustCompile(`(?m)^    # `).ReplaceAllString(draft, "    ")))
	require.NoError(t, err)
	c := r.start()
	const closed, open = `{"repo":"r","state":"closed"}`, `{"repo":"r","state":"open"}`
	c.do("editIssue", closed, says("closed"))
	c.do("editIssue", open, says("reopened"))
	c.do("editIssue", confirming(t, closed, c.try("editIssue", closed)), says("closed"))
	r.requireEffects(closed, open, closed)
}
