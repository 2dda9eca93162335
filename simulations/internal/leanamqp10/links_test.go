package leanamqp10

import (
	"net"
	"strconv"
	"testing"

	"github.com/ferrymq/ferry/node"
)

func TestMessagesPassThroughANodeInOrder(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	site, err := node.Start(node.Config{Dir: t.TempDir(), Standalone: true, AMQP: "127.0.0.1:0", HTTP: "off"})
	check(err)
	defer site.Close()
	connect := func() net.Conn {
		socket, err := net.Dial("tcp", site.Status().Listeners.AMQP)
		check(err)
		return socket
	}
	const count = 5000 // more than one grant of credit
	sender, err := NewSender(connect(), "guest", "guest", "q", 1000)
	check(err)
	for i := range count {
		check(sender.Publish([]byte(strconv.Itoa(i))))
	}
	check(sender.Flush())
	sender.Close()
	receiver, err := NewReceiver(connect(), "guest", "guest", "q", 100, 30)
	check(err)
	for i := range count {
		body, err := receiver.Next()
		if check(err); string(body) != strconv.Itoa(i) {
			t.Fatalf("message %d is %q", i, body)
		}
	}
	receiver.Close()
	if q := site.Status().Queues[0]; q.Ready+q.Unacked != 0 {
		t.Errorf("the queue is not empty: %+v", q)
	}
}

func FuzzCut(f *testing.F) {
	f.Add([]byte(list(flow, number(7), null, list(accepted), variable(0xb1, "text"))))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, rest := cutField(data); len(data) > 0 && len(rest) >= len(data) {
			t.Errorf("no progress in %x", data)
		}
	})
}
