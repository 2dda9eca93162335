//go:build interop

package interop

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

const (
	clientModule = "github.com/rabbitmq/amqp091-go"
	// clientVersion is the one whose tests are known to dial only AMQP_URL and the management API. Read them again before changing it.
	clientVersion = "v1.17.0"
	clientTests   = 77
	// skippedTest raises a memory alarm with rabbitmqctl, and skips itself without that program.
	skippedTest = "TestConnection_Close_WhenMemoryAlarmIsActive"
)

var clientFiles = []string{"integration_test.go", "connection_test.go"}

// TestConformance runs amqp091-go's integration and recovery tests, unchanged.
func TestConformance(t *testing.T) {
	run(t, nil, "", "go", "mod", "download", clientModule)
	version, dir, _ := strings.Cut(strings.TrimSpace(run(t, nil, "", "go", "list", "-m", "-f", "{{.Version}} {{.Dir}}", clientModule)), " ")
	if version != clientVersion {
		t.Fatalf("go.mod has amqp091-go %s; check what its tests dial, then change clientVersion", version)
	}
	program := buildClientTests(t, dir)
	subject := startSubject(t)
	awaitRecovery := startRecoveryTests(t, program, dir)
	defer awaitRecovery()

	general, rabbitOnly := clientTestNames(t, dir, clientFiles...)
	if found := len(general) + len(rabbitOnly); found != clientTests {
		t.Fatalf("found %d tests, want %d", found, clientTests)
	}
	runClientTests(t, program, subject, general)
	runClientTests(t, program, disguise(t, subject), rabbitOnly)
	if !t.Failed() {
		t.Logf("%d passed and 1 was skipped; these saw the product name RabbitMQ: %v", clientTests-1, rabbitOnly)
	}
}

// clientTestNames sets apart the tests that pass without checking anything unless the server calls itself RabbitMQ.
func clientTestNames(t *testing.T, dir string, files ...string) (general, rabbitOnly []string) {
	testFunction := regexp.MustCompile(`(?ms)^func (Test\w+)\(\w+ \*testing\.T\) \{.*?^\}`)
	for _, file := range files {
		source, err := os.ReadFile(filepath.Join(dir, file))
		must(t, err)
		for _, match := range testFunction.FindAllStringSubmatch(string(source), -1) {
			if strings.Contains(match[0], "integrationRabbitMQ(") || strings.Contains(match[0], `== "RabbitMQ"`) {
				rabbitOnly = append(rabbitOnly, match[1])
			} else {
				general = append(general, match[1])
			}
		}
	}
	return general, rabbitOnly
}

func runClientTests(t *testing.T, program string, server broker, names []string) {
	output := run(t, []string{"AMQP_URL=" + server.url()}, "", program,
		"-test.v", "-test.timeout", patience.String(), "-test.run", "^("+strings.Join(names, "|")+")$")
	for _, name := range names {
		verdict := "PASS"
		if name == skippedTest {
			verdict = "SKIP"
		}
		if !strings.Contains(output, "--- "+verdict+": "+name+" ") {
			t.Errorf("%s did not report %s", name, verdict)
		}
	}
}

// disguise relays connections to a broker, changing only the product name in connection.start.
func disguise(t *testing.T, server broker) broker {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	var relays sync.WaitGroup
	t.Cleanup(func() { listener.Close(); relays.Wait() })
	relays.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			relays.Go(func() {
				defer client.Close()
				upstream, err := net.Dial("tcp", server.address)
				if err != nil {
					return
				}
				relays.Go(func() { _, _ = io.Copy(upstream, client); upstream.Close() })
				if greeting, err := readFrame(upstream); err == nil {
					_, _ = io.Copy(client, io.MultiReader(bytes.NewReader(renameProduct(greeting).append(nil)), upstream))
				}
			})
		}
	})
	return broker{address: listener.Addr().String()}
}

func renameProduct(greeting frame) frame {
	const tableOffset = 6 // after the class, the method and the protocol version
	field := func(name string) []byte { return appendLong([]byte("\x07productS"), []byte(name)) }
	renamed := bytes.Replace(greeting.payload, field("Ferry"), field("RabbitMQ"), 1)
	size := renamed[tableOffset:]
	binary.BigEndian.PutUint32(size, binary.BigEndian.Uint32(size)+uint32(len(renamed)-len(greeting.payload)))
	greeting.payload = renamed
	return greeting
}
