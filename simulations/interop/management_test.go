//go:build interop

package interop

import (
	"path/filepath"
	"strings"
	"testing"
)

// TestRabbitmqadmin uses the tool that comes with RabbitMQ's management plugin.
func TestRabbitmqadmin(t *testing.T) {
	found, err := filepath.Glob(absolute(t, *rabbitRoot, "lib/rabbitmq/plugins/rabbitmq_management-*/priv/www/cli/rabbitmqadmin"))
	if must(t, err); len(found) == 0 {
		t.Skip("this RabbitMQ has no rabbitmqadmin")
	}
	dir, address := t.TempDir(), freeAddresses(t, 1)[0]
	start(t, dir, nil, absolute(t, *ferryProgram), "run", "--amqp", "off", "--mqtt", "off", "--http", address).awaitListener(t, address)
	host, port, _ := strings.Cut(address, ":")
	file := filepath.Join(dir, "definitions.json")
	for _, step := range [][2]string{
		{"declare exchange name=orders type=topic", "declared"},
		{`declare queue name=new arguments={"x-max-length":5}`, "declared"},
		{"declare binding source=orders destination=new routing_key=order.#", "declared"},
		{"publish exchange=orders routing_key=order.1 payload=hello", "Message published\n"},
		{"publish routing_key=nowhere payload=hello", "NOT routed"},
		{"list queues", "new\t1"},
		{"list exchanges", "orders\ttopic"},
		{"list bindings", "orders\tnew\torder.#"},
		{"list vhosts", "/\t1"},
		{"list nodes", "standalone"},
		{"list connections", "No items"},
		{"show overview", "standalone"},
		{"get queue=new", "hello"},
		{"purge queue name=new", "purged"},
		{"export " + file, "Exported"},
		{"delete binding source=orders destination=new destination_type=queue properties_key=order.%23", "deleted"},
		{"delete queue name=new", "deleted"},
		{"delete exchange name=orders", "deleted"},
		{"import " + file, "Uploaded"},
		{"list bindings", "orders\tnew\torder.#"},
	} {
		arguments := append([]string{found[0], "--host", host, "--port", port, "--format", "tsv"}, strings.Fields(step[0])...)
		if output := run(t, []string{"HOME=" + dir}, "", "python3", arguments...); !strings.Contains(output, step[1]) {
			t.Errorf("%s printed %q, want %q", step[0], output, step[1])
		}
	}
}
