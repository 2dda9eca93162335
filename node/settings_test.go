package node_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func loadSettings(t *testing.T, text string) (node.Config, error) {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "node.toml"), []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
	return node.LoadConfig(dir)
}

func TestLoadConfigReadsEverySetting(t *testing.T) {
	c, err := loadSettings(t, "\ufefflisten = ':1'\r\nadvertise = '[::1]:2'\r\namqp = 'localhost:3'\r\nhttp = 'off'\r\nmqtt = 'off'\r\nstomp = 'off'\r\n")
	if err != nil || c.Listen != ":1" || c.Advertise != "[::1]:2" || c.AMQP != "localhost:3" || c.HTTP != "off" {
		t.Errorf("got %+v, %v", c, err)
	}
}

func TestLoadConfigReportsEveryMistakeWithItsLine(t *testing.T) {
	_, err := loadSettings(t, "ampq = 'off'\namqp = 5672\nhttp = ':99999'\nmqtt_refused_filters = ['#', 'a+']\nadvertise = '0.0.0.0:7400'\nlisten = '7400'\n")
	if err == nil {
		t.Fatal("no error")
	}
	for _, want := range []string{
		`node.toml:1: unknown key "ampq"`, `node.toml:2: "amqp" must be text`, `node.toml:3: http cannot be ":99999"`,
		"node.toml:4: \"a+\" is not a topic filter", "node.toml:5: advertise cannot be", "node.toml:6: listen cannot be",
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("missing %q in:\n%v", want, err)
		}
	}
}
