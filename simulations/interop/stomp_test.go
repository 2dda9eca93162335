//go:build interop

package interop

import (
	"os"
	"path/filepath"
	"testing"
)

// startSTOMP returns the addresses of a stand-alone broker's STOMP and HTTP listeners.
func startSTOMP(t *testing.T) (stomp, http string) {
	at := freeAddresses(t, 2)
	ferry := start(t, t.TempDir(), nil, absolute(t, *ferryProgram), "run", "--amqp", "off", "--mqtt", "off", "--stomp", at[0], "--http", at[1])
	ferry.awaitListener(t, at[1])
	return at[0], at[1]
}

func TestStompPy(t *testing.T) {
	address, _ := startSTOMP(t)
	run(t, []string{"STOMP_ADDRESS=" + address}, "", debianPython, "testdata/stomp_client.py")
}

func TestStompJS(t *testing.T) {
	modules := absolute(t, filepath.Dir(*rabbitRoot), "stompjs", "node_modules")
	if _, err := os.Stat(modules); err != nil {
		t.Skip("install.sh fetches @stomp/stompjs only where npm is installed")
	}
	_, address := startSTOMP(t)
	run(t, []string{"NODE_PATH=" + modules, "STOMP_URL=ws://" + address + "/ws"}, "", "node", "testdata/stomp_client.cjs")
}
