package pipe

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"
)

func TestConnection(t *testing.T) {
	for name, test := range map[string]struct {
		act  func(l *Listener, client net.Conn) error
		text string
		err  error
	}{
		"close keeps what was written": {func(_ *Listener, client net.Conn) error { return client.Close() }, "hello", nil},
		"sever discards it":            {func(l *Listener, _ net.Conn) error { l.Sever(); return nil }, "", net.ErrClosed},
		"pause holds it back":          {func(l *Listener, _ net.Conn) error { l.Pause(true); return nil }, "", os.ErrDeadlineExceeded},
		"resume lets it go": {func(l *Listener, _ net.Conn) error {
			l.Pause(true)
			time.AfterFunc(time.Second, func() { l.Pause(false) })
			return nil
		}, "hello", os.ErrDeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := Listen()
				client, dialErr := l.Dial()
				server, acceptErr := l.Accept()
				_, writeErr := io.WriteString(client, "hello")
				if err := errors.Join(dialErr, acceptErr, writeErr, server.SetDeadline(time.Now().Add(time.Minute)), test.act(l, client)); err != nil {
					t.Fatal(err)
				}
				if text, err := io.ReadAll(server); string(text) != test.text || !errors.Is(err, test.err) {
					t.Errorf("read %q, %v", text, err)
				}
				if !server.RemoteAddr().(*net.TCPAddr).IP.IsLoopback() {
					t.Errorf("the client comes from %v", server.RemoteAddr())
				}
			})
		})
	}
}
