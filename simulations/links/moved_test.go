package links

import (
	"bytes"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestAHubThatKeepsMovingIsFoundOverQUICAndNotAtItsOldAddress(t *testing.T) {
	t.Parallel()
	var log bytes.Buffer
	simulate(t, pair(""), func(f *fleet) {
		hub := f.sites["hub"]
		f.sites["edge"].config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		f.start()
		f.await(time.Second, "quic")
		for move := range 3 {
			time.Sleep(2 * time.Second)
			hub.crash()
			address := fmt.Sprintf("hub%d.example:7400", move)
			hub.host, hub.config.Advertise = f.wan.AddHost("hub", address, 0), address
			f.start()
			moved := strings.Replace(pair(""), "hub.example:7400", address, 1)
			f.apply("hub", moved)
			f.apply("edge", moved)
			f.within(20*time.Second, "the edge finds the hub", func() bool { return f.link("hub").State == "up" })
			if f.reports("hub", "tcp-fallback") {
				f.Errorf("after move %d the link is on TCP, although UDP works", move+1)
			}
		}
	})
	if strings.Contains(log.String(), "address=hub.example:7400") {
		t.Errorf("the old address was taken for a new one:\n%s", &log)
	}
}
