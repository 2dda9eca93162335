//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// debianPython is the interpreter that sees Debian's packages, whatever else is on the PATH.
const debianPython = "/usr/bin/python3"

func pythonVariables(server broker) []string {
	return []string{"AMQP_URL=" + server.url(), "PYTHONDONTWRITEBYTECODE=1"}
}

func TestPika(t *testing.T) {
	run(t, pythonVariables(startSubject(t)), "", debianPython, "testdata/pika_client.py")
}

func TestCelery(t *testing.T) {
	variables := pythonVariables(startSubject(t))
	start(t, "testdata", variables, debianPython, "-m", "celery", "--app", "celery_app",
		"worker", "--hostname", "worker@interop", "--concurrency", "2", "--task-events", "--loglevel", "info")
	run(t, variables, "", debianPython, "testdata/celery_app.py")
}

// runNode runs the program for an npm package that install.sh has fetched.
func runNode(t *testing.T, name string) {
	modules := absolute(t, filepath.Dir(*rabbitRoot), name, "node_modules")
	if _, err := os.Stat(modules); err != nil {
		t.Skipf("install.sh fetches %s only where npm is installed", name)
	}
	// Node.js also ends without an error when all that is left is a wait that nothing can end.
	if output := run(t, []string{"NODE_PATH=" + modules, "AMQP_ADDRESS=" + startSubject(t).address}, "", "node", "testdata/"+name+"_client.cjs"); output != "done\n" {
		t.Errorf("it printed %q", output)
	}
}

func TestAmqplib(t *testing.T) { runNode(t, "amqplib") }

// TestWatermill builds its program as a module of its own, so that Ferry does not depend on Watermill.
func TestWatermill(t *testing.T) {
	program := filepath.Join(t.TempDir(), "watermill")
	if output, err := command(t.Context(), nil, "go", "build", "-C", "testdata/watermill", "-buildvcs=false", "-o", program, ".").CombinedOutput(); err != nil {
		t.Fatalf("build it: %v\n%s", err, output)
	}
	run(t, []string{"AMQP_URL=" + startSubject(t).url()}, "", program)
}

func TestAMQPTools(t *testing.T) {
	url := startSubject(t).url()
	large := strings.Repeat("0123456789", 50_000)
	for _, use := range []struct{ input, command, output string }{
		{"", "amqp-declare-queue --durable --queue jobs", "jobs\n"},
		{large, "amqp-publish --routing-key jobs --persistent --content-type text/plain --header kind:large", ""},
		{"one\ntwo\nthree\n", "amqp-publish --routing-key jobs --line-buffered", ""},
		{"", "amqp-get --queue jobs", large},
		{"", "amqp-consume --queue jobs --count 3 --prefetch-count 1 cat", "one\ntwo\nthree\n"},
		{"", "amqp-publish --routing-key jobs --body left", ""},
		{"", "amqp-delete-queue --queue jobs", "1\n"},
	} {
		words := strings.Fields(use.command)
		if output := run(t, nil, use.input, words[0], append([]string{"--url", url}, words[1:]...)...); output != use.output {
			t.Fatalf("%s printed %.80q, want %.80q", use.command, output, use.output)
		}
	}
}
