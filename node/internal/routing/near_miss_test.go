package routing

import (
	"maps"
	"testing"

	"github.com/ferrymq/ferry/node/internal/props"
)

func TestNearMisses(t *testing.T) {
	var given props.Table
	for _, name := range []string{"x-max-lenght", "message-ttl", "x-max-length", "x-myapp-owner", "x-queue-mode", "owner"} {
		given = given.Set(name, true)
	}
	want := map[string]string{"x-max-lenght": "x-max-length", "message-ttl": "x-message-ttl"}
	if got := maps.Collect(KeepArguments(given).NearMisses(QueueArgumentNames)); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
