//go:build interop

package interop

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

func TestProton(t *testing.T) {
	server := startSubject(t)
	run(t, append(pythonVariables(server), "AMQP_ADDRESS="+server.address), "", debianPython, "testdata/proton_client.py")
}

func TestRhea(t *testing.T) { runNode(t, "rhea") }

const (
	goAMQPModule = "github.com/Azure/go-amqp"
	// goAMQPVersion is the one whose integration tests are known to dial only AMQP_BROKER_ADDR. Read them again before changing it.
	goAMQPVersion = "v1.7.0"
	goAMQPTests   = 17
)

// TestGoAMQP runs go-amqp's integration tests, unchanged, against both brokers. Ferry must pass them all, which RabbitMQ does not.
func TestGoAMQP(t *testing.T) {
	run(t, nil, "", "go", "mod", "download", goAMQPModule)
	version, source, _ := strings.Cut(strings.TrimSpace(run(t, nil, "", "go", "list", "-m", "-f", "{{.Version}} {{.Dir}}", goAMQPModule)), " ")
	if version != goAMQPVersion {
		t.Fatalf("go.mod has go-amqp %s; check what its tests dial, then change goAMQPVersion", version)
	}
	names, _ := clientTestNames(t, source, "integration_test.go")
	if len(names) != goAMQPTests {
		t.Fatalf("found %d tests, want %d", len(names), goAMQPTests)
	}
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(source)))
	program := filepath.Join(dir, "client.test")
	run(t, nil, "", "go", "test", "-C", dir, "-c", "-vet=off", "-o", program, ".")

	var onRabbit, onFerry map[string]string
	var both sync.WaitGroup
	rabbit, ferry := startRabbit(t, "[]"), startSubject(t)
	both.Go(func() { onRabbit = failuresOf(t, program, rabbit, names) })
	both.Go(func() { onFerry = failuresOf(t, program, ferry, names) })
	both.Wait()
	for name, output := range onFerry {
		t.Errorf("%s fails on Ferry:\n%.3000s", name, output)
	}
	t.Logf("of %d tests, RabbitMQ fails %v and Ferry fails %v", len(names), slices.Sorted(maps.Keys(onRabbit)), slices.Sorted(maps.Keys(onFerry)))
}

// failuresOf gives the output of each test that does not pass. Each has a process of its own, because some fail by panicking.
func failuresOf(t *testing.T, program string, server broker, names []string) map[string]string {
	failures := map[string]string{}
	for _, name := range names {
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		output, _ := command(ctx, []string{"AMQP_BROKER_ADDR=amqp://guest:guest@" + server.address}, program, "-test.v", "-test.failfast", "-test.run", "^"+name+"$").CombinedOutput()
		if cancel(); !regexp.MustCompile(`(?m)^--- PASS: ` + name + ` `).Match(output) {
			failures[name] = string(output)
		}
	}
	return failures
}
