package oracle

import (
	"strings"
	"testing"

	"github.com/ferrymq/ferry/topology"
)

func TestOutsideEndsAreRefused(t *testing.T) {
	network, problems := topology.Parse("test.toml", []byte(base+
		`shovel = [{ from = { site = "a", exchange = "x" }, to = { site = "a", uri = "amqp://127.0.0.1:1", queue = "q" } }]`))
	if network == nil {
		t.Fatal(problems)
	}
	if _, err := New(network); err == nil || !strings.Contains(err.Error(), `"uri" setting on line 6`) {
		t.Errorf("got %v", err)
	}
}
