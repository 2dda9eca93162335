package stomp

import (
	"strings"
	"testing"
)

func TestTheRefusalOfABadConnectDoesNotRepeatThePassword(t *testing.T) {
	for _, line := range []string{"passcode:hunter2\x00", "passcode=hunter2", ":hunter2"} {
		_, err := parserOf([]byte("CONNECT\nlogin:ann\n"+line+"\n\n\x00"), 1, v10).next()
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), "header line 2") {
			t.Errorf("%q: %v", line, err)
		}
	}
}
