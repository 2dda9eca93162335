package node_test

import (
	"fmt"
	"strings"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
)

func TestAValueThatFoundNoRoomIsFetchedOnceThereIsSome(t *testing.T) {
	if testing.Short() {
		t.Skip("it retains 256 MiB")
	}
	t.Parallel()
	n, s := start(t, sites("a", "b")+topicAcross)
	a, b := s[0], s[1]
	fill := func(key int, body string) {
		b.connect().publishWith("amq.direct", fmt.Sprint(key), rabbit.Table{"x-ferry-retain": true}, body)
	}
	for key := range 32 {
		fill(key, strings.Repeat("x", 8<<20-1024))
	}
	value := strings.Repeat("v", 64<<10)
	a.connect().retain("k", value)
	n.until("it is turned away", func() bool { return b.hasProblem("retained-full") })
	b.restart()
	equal(t, "still reported", b.hasProblem("retained-full"), true)
	fill(0, "")
	c := b.connect()
	n.until("it has been fetched", func() bool { return c.retained() == "k="+value })
}
