package identity

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// seenFile lists, newest first, the hashes of the versions whose topology an operator's folder has seen.
// The remembered version does not tell that: a change of keys signs whatever the node runs, unseen.
const seenFile = "seen.txt"

// Seen gives the hashes of the versions that were applied from this folder. It is empty if the folder is too old to have a record.
func (o *Operator) Seen() ([]string, error) {
	text, err := os.ReadFile(filepath.Join(o.dir, seenFile))
	if !errors.Is(err, fs.ErrNotExist) {
		return strings.Fields(string(text)), err
	}
	signed, err := os.ReadFile(filepath.Join(o.dir, versionFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return []string{HashOf(signed)}, nil
}

// MarkSeen adds to the record. It comes before Remember, and even with no hash it makes the record independent of that.
func (o *Operator) MarkSeen(hashes ...string) error {
	seen, err := o.Seen()
	if err != nil {
		return err
	}
	seen = slices.Concat(hashes, seen)
	return replaceFile(o.dir, seenFile, []byte(strings.Join(seen[:min(len(seen), maxAncestors)], "\n")+"\n"))
}
