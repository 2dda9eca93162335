package main

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestImportReadsFerrysOwnExport(t *testing.T) {
	t.Parallel()
	const definitions = `{
		"exchanges": [{"name": "late", "durable": true, "type": "x-delayed-message", "arguments": {"x-delayed-type": "topic", "x-dedupe": true}}],
		"queues": [
			{"name": "q", "durable": true, "arguments": {"x-message-ttl": 60000, "x-dispatch": "random", "x-durability": "relaxed", "x-delivery-limit": 3}},
			{"name": "s", "durable": true, "arguments": {"x-queue-type": "stream", "x-max-age": "2h"}}],
		"bindings": [{"source": "late", "destination": "q", "destination_type": "queue", "routing_key": "#", "where": "total > 10"}]}`
	site, err := node.Start(node.Config{Dir: t.TempDir(), Standalone: true, AMQP: "off", HTTP: "127.0.0.1:0"})
	if err != nil {
		t.Fatal(err)
	}
	defer site.Close()
	var export []byte
	for _, method := range []string{http.MethodPost, http.MethodGet} {
		request, _ := http.NewRequest(method, "http://"+site.Status().Listeners.HTTP+"/api/definitions", strings.NewReader(definitions))
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		export, err = io.ReadAll(response.Body)
		if response.Body.Close(); err != nil || response.StatusCode >= 300 {
			t.Fatal(err, string(export))
		}
	}
	path := filepath.Join(t.TempDir(), "hub.json")
	if err := os.WriteFile(path, export, 0o600); err != nil {
		t.Fatal(err)
	}
	imported := ferry(t, "import", "rabbitmq", "hub="+path).exits(0).prints("delayed = true", "dedupe = true", `ttl = "1min"`, `dispatch = "random"`,
		`durability = "relaxed"`, "delivery_limit = 3", `max_age = "2h"`, `where = "total > 10"`)
	if strings.Contains(imported.stdout.String(), "Left out") {
		t.Errorf("something is left out: %s", imported)
	}
}

func TestRunLogsAsJSON(t *testing.T) {
	t.Parallel()
	ferry(t, "run", t.TempDir(), "--log-format", "xml").exits(2).logs("text or json")
	p := ferry(t, "run", "--amqp", "off", "--http", "off").with("FERRY_LOG_FORMAT=json")
	p.Dir = t.TempDir()
	p.start().awaitOutput(&p.stderr, `"msg":"serving"`)
	for line := range strings.Lines(p.signal(syscall.SIGTERM).exits(0).stderr.String()) {
		var record struct{ Level *slog.Level }
		if err := json.Unmarshal([]byte(line), &record); err != nil || record.Level == nil {
			t.Errorf("%q is no record: %v", line, err)
		}
	}
}
