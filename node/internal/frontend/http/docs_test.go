package http_test

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// In the manual's answers, three dots stand for anything.
func TestTheManualsExamples(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("curl is not installed")
	}
	s := lone(t)
	manual := strings.ReplaceAll(string(must(os.ReadFile("../../../../docs/reference/http.md"))), "127.0.0.1:15672", s.Status().Listeners.HTTP)
	variables, ran := []string{"PATH=" + os.Getenv("PATH")}, 0
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllStringSubmatch(manual, -1) {
		for _, example := range strings.Split(block[1], "\n$ ")[1:] {
			command, want, _ := strings.Cut(example, "\n")
			if name := regexp.MustCompile(`^[A-Z]+=`).FindString(command); name != "" {
				variables = append(variables, name+firstLines(t, command+"; printf %s \"$"+name[:len(name)-1]+`"`, variables, 1))
				continue
			}
			got := firstLines(t, "exec "+command, variables, strings.Count(want, "\n")+1)
			if pattern := strings.ReplaceAll(regexp.QuoteMeta(want), `\.\.\.`, ".*"); !regexp.MustCompile("^" + pattern + "$").MatchString(got) {
				t.Fatalf("%s\nprinted %s\nwant    %s", command, got, want)
			}
			ran++
		}
	}
	equal(t, ran, strings.Count(manual, "\n$ curl"))
}

// firstLines then stops the command, which may be a stream.
func firstLines(t *testing.T, script string, variables []string, count int) string {
	ctx, stop := context.WithTimeout(t.Context(), patience)
	command := exec.CommandContext(ctx, "sh", "-c", script)
	command.Env = variables
	output := bufio.NewScanner(must(command.StdoutPipe()))
	equal(t, command.Start(), nil)
	var lines []string
	for len(lines) < count && output.Scan() {
		lines = append(lines, output.Text())
	}
	stop()
	_ = command.Wait() // it may have been stopped
	return strings.Join(lines, "\n")
}
