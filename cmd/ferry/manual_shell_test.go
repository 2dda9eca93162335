//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/cmd/ferry/internal/apiclient"
)

var (
	usualAddress = regexp.MustCompile(`127\.0\.0\.1:(1?567\d|188\d|740\d)\b`)
	hereDocument = regexp.MustCompile(`<<'(\w+)'`)
)

// TestGettingStarted types the page's sh blocks into one shell, in an empty folder. Each command must succeed,
// and print what its "# prints:" comment says. Only the ports differ from a reader's: they are moved to free ones.
func TestGettingStarted(t *testing.T) {
	if testing.Short() {
		t.Skip("the commands have shorter tests of their own")
	}
	t.Parallel()
	const name = "docs/start/first-hour.md"
	p, err := readPage(os.DirFS(moduleRoot), name)
	if err != nil {
		t.Fatal(err)
	}
	shell, typed := newTerminal(t), 0
	for _, block := range p.blocks {
		for lines := logicalLines(block); block.language == "sh" && len(lines) > 0; lines = lines[1:] {
			command := lines[0]
			if end := hereDocument.FindStringSubmatch(command.text); end != nil {
				for len(lines) > 1 && lines[0].text != end[1] {
					lines = lines[1:]
					command.text += "\n" + lines[0].text
				}
			}
			shell.enter(fmt.Sprintf("%s:%d", name, command.line), command.text)
			typed++
		}
	}
	if typed == 0 {
		t.Errorf("%s has no sh block", name)
	}
}

// terminal is a shell that has ferry on its path.
type terminal struct {
	*process
	keyboard io.Writer
	moved    map[string]string
}

func newTerminal(t *testing.T) *terminal {
	s := &terminal{process: ferry(t).in(t.TempDir()), moved: map[string]string{}}
	bin := t.TempDir()
	err := os.Symlink(s.Path, filepath.Join(bin, "ferry"))
	if err == nil {
		s.Path, err = exec.LookPath("sh")
	}
	if err == nil {
		s.keyboard, err = s.StdinPipe()
	}
	if err == nil {
		err = os.Mkdir(filepath.Join(s.Dir, standaloneDir), 0o700)
	}
	if err != nil {
		t.Fatal(err)
	}
	writeFile(t, filepath.Join(s.Dir, standaloneDir, "node.toml"), s.move("amqp = '127.0.0.1:5672'\nhttp = '127.0.0.1:15672'\n"))
	s.Args, s.Stderr, s.SysProcAttr = []string{"sh"}, &s.stdout, &syscall.SysProcAttr{Setpgid: true}
	s.Cancel = func() error { return syscall.Kill(-s.Process.Pid, syscall.SIGKILL) }
	s.with("PATH="+bin+":"+os.Getenv("PATH"), "FERRY_NODE="+s.move(apiclient.DefaultURL)).start()
	return s
}

func (s *terminal) move(text string) string {
	return usualAddress.ReplaceAllStringFunc(text, func(address string) string {
		if s.moved[address] == "" {
			s.moved[address] = freeAddress(s.t)
		}
		return s.moved[address]
	})
}

func (s *terminal) enter(where, command string) {
	s.t.Helper()
	if strings.TrimSpace(command) == "" {
		return
	}
	start := len(s.stdout.String())
	output := func() string { return s.stdout.String()[start:] }
	if _, err := fmt.Fprintf(s.keyboard, "{ %s\n} </dev/null; echo \"<status $?> %s.\"\n", s.move(command), where); err != nil {
		s.t.Fatalf("%s: %v", where, err)
	}
	s.await(where+" ends", func() bool { return strings.Contains(output(), "> "+where+".") })
	_, want, _ := strings.Cut(command, "# prints: ")
	if !strings.Contains(output(), "<status 0> "+where+".") || !strings.Contains(output(), want) {
		s.t.Fatalf("%s: %s\n%s", where, command, output())
	}
	if strings.HasPrefix(command, "ferry run") { // a reader waits for this line too
		s.await(where+" serves", func() bool { return strings.Contains(output(), "serving") })
	}
	for _, pattern := range []string{"*.toml", "*/*.toml", "*/*/node.toml"} {
		files, _ := filepath.Glob(filepath.Join(s.Dir, pattern)) // the patterns are well formed
		for _, file := range files {
			if text := contentsOf(s.t, file); s.move(text) != text {
				writeFile(s.t, file, s.move(text))
			}
		}
	}
}
