//go:build interop

package interop

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var (
	ferryProgram = flag.String("ferry", "../../bin/ferry", "the ferry `program` to test")
	rabbitRoot   = flag.String("rabbitmq", "../../bin/tools/rabbitmq", "the `folder` that install.sh filled")
	control      = flag.Bool("control", false, "test the tests: put a RabbitMQ in Ferry's place")
)

// broker is a running server, known by its AMQP address.
type broker struct {
	*process
	address   string
	variables []string // those of a RabbitMQ, by which its tools find it
}

func (b broker) url() string { return "amqp://guest:guest@" + b.address + "/%2F" }

func absolute(t *testing.T, path ...string) string {
	t.Helper()
	full, err := filepath.Abs(filepath.Join(path...))
	must(t, err)
	return full
}

// startSubject starts the broker under test.
func startSubject(t *testing.T) broker {
	t.Helper()
	if *control {
		return startRabbit(t, "[]")
	}
	return startFerry(t, freeAddresses(t, 1)[0], nil)
}

// startFerry runs a site's folder, or a stand-alone broker if there is none.
func startFerry(t *testing.T, address string, variables []string, siteDir ...string) broker {
	t.Helper()
	arguments := append([]string{"run", "--amqp", address, "--mqtt", "off", "--http", "off"}, siteDir...)
	ferry := start(t, t.TempDir(), variables, absolute(t, *ferryProgram), arguments...)
	ferry.awaitListener(t, address)
	return broker{process: ferry, address: address}
}

// rabbitSettings leaves every default that a client can see. It takes the AMQP port, the static shovels and the management port.
const rabbitSettings = `[
  {rabbit, [{tcp_listeners, [{"127.0.0.1", %s}]}, {log, [{console, [{enabled, true}, {level, critical}]}]}]},
  {rabbitmq_shovel, [{shovels, %s}]},
  {rabbitmq_management, [{tcp_config, [{ip, "127.0.0.1"}, {port, %s}]}]}
].
`

// startRabbit runs a RabbitMQ that shares no file, port or port mapper with any other. Shovels are an Erlang list.
func startRabbit(t *testing.T, shovels string) broker {
	t.Helper()
	return startRabbitWith(t, "rabbitmq_shovel", shovels, freeAddresses(t, 4))
}

func startManagedRabbit(t *testing.T) managementAPI {
	t.Helper()
	addresses := freeAddresses(t, 4)
	startRabbitWith(t, "rabbitmq_management", "[]", addresses).awaitListener(t, addresses[3])
	return managementAPI(addresses[3])
}

// startRabbitWith takes the addresses for AMQP, the port mapper, Erlang's distribution and the management API.
func startRabbitWith(t *testing.T, plugin, shovels string, addresses []string) broker {
	t.Helper()
	root, dir := absolute(t, *rabbitRoot), t.TempDir()
	server := filepath.Join(root, "lib/rabbitmq/sbin/rabbitmq-server")
	if _, err := os.Stat(server); err != nil {
		t.Fatalf("%v; 'make interop' installs RabbitMQ", err)
	}
	port := func(i int) string { return strings.TrimPrefix(addresses[i], "127.0.0.1:") }
	must(t, os.WriteFile(filepath.Join(dir, "advanced.config"), fmt.Appendf(nil, rabbitSettings, port(0), shovels, port(3)), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "plugins"), []byte("["+plugin+"].\n"), 0o600))
	variables := []string{
		"HOME=" + dir,
		"PATH=" + filepath.Join(root, "bin") + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"ERL_ROOTDIR=" + filepath.Join(root, "lib/erlang"),
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + port(1),
		"ERL_CRASH_DUMP_SECONDS=0",
		// One scheduler that never spins leaves the processors to the test.
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=interop@localhost",
		"RABBITMQ_DIST_PORT=" + port(2),
		"RABBITMQ_CONF_ENV_FILE=" + filepath.Join(dir, "absent.conf"),
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(dir, "absent"),
		"RABBITMQ_CONFIG_FILES=" + filepath.Join(dir, "absent.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + filepath.Join(dir, "advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(dir, "plugins"),
		"RABBITMQ_MNESIA_BASE=" + filepath.Join(dir, "data"),
		"RABBITMQ_LOG_BASE=" + dir,
	}
	start(t, dir, variables, filepath.Join(root, "bin/epmd")).awaitListener(t, addresses[1])
	rabbit := start(t, dir, variables, server)
	rabbit.awaitListener(t, addresses[0])
	return broker{rabbit, addresses[0], variables}
}

func (b broker) rabbitmqctl(t *testing.T, arguments ...string) {
	t.Helper()
	run(t, b.variables, "", absolute(t, *rabbitRoot, "lib/rabbitmq/sbin/rabbitmqctl"), arguments...)
}
