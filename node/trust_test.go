package node_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

func TestLooseKeyIsReportedUntilItIsTightened(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no mode bits")
	}
	t.Parallel()
	_, all := start(t, sites("a"))
	for _, mode := range []os.FileMode{0o644, 0o600} {
		check(t, os.Chmod(filepath.Join(all[0].dir, "site.key"), mode))
		equal(t, "reported", all[0].hasProblem("keys-exposed"), mode != 0o600)
	}
}
