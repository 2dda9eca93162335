package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const withShip = "network = 'n'\nsite = { hub.address = 'hub.example:7400', shop = {}, ship.offline = '3d' }\nqueue = [{ name = 'q' }]\n"

func TestOfflineIsReadAndCompared(t *testing.T) {
	before := mustParse(t, withShip)
	ship, _ := before.Site("ship")
	equal(t, ship.Offline, 72*time.Hour)
	equal(t, fmt.Sprint(Diff(before, mustParse(t, strings.Replace(withShip, "3d", "12h", 1)))), "[change site ship: offline 12h (was 3d)]")
	for _, bad := range []string{"'0s'", "'soon'", "3", "true"} {
		if network, _ := Parse("test.toml", []byte(strings.Replace(withShip, "'3d'", bad, 1))); network != nil {
			t.Errorf("offline = %s was accepted", bad)
		}
	}
}

func TestCheckComparesOfflineWithTheLimits(t *testing.T) {
	shovel := func(from, to, backlog string) string {
		return fmt.Sprintf("shovel = [{ from = { site = %q, queue = 'q' }, to = { site = %q, queue = 'q' }, backlog = { %s } }]", from, to, backlog)
	}
	for rule, want := range map[string]string{
		shovel("ship", "hub", "max_age = '1d'"):                     `"ship" may be offline for 3d, and this backlog's max_age drops messages after 1d`,
		shovel("hub", "ship", "max_age = '1d'"):                     "max_age",
		shovel("ship", "hub", "max_bytes = '1MB'"):                  "max_bytes",
		"limit = [{ disk = '2MB' }]":                                "disk limit",
		"limit = [{ disk = '2MB', at = 'shop' }]":                   "",
		shovel("ship", "hub", "max_age = '3d', max_bytes = '1GB'"):  "",
		shovel("ship", "hub", "max_bytes = '1MB', keep = 'latest'"): "",
		shovel("shop", "hub", "max_age = '1d'"):                     "",
	} {
		warnings := mustParse(t, withShip+rule).Warnings()
		if len(warnings) != min(len(want), 1) || !strings.Contains(fmt.Sprint(warnings), want) {
			t.Errorf("%s: want %q, got %v", rule, want, warnings)
		}
	}
}
