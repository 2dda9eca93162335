package links

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
	"time"
)

func TestAnOutageAndAFlappingLinkDoNotFloodTheLog(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const flaps = 60
	var log bytes.Buffer
	simulate(t, pair(""), func(f *fleet) {
		f.sites["edge"].config.Logger = slog.New(slog.NewTextHandler(&log, nil))
		f.start()
		f.await(time.Minute, "quic")
		outage := func(length time.Duration) {
			heal := f.change(cut)
			time.Sleep(length)
			heal()
			f.within(time.Minute, "the link is up", func() bool { return f.link("edge").State == "up" })
		}
		outage(time.Hour)
		for range flaps {
			outage(30 * time.Second)
		}
		if drops := f.link("edge").Drops; drops < flaps {
			f.Fatalf("the link went down only %d times", drops)
		}
	})
	// Each flap has at least two lines to tell.
	if lines := strings.Count(log.String(), "\n"); lines > flaps || !strings.Contains(log.String(), " repeated=") {
		t.Errorf("the log has %d lines:\n%s", lines, &log)
	} else {
		t.Logf("%d lines", lines)
	}
}
