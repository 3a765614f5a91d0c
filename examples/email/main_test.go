package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATimedOutMailIsSentOnceAndSettledByAPerson(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	service := &mailer{}
	require.NoError(t, run(t.Context(), &out, service))

	require.Equal(t, []Email{{To: "customer@example.com", Body: "Your order has shipped."}}, service.delivered)
	statuses := regexp.MustCompile(`(?m)^  \w+:`).FindAllString(out.String(), -1)
	require.Equal(t, []string{"  unknown:", "  held:", "  held:", "  succeeded:"}, statuses)
}
