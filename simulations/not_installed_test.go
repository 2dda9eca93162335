package simulations

import (
	"os"
	"path/filepath"
	"testing"
)

func TestASiteThatJoinsLateGetsWhatWasHeldForIt(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"network.toml": `network = "late"
site = { hub.address = "hub.example:7400", shop = {} }
queue = [{ name = "news", at = "shop", bind = [{ exchange = "amq.fanout" }] }]
federation = [{ exchange = "amq.fanout", from = "hub", to = "shop" }]`,
		"late.toml": `topology = "network.toml"
duration = "3m"
publish = [{ at = "hub", exchange = "amq.fanout", rate = "1/s" }]
consume = [{ queue = "news" }]
fault = [{ start = "0s", for = "2m", isolate = "shop" }]
expect = { held = 0, dropped = 0 }`,
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s, err := Load(filepath.Join(dir, "late.toml"))
	mustPass(t, s, err, 1)
}
