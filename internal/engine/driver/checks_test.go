package driver

import (
	"testing"

	"github.com/stretchr/testify/require"

	"example.com/execlayer/internal/engine/authority"
	"example.com/execlayer/internal/machine"
)

func TestOnlyADefiniteNoForbidsAnAttempt(t *testing.T) {
	t.Parallel()
	claim := machine.Claim{Seen: "ref", Token: 7}
	no, unsure := &authority.Denial{Reason: "no"}, &authority.Denial{Reason: "unsure", Undecided: true}
	for name, c := range map[string]struct {
		findings findings
		want     machine.Event
	}{
		"nothing in the way":                {findings{}, claim},
		"a denial":                          {findings{denial: no, canWait: true}, machine.Forbidden{Seen: "ref", Reason: "no"}},
		"a denial that came too late":       {findings{denial: no, timedOut: true}, machine.Postponed{Reason: "its checks took too long"}},
		"a failed check, with time to wait": {findings{denial: unsure, canWait: true}, machine.Postponed{Reason: "unsure"}},
		"a failed check, with a caller":     {findings{denial: unsure}, machine.Forbidden{Seen: "ref", Reason: "unsure"}},
		"pauses that cannot be read":        {findings{blind: true}, machine.Postponed{Reason: "its records cannot be reached"}},
		"a pause":                           {findings{paused: true}, machine.Postponed{Reason: "an operator has paused it"}},
	} {
		c.findings.claim = claim
		require.Equal(t, c.want, c.findings.event(), name)
	}
}
