package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const londonExport = "london=internal/rabbitmq/testdata/london.json"

func TestImportedTopologyPassesTheCheck(t *testing.T) {
	t.Parallel()
	imported := ferry(t, "import", "rabbitmq", londonExport, "shop=internal/rabbitmq/testdata/shop.json", "--network", "retail", "--host", "london=10.0.0.1").
		exits(0).prints(`address = "10.0.0.1:7400"`, `#   exchange "shards" at london`).logs(`exchange "shards" at london`)
	path := filepath.Join(t.TempDir(), "imported.toml")
	if err := os.WriteFile(path, []byte(imported.stdout.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	ferry(t, "check", path).exits(0).prints(`network "retail", 2 sites, 0 warnings`)
}

func TestImportRefusesMistakes(t *testing.T) {
	t.Parallel()
	for line, want := range map[string]string{
		"kafka":                                     "ferry import rabbitmq",
		"rabbitmq":                                  "SITE=FILE is missing",
		"rabbitmq london.json":                      "argument 1 is not SITE=FILE",
		"rabbitmq a=http://u:SECRET@localhost/":     "saved export",
		"rabbitmq a/" + londonExport:                "site name",
		"rabbitmq --host hub=x " + londonExport:     `"hub", which has no export`,
		"rabbitmq --vhost a.json=v " + londonExport: "FILE=VHOST",
		"rabbitmq --host london=amqp://u:SECRET@localhost " + londonExport: "HOST or HOST:PORT",
	} {
		p := ferry(t, strings.Fields("import "+line)...).exits(2).logs(want).printsOnly("")
		if strings.Contains(p.stderr.String(), "SECRET") {
			t.Errorf("a password leaks: %s", p)
		}
	}
	ferry(t, "import", "rabbitmq", "a=absent.json").exits(1).logs("absent.json").printsOnly("")
}
