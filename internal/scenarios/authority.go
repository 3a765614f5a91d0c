package scenarios

import "testing"

func authority(t *testing.T, open opener) {
	group(t, open, "authority")
}
