//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

const (
	recoveryTests = 19
	// managementVariable gives the client's test helper the address of the management API.
	managementVariable = "AMQP_MANAGEMENT"
)

// buildClientTests compiles a copy of the client. Its tests stay as they are, but their HTTP helper
// has the port 15672 written in, where it would close the connections of whatever broker runs there.
func buildClientTests(t *testing.T, source string) (program string) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(source)))
	helper := filepath.Join(dir, "internal", "utils", "http.go")
	text, err := os.ReadFile(helper)
	must(t, err)
	address := `"http://"+os.Getenv("` + managementVariable + `")+"`
	changed := strings.NewReplacer(`"http://localhost:15672`, address, `"http://localhost:"+port+"`, address, "import (", `import ("os"`).Replace(string(text))
	if strings.Contains(changed, "localhost") {
		t.Fatalf("%s still names a host of its own", helper)
	}
	must(t, os.WriteFile(helper, []byte(changed), 0o600))
	program = filepath.Join(dir, "client.test")
	run(t, nil, "", "go", "test", "-C", dir, "-c", "-vet=off", "-tags", "integration", "-o", program, ".")
	return program
}

// startRecoveryTests runs them all at once, each against a broker of its own, since they mostly wait to reconnect.
func startRecoveryTests(t *testing.T, program, source string) (await func()) {
	if *control {
		return func() {} // that RabbitMQ has no management plugin
	}
	names, _ := clientTestNames(t, source, "recovery_test.go")
	if len(names) != recoveryTests {
		t.Fatalf("found %d recovery tests, want %d", len(names), recoveryTests)
	}
	// No client runs until every broker listens, so that none takes a port that was found free.
	variables := map[string][]string{}
	for _, name := range names {
		addresses := freeAddresses(t, 2)
		ferry := start(t, t.TempDir(), nil, absolute(t, *ferryProgram), "run", "--amqp", addresses[0], "--mqtt", "off", "--http", addresses[1])
		ferry.awaitListener(t, addresses[1])
		variables[name] = []string{"AMQP_URL=" + broker{address: addresses[0]}.url(), managementVariable + "=" + addresses[1]}
	}
	var running sync.WaitGroup
	for _, name := range names {
		running.Go(func() {
			t.Run(name, func(t *testing.T) {
				output := run(t, variables[name], "", program, "-test.v", "-test.timeout", patience.String(), "-test.run", "^"+name+"$")
				if !strings.Contains(output, "--- PASS: "+name+" ") || strings.Contains(output, "--- SKIP") {
					t.Errorf("it did not pass in full:\n%s", output)
				}
			})
		})
	}
	return running.Wait
}
