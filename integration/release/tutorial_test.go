package release_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const tutorial = "docs/tutorial.md"

// The tutorial's Go blocks are whole files, named in their first line, and its
// console blocks are a command with what it prints. This follows them in order.
func TestTheTutorialPrintsWhatItSays(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	source, err := filepath.Abs(checkout)
	require.NoError(t, err)
	// A module of its own, with the checkout's requirements, stands for a folder in the clone.
	requirements := strings.Replace(read(t, checkout+"/go.mod"), "module "+module, "module mine", 1) +
		"\nrequire " + module + " v0.0.0\nreplace " + module + " => " + source + "\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte(requirements), 0o644))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.sum"), []byte(read(t, checkout+"/go.sum")), 0o644))

	commands := 0
	for _, block := range regexp.MustCompile("(?s)```(go\n// |console\n\\$ )(.*?)\n(.*?)```").FindAllStringSubmatch(read(t, checkout+"/"+tutorial), -1) {
		first, rest := block[2], block[3]
		if strings.HasPrefix(block[1], "go") {
			require.NoError(t, os.WriteFile(filepath.Join(dir, first), []byte(rest), 0o644))
			continue
		}
		words := strings.Fields(first)
		out := shell{dir: dir}.run(t, words[0], words[1:]...)
		out, _, _ = strings.Cut(out, "\nok  ") // go test's last line has a time in it
		require.Equal(t, strings.TrimSpace(rest), out, first)
		commands++
	}
	require.Equal(t, 5, commands)
}
