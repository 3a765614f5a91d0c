package main

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestMain lets the test binary stand in for the agent process.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && strings.HasSuffix(os.Args[1], "agent") && !strings.HasPrefix(os.Args[1], "-") {
		main()
		return
	}
	m.Run()
}

func TestARollbackThatIsKilledFinishesWithoutRunningTheStepsAgain(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	require.Equal(t, `An agent books a trip in one transaction.
  the steps run
  booked lisbon-flight
  booked lisbon-hotel
  booked lisbon-car
  the card is declined
  cancelled lisbon-car
  the agent is killed
At the agency: 3 booked, 1 cancelled, 2 standing

The agent starts again, and repeats the transaction.
  cancelled lisbon-hotel
  cancelled lisbon-flight
  the agent hears undone: The transaction "trip-lisbon" was aborted, and all that it had done was reversed.
At the agency: 3 booked, 3 cancelled, 0 standing
`, out.String())
}
