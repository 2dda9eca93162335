package gateway

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/socket"
)

const clientAddress = "192.0.2.7:1234"

type dialledFrom struct{ net.Conn }

func (dialledFrom) RemoteAddr() net.Addr { return address(clientAddress) }

// greeter says who serves the client and who the client is, and then echoes.
func greeter(name string) *Backend {
	return &Backend{
		Protocols: map[string]func(net.Conn){"echo": func(conn net.Conn) {
			go func() {
				defer conn.Close()
				fmt.Fprintln(conn, name, auth.Over(conn, "echo").Remote)
				_, _ = io.Copy(conn, conn)
			}()
		}},
		HTTP: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintln(w, name, r.RemoteAddr, r.Host, r.URL.RequestURI(), r.Header["X-Forwarded-For"], string(body))
		}),
	}
}

type machine struct {
	*Gateway
	echo, http *socket.Handoff
}

func withMachines(t *testing.T, test func(t *testing.T, a, b, c machine)) {
	synctest.Test(t, func(t *testing.T) {
		all := map[string]machine{}
		for _, name := range []string{"a", "b", "c"} {
			m := machine{echo: socket.NewHandoff(nil), http: socket.NewHandoff(nil), Gateway: New(Config{
				Standby: greeter("standby"), Listeners: name,
				Dial: func(_ context.Context, to string) (net.Conn, error) {
					near, far := net.Pipe()
					go all[to].ServePassed(t.Context(), far)
					return near, nil
				},
			})}
			defer m.Close()
			m.Serve("echo", m.echo)
			m.ServeHTTP(&http.Server{
				ConnContext: func(ctx context.Context, _ net.Conn) context.Context { return ctx }, ConnState: func(net.Conn, http.ConnState) {},
			}, []net.Listener{m.http})
			all[name] = m
		}
		test(t, all["a"], all["b"], all["c"])
	})
}

type client struct {
	t *testing.T
	net.Conn
	in *bufio.Reader
}

func dial(t *testing.T, listener *socket.Handoff) client {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	listener.Give(dialledFrom{far})
	return client{t, near, bufio.NewReader(near)}
}

func (c client) expect(want string) {
	c.t.Helper()
	if line, _ := c.in.ReadString('\n'); strings.TrimSpace(line) != want {
		c.t.Errorf("got %q, want %q", line, want)
	}
}

func (c client) ask(request, want string) {
	c.t.Helper()
	go func() { _, _ = io.WriteString(c, request) }()
	answer, err := http.ReadResponse(c.in, nil)
	if err != nil {
		c.t.Fatal(err)
	}
	if body, _ := io.ReadAll(answer.Body); !strings.HasPrefix(string(body), want) {
		c.t.Errorf("got %q, want %q", body, want)
	}
}

func TestAClientWaitsForAnElectionAndEndsWithItsLeader(t *testing.T) {
	withMachines(t, func(t *testing.T, a, b, c machine) {
		waiting := dial(t, b.echo)
		time.Sleep(leaderWait / 2)
		a.Lead(greeter("a"))
		b.Follow("a", 1)
		waiting.expect("a " + clientAddress)
		fmt.Fprintln(waiting, "hello")
		waiting.expect("hello")

		c.Lead(greeter("c"))
		b.Follow("c", 2) // a is frozen, and closes nothing
		waiting.expect("")
		dial(t, b.echo).expect("c " + clientAddress)
	})
}

func TestAClientOutlastsAMomentWithoutItsLeader(t *testing.T) {
	withMachines(t, func(t *testing.T, a, b, _ machine) {
		a.Lead(greeter("a"))
		b.Follow("a", 1)
		passed := dial(t, b.echo)
		passed.expect("a " + clientAddress)
		b.Follow("", 0)
		time.Sleep(goodbyeGrace / 2)
		b.Follow("a", 1)
		time.Sleep(goodbyeGrace)
		fmt.Fprintln(passed, "hello")
		passed.expect("hello")
		b.Follow("", 0)
		passed.expect("")
	})
}

func TestAClientIsNeverPassedOnTwice(t *testing.T) {
	withMachines(t, func(t *testing.T, a, b, c machine) {
		c.Lead(greeter("c"))
		a.Follow("c", 2)
		b.Follow("a", 1)
		dial(t, b.echo).expect("standby " + clientAddress)
	})
}

func TestAMinorityStopsMakingClientsWait(t *testing.T) {
	withMachines(t, func(t *testing.T, a, _, _ machine) {
		began := time.Now()
		dial(t, a.echo).expect("standby " + clientAddress)
		dial(t, a.echo).expect("standby " + clientAddress)
		if waited := time.Since(began); waited != leaderWait {
			t.Errorf("two clients waited %v", waited)
		}
	})
}

func TestRequestsReachEachLeaderAsTheyCame(t *testing.T) {
	withMachines(t, func(t *testing.T, a, b, c machine) {
		const request = "POST /x/a%2Fb?q=1;2 HTTP/1.1\r\nHost: hq\r\nConnection: X-Forwarded-For\r\nX-Forwarded-For: 192.0.2.9\r\nContent-Length: 2\r\n\r\nhi"
		const seen = " " + clientAddress + " hq /x/a%2Fb?q=1;2 [192.0.2.9] hi"
		a.Lead(greeter("a"))
		b.Follow("a", 1)
		web := dial(t, b.http)
		web.ask(request, "a"+seen)
		web.ask("GET /healthz HTTP/1.1\r\nHost: hq\r\n\r\n", "standby")
		web.ask("GET /api/v1/listeners HTTP/1.1\r\nHost: hq\r\n\r\n", `"b"`)
		time.Sleep(2 * idleUpstream)
		web.ask("GET / HTTP/1.1\r\nHost: hq\r\n\r\n", "a "+clientAddress+" hq / []")
		c.Lead(greeter("c"))
		b.Follow("c", 2)
		web.ask(request, "c"+seen)
		b.Lead(greeter("b"))
		web.ask(request, "b"+seen)
	})
}

type recorded struct {
	net.Conn
	io.Reader
}

func (r recorded) Read(into []byte) (int, error) { return r.Reader.Read(into) }

func FuzzReadPassed(f *testing.F) {
	f.Add([]byte(`{"protocol":"amqp","remote":"192.0.2.1:1","tls":{"chain":["AA=="]}}`))
	f.Add([]byte(`{"tls":{}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		c, err := readPassed(recorded{Reader: bytes.NewReader(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))})
		if err == nil && c.tls != nil && len(c.tls.VerifiedChains) > 0 && len(c.tls.VerifiedChains[0]) == 0 {
			t.Error("an empty chain counts as verified")
		}
	})
}
