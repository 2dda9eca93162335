//go:build interop

package interop

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology/password"
)

// managementAPI is the address of a broker's management API.
type managementAPI string

func (api managementAPI) call(t *testing.T, method, path, body string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+string(api)+"/api/"+path, strings.NewReader(body))
	must(t, err)
	request.SetBasicAuth("guest", "guest")
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if must(t, err); response.StatusCode >= http.StatusBadRequest {
		t.Errorf("%s %s %.300s at %s: %d %s", method, path, body, api, response.StatusCode, answer)
	}
	return string(answer)
}

// declared gives the fields by which a tool such as Terraform decides whether to make something anew.
func (api managementAPI) declared(t *testing.T, path string) (fields map[string]any) {
	t.Helper()
	must(t, json.Unmarshal([]byte(api.call(t, "GET", path+"?columns=type,durable,auto_delete,arguments", "")), &fields))
	return fields
}

// startManagedFerry runs site "a" of a topology, or a stand-alone broker if there is none.
func startManagedFerry(t *testing.T, source string) managementAPI {
	t.Helper()
	dir, address, ferry := t.TempDir(), freeAddresses(t, 1)[0], absolute(t, *ferryProgram)
	arguments := []string{"run", "--amqp", "off", "--mqtt", "off", "--http", address}
	if source != "" {
		must(t, os.WriteFile(filepath.Join(dir, "network.toml"), []byte(source), 0o600))
		run(t, nil, "", ferry, "init", filepath.Join(dir, "network.toml"), "--out", filepath.Join(dir, "net"))
		arguments = append(arguments, filepath.Join(dir, "net", "a"), "--listen", "127.0.0.1:0")
	}
	start(t, dir, nil, ferry, arguments...).awaitListener(t, address)
	return managementAPI(address)
}

// sharedDeclarations are some that both brokers take, by their paths.
var sharedDeclarations = map[string]string{
	"exchanges/%2F/plain":  `{"type":"topic","durable":true}`,
	"exchanges/%2F/marked": `{"type":"direct","durable":true,"arguments":{"alternate-exchange":"absent","shard":3}}`,
	"queues/%2F/plain":     `{"durable":true}`,
	"queues/%2F/zero":      `{"durable":true,"arguments":{"x-message-ttl":0,"x-max-priority":0,"x-dead-letter-exchange":"plain","x-dead-letter-routing-key":""}}`,
	"queues/%2F/tuned":     `{"durable":true,"arguments":{"x-queue-mode":"lazy","x-overflow":"reject-publish","x-single-active-consumer":false,"shard":3}}`,
	"queues/%2F/capped":    `{"durable":true,"arguments":{"x-max-length":1000}}`,
	"queues/%2F/quorum":    `{"durable":true,"arguments":{"x-queue-type":"quorum"}}`,
	"queues/%2F/patient":   `{"durable":true,"arguments":{"x-queue-type":"quorum","x-delivery-limit":-1,"x-max-length":5,"x-overflow":"reject-publish-dlx"}}`,
	"queues/%2F/stream":    `{"durable":true,"arguments":{"x-queue-type":"stream","x-max-age":"1M","x-stream-max-segment-size-bytes":1048576}}`,
}

func TestDefinitions(t *testing.T) {
	rabbit := startManagedRabbit(t)
	for path, body := range sharedDeclarations {
		rabbit.call(t, "PUT", path, body)
	}
	declaresAlike := func(t *testing.T, ferry managementAPI) {
		for path, body := range sharedDeclarations {
			ferry.call(t, "PUT", path, body)
			if got, want := ferry.declared(t, path), rabbit.declared(t, path); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: Ferry shows %v, and RabbitMQ %v", path, got, want)
			}
		}
	}
	t.Run("arguments echo alike", func(t *testing.T) { declaresAlike(t, startManagedFerry(t, "")) })

	t.Run("an import takes and echoes what was exported", func(t *testing.T) {
		rabbit.call(t, "PUT", "policies/%2F/cap", `{"pattern":"^capped$","apply-to":"queues","definition":{"max-length":10,"message-ttl":5000}}`)
		file := filepath.Join(t.TempDir(), "a.json")
		must(t, os.WriteFile(file, []byte(rabbit.call(t, "GET", "definitions", "")), 0o600))
		ferry := startManagedFerry(t, run(t, nil, "", absolute(t, *ferryProgram), "import", "rabbitmq", "a="+file))
		for path := range sharedDeclarations {
			ferry.declared(t, path) // the topology has made it
		}
		declaresAlike(t, ferry)
	})

	t.Run("RabbitMQ takes an export", func(t *testing.T) {
		hash, err := password.Hash("guest")
		must(t, err)
		ferry := startManagedFerry(t, fmt.Sprintf(exportedTopology, hash, hash))
		// Ferry takes most arguments on any type of queue.
		for _, queueType := range []string{"classic", "quorum", "stream"} {
			for name, value := range argumentValues {
				ferry.call(t, "PUT", "queues/%2F/"+queueType+"-"+name, fmt.Sprintf(`{"durable":true,"arguments":{"x-queue-type":%q,%q:%s}}`, queueType, name, value))
			}
		}
		rabbit.call(t, "POST", "definitions/%2F", ferry.call(t, "GET", "definitions/%2F", ""))
		var export map[string]any
		must(t, json.Unmarshal([]byte(ferry.call(t, "GET", "definitions", "")), &export))
		for _, user := range export["users"].([]any) {
			if user := user.(map[string]any); user["name"] == "guest" {
				user["name"] = "visitor" // or the import would lock this test out
			}
		}
		whole, err := json.Marshal(export)
		must(t, err)
		rabbit.call(t, "POST", "definitions", string(whole))
		for _, path := range []string{"queues/%2F/jobs", "queues/%2F/log", "exchanges/%2F/sales"} {
			if got, want := rabbit.declared(t, path), ferry.declared(t, path); !reflect.DeepEqual(got, want) {
				t.Errorf("%s: RabbitMQ made %v of %v", path, got, want)
			}
		}
		for _, path := range []string{"users/till", "permissions/shop/till", "queues/shop/urgent", "bindings/%2F/e/sales/q/jobs/sale.%23"} {
			rabbit.call(t, "GET", path, "")
		}
	})
}

var argumentValues = map[string]string{
	"x-queue-version": "2", "x-queue-master-locator": `"min-masters"`, "x-queue-leader-locator": `"balanced"`,
	"x-ha-policy": `"all"`, "x-quorum-initial-group-size": "1", "x-quorum-target-group-size": "1", "x-initial-cluster-size": "1",
	"x-dead-letter-strategy": `"at-most-once"`, "x-max-in-memory-length": "1", "x-max-in-memory-bytes": "1",
	"x-stream-max-segment-size-bytes": "1048576", "x-stream-filter-size-bytes": "32", "x-durability": `"sync"`, "x-dedupe": "true",
}

const exportedTopology = `
network = "exported"
site.a = {}
user = [
  { name = "guest", role = "admin", password_hash = %q, configure = ".*", write = ".*", read = ".*" },
  { name = "till", vhost = "shop", password_hash = %q, write = "^sales$" },
]
exchange = [{ name = "sales", type = "topic", alternate = "amq.fanout", dedupe = true }]
queue = [
  { name = "jobs", type = "quorum", ttl = "1h", expires = "1d", delivery_limit = 3, max_length = 9, dead_letter = "sales", bind = { exchange = "sales", key = "sale.#" } },
  { name = "log", type = "stream", max_age = "7d", max_bytes = "1GB", bind = { exchange = "amq.headers", headers = { a = 1 }, match = "any" } },
  { name = "retries", delivery_limit = 3, max_priority = 5, dispatch = "random", group_by = "user", bind = { exchange = "sales", where = "a > 1" } },
  { name = "urgent", vhost = "shop", type = "quorum", max_priority = 5, single_active_consumer = true },
  { name = "lazy", type = "quorum", client_arguments = { x-queue-mode = "lazy" } },
]
`
