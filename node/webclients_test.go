package node_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
)

// stompClient speaks raw STOMP 1.2.
type stompClient struct {
	t         *testing.T
	conn      net.Conn
	in        *bufio.Reader
	connected map[string]string
}

func (s *site) stomp() *stompClient {
	socket, _, err := websocket.Dial(s.t.Context(), "ws://"+s.Status().Listeners.HTTP+"/ws", &websocket.DialOptions{Subprotocols: []string{"v12.stomp"}})
	check(s.t, err)
	s.t.Cleanup(func() { _ = socket.CloseNow() })
	return stompOver(s.t, textConn{websocket.NetConn(context.Background(), socket, websocket.MessageBinary), socket, new(bytes.Buffer)})
}

// textConn reads text and binary messages alike.
type textConn struct {
	net.Conn
	socket *websocket.Conn
	unread *bytes.Buffer
}

func (c textConn) Read(buffer []byte) (int, error) {
	if c.unread.Len() == 0 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_, message, err := c.socket.Read(ctx)
		if c.unread.Write(message); err != nil {
			return 0, err
		}
	}
	return c.unread.Read(buffer)
}

func stompOver(t *testing.T, conn net.Conn) *stompClient {
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	c := &stompClient{t: t, conn: conn, in: bufio.NewReader(conn)}
	c.send("CONNECT", map[string]string{"accept-version": "1.2"}, "")
	c.connected, _ = c.expect("CONNECTED")
	return c
}

func (c *stompClient) send(command string, headers map[string]string, body string) {
	c.t.Helper()
	for name, value := range headers {
		command += "\n" + name + ":" + value
	}
	_, err := io.WriteString(c.conn, command+"\ncontent-length:"+strconv.Itoa(len(body))+"\n\n"+body+"\x00")
	check(c.t, err)
}

func (c *stompClient) subscribe(destination string) *stompClient {
	c.t.Helper()
	c.send("SUBSCRIBE", map[string]string{"id": destination, "destination": destination, "receipt": "r"}, "")
	c.expect("RECEIPT")
	return c
}

func (c *stompClient) expect(command string) (headers map[string]string, body string) {
	c.t.Helper()
	var lines []string
	for line := ""; line != "\n"; lines = append(lines, line[:len(line)-1]) {
		var err error
		line, err = c.in.ReadString('\n')
		check(c.t, err)
	}
	headers = map[string]string{}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		headers[name] = value
	}
	count, _ := strconv.Atoi(headers["content-length"])
	rest := make([]byte, count+1)
	_, err := io.ReadFull(c.in, rest)
	check(c.t, err)
	equal(c.t, "the command, with "+headers["message"], lines[0], command)
	return headers, string(rest[:count])
}

// callAPI sends JSON to a route below /api/v1, and expects success.
func (s *site) callAPI(method, path string, body, answer any) {
	s.t.Helper()
	text, _ := json.Marshal(body)
	request, err := http.NewRequest(method, "http://"+s.Status().Listeners.HTTP+"/api/v1"+path, bytes.NewReader(bytes.TrimPrefix(text, []byte("null"))))
	check(s.t, err)
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	check(s.t, err)
	defer response.Body.Close()
	text, _ = io.ReadAll(response.Body)
	equal(s.t, path+" answered "+string(text), response.StatusCode, http.StatusOK)
	if answer != nil {
		decoder := json.NewDecoder(bytes.NewReader(text))
		decoder.UseNumber()
		check(s.t, decoder.Decode(answer))
	}
}
