package evidence

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"example.com/execlayer/internal/machine"
)

// tree is the right edge of a Merkle tree: the hash of each complete subtree,
// largest first. That is all it takes to add a leaf or find the root, so memory
// does not grow with the log.
type tree struct {
	size int64
	edge []machine.Digest
}

// ReadHashes implements [tlog.HashReader]. There is a subtree for each bit of size.
func (t *tree) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	if len(t.edge) != bits.OnesCount64(uint64(t.size)) {
		return nil, errors.New("the tree's hashes do not fit its size")
	}
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		level, _ := tlog.SplitStoredHashIndex(index)
		hashes[i] = tlog.Hash(t.edge[bits.OnesCount64(uint64(t.size)>>(level+1))])
	}
	return hashes, nil
}

func (t *tree) add(leaf []byte) error {
	hashes, err := tlog.StoredHashes(t.size, leaf, t)
	if err != nil {
		return err
	}
	// The last hash is of the subtree that the leaf completes, which replaces its parts.
	merged := len(hashes) - 1
	t.size, t.edge = t.size+1, append(t.edge[:len(t.edge)-merged], machine.Digest(hashes[merged]))
	return nil
}

func (t *tree) root() (tlog.Hash, error) { return tlog.TreeHash(t.size, t) }

// Statement is what a checkpoint says.
type Statement struct {
	Log     string // a random name, chosen when the log was begun
	Entries int64
	Root    tlog.Hash
	Events  int64
	Time    time.Time
	Key     string // that signed it
}

// checkpointPrefix begins a checkpoint, and no other signed text, so that
// neither can be passed off as the other.
const checkpointPrefix = "execlayer/log/"

// The first three lines are those of other transparency logs' checkpoints.
const checkpointForm = checkpointPrefix + "%s\n%d\n%s\nevents %d\ntime %s\n"

func (s Statement) text() string {
	return fmt.Sprintf(checkpointForm, s.Log, s.Entries, s.Root, s.Events, s.Time.UTC().Format(time.RFC3339))
}

func parseStatement(text, key string) (Statement, error) {
	s := Statement{Key: key}
	var root, when string
	_, err1 := fmt.Sscanf(text, checkpointForm, &s.Log, &s.Entries, &root, &s.Events, &when)
	var err2, err3 error
	s.Root, err2 = tlog.ParseHash(root)
	s.Time, err3 = time.Parse(time.RFC3339, when)
	if errors.Join(err1, err2, err3) != nil || s.Entries < 0 {
		return s, errors.New("it is not a checkpoint")
	}
	return s, nil
}

// OpenCheckpoint returns what a checkpoint says, if one of keys signed it.
func (keys PublicKeys) OpenCheckpoint(signed []byte) (Statement, error) {
	text, key, err := keys.open(signed)
	if err != nil {
		return Statement{}, err
	}
	return parseStatement(text, key)
}

// signaturePrefix begins the line that ends a signed note.
const signaturePrefix = "— "

// OpenKept reads a file of one or more checkpoints. They may have been through
// mail or an editor, so line ends, indentation and blank lines do not count.
func (keys PublicKeys) OpenKept(file string) (kept []Statement, _ error) {
	var text strings.Builder
	for _, line := range keyLines(file) {
		switch {
		case text.Len() == 0 && !strings.HasPrefix(line, checkpointPrefix):
			return nil, fmt.Errorf("checkpoint %d does not begin with %s; give what execlayer checkpoint printed, and nothing else", len(kept)+1, checkpointPrefix)
		case !strings.HasPrefix(line, signaturePrefix):
			text.WriteString(line + "\n")
			continue
		}
		s, err := keys.OpenCheckpoint([]byte(text.String() + "\n" + line + "\n"))
		if err != nil {
			return nil, fmt.Errorf("checkpoint %d: %w", len(kept)+1, err)
		}
		kept = append(kept, s)
		text.Reset()
	}
	switch {
	case text.Len() > 0:
		return nil, fmt.Errorf("checkpoint %d has no last line that begins with %q; it was cut short, or not saved as UTF-8", len(kept)+1, signaturePrefix)
	case len(kept) == 0:
		return nil, errors.New("it is empty; give what execlayer checkpoint printed")
	}
	return kept, nil
}
