package node_test

import (
	"bufio"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/paho"
)

func TestLosingAnExchangeEndsItsSubscribersOnEveryProtocol(t *testing.T) {
	t.Parallel()
	reading := func(pattern string) string {
		return sites("a") + userEntry("ann", "configure = '.*'\nwrite = '.*'\nread = '"+pattern+"'")
	}
	_, all := start(t, reading(".*"))
	s := all[0]
	address := s.Status().Listeners.HTTP

	c := s.logIn("ann")
	private, err := c.QueueDeclare("", false, false, true, false, nil)
	check(t, err)
	check(t, c.QueueBind(private.Name, "#", "amq.topic", false, nil))
	cancelled := c.NotifyCancel(make(chan string, 1))
	c.consume(private.Name, 1)

	device, _, err := s.deviceWith(&paho.Connect{ClientID: "d", CleanStart: true, UsernameFlag: true, Username: "ann", PasswordFlag: true, Password: []byte(testPassword)})
	check(t, err)
	device.listen("$share/g/#")

	socket, _, err := websocket.Dial(t.Context(), "ws://"+address+"/stomp", nil)
	check(t, err)
	defer func() { _ = socket.CloseNow() }()
	conn := websocket.NetConn(t.Context(), socket, websocket.MessageText)
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	stomp := &stompClient{t: t, conn: conn, in: bufio.NewReader(conn)}
	stomp.send("CONNECT", map[string]string{"accept-version": "1.2", "login": "ann", "passcode": testPassword}, "")
	stomp.expect("CONNECTED")
	stomp.subscribe("/topic/#")

	web := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	stream, err := web.Get("http://ann:" + testPassword + "@" + address + "/api/v1/exchanges/amq.topic/events")
	check(t, err)
	defer stream.Body.Close()

	s.apply(reading(`^(?!amq\.topic$).*`), false)
	next(t, cancelled)
	says(t, stomp.refusal(), "may no longer be read")
	events, err := io.ReadAll(stream.Body)
	check(t, err)
	says(t, string(events), "event: end", "may no longer be read")
	select {
	case <-device.Done():
	case <-time.After(patience):
		t.Error("the MQTT client is still connected")
	}
	c.publish("amq.topic", "k", "secret")
	equal(t, "messages in the exclusive queue", s.queue(private.Name).Ready, 0)
}
