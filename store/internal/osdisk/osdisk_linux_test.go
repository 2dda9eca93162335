package osdisk

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestOnlyDamageCountsAsUnreadable(t *testing.T) {
	for errno, want := range map[syscall.Errno][2]bool{
		syscall.EUCLEAN: {true, true}, syscall.EBADMSG: {true, true}, syscall.EIO: {true, false},
		syscall.EACCES: {}, syscall.EMFILE: {}, syscall.ENOMEM: {}, syscall.EROFS: {}, syscall.ENOSPC: {},
	} {
		err := &fs.PathError{Op: "read", Path: "segment", Err: errno}
		if got := [2]bool{IsUnreadable(err), IsCorrupt(err)}; got != want {
			t.Errorf("%v: unreadable and corrupt are %v", errno, got)
		}
	}
}

// The test runs itself again in namespaces of its own, where it may mount.
func TestAFileSystemThatTurnsReadOnlyIsStillRead(t *testing.T) {
	const variable = "FERRY_TEST_MOUNT"
	if dir := os.Getenv(variable); dir != "" {
		readAfterRemount(t, dir)
		return
	}
	inner := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	inner.Env = append(os.Environ(), variable+"="+t.TempDir())
	inner.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := inner.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		t.Fatalf("%s", output)
	} else if err != nil || strings.Contains(string(output), "--- SKIP") {
		t.Skipf("this system lends no mount namespace: %v %s", err, output)
	}
}

func readAfterRemount(t *testing.T, dir string) {
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64k"); err != nil {
		t.Skip(err)
	}
	path := filepath.Join(dir, "segment")
	if err := errors.Join(os.WriteFile(path, []byte("kept"), 0o600), syscall.Mount("", dir, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, "")); err != nil {
		t.Fatal(err)
	}
	file, err := Open(path, false)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	content := make([]byte, 4)
	if _, err := file.ReadAt(content, 0); err != nil || string(content) != "kept" {
		t.Errorf("read %q, %v", content, err)
	}
	_, written := file.WriteAt(content, 0)
	_, created := Open(filepath.Join(dir, "next"), true)
	for what, err := range map[string]error{"write": written, "truncate": file.Truncate(0), "create": created} {
		if !errors.Is(err, syscall.EROFS) {
			t.Errorf("%s gave %v", what, err)
		}
	}
}
