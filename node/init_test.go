package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node"
	"github.com/ferrymq/ferry/topology"
)

// initSites runs Init, checks that each node.toml says what Init reported, and describes the folders.
func initSites(t *testing.T, out, sites string) (described []string) {
	t.Helper()
	network, problems := topology.Parse("net.toml", []byte("network = 'test'\n"+sites))
	if network == nil {
		t.Fatal(problems)
	}
	folders, err := node.Init(network, out)
	if err != nil {
		t.Fatal(err)
	}
	for _, folder := range folders {
		if config, err := node.LoadConfig(folder.Dir); err != nil || config.AMQP != folder.AMQP || config.MQTT != folder.MQTT || config.HTTP != folder.HTTP {
			t.Errorf("Init reported %+v, but the folder gives %+v, %v", folder, config, err)
		}
		described = append(described, strings.ReplaceAll(fmt.Sprintln(folder.Site, folder.Created, folder.AMQP, folder.MQTT, folder.HTTP), "127.0.0.1:", ""))
	}
	return described
}

func TestInitDealsPortsThatNeverClash(t *testing.T) {
	out := t.TempDir()
	got := initSites(t, out, "site.hub.address = '127.0.0.1:7400'\nsite.edge = {}\nsite.old = {}")
	if want := []string{"edge true 5672 1883 15672\n", "hub true 5673 1884 15673\n", "old true 5674 1885 15674\n"}; !slices.Equal(got, want) {
		t.Errorf("first run: got %q, want %q", got, want)
	}

	// The hub is moved by hand, "old" is retired but keeps its folder, and the new sites sort first.
	if err := os.WriteFile(filepath.Join(out, "hub", "node.toml"), []byte("amqp = '127.0.0.1:5675'\nmqtt = 'off'\nhttp = 'off'"), 0o644); err != nil {
		t.Fatal(err)
	}
	got = initSites(t, out, "site.hub.address = '127.0.0.1:7400'\nsite.edge = {}\nsite.a = {}\nsite.b.address = 'localhost:15676'")
	if want := []string{"a true 5673 1884 15673\n", "b true 5677 1888 15677\n", "edge false 5672 1883 15672\n", "hub false 5675 off off\n"}; !slices.Equal(got, want) {
		t.Errorf("second run: got %q, want %q", got, want)
	}
}

func TestInitKeepsDefaultPortsOnSeparateMachines(t *testing.T) {
	got := initSites(t, t.TempDir(), "site.hub.address = 'hub.example:7400'\nsite.edge = {}")
	if want := []string{"edge true 5672 1883 15672\n", "hub true 5672 1883 15672\n"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
