package node_test

import (
	"bufio"
	"cmp"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	rabbit "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/node"
)

const (
	testPassword = "test12"
	testHash     = "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"
	allRights    = "configure = '.*'\nwrite = '.*'\nread = '.*'"
)

func userEntry(name, more string) string {
	return "\n[[user]]\nname = '" + name + "'\npassword_hash = '" + testHash + "'\n" + more + "\n"
}

func (s *site) open(config rabbit.Config, url string) *client {
	s.t.Helper()
	connection, err := rabbit.DialConfig(url, config)
	check(s.t, err)
	s.t.Cleanup(func() { _ = connection.Close() })
	channel, err := connection.Channel()
	check(s.t, err)
	check(s.t, channel.Confirm(false))
	return &client{channel, connection, s, s.t}
}

func (s *site) logIn(user string) *client {
	s.t.Helper()
	return s.open(rabbit.Config{}, "amqp://"+user+":"+testPassword+"@"+s.Status().Listeners.AMQP)
}

// configured runs a lone broker with these settings in its folder.
func configured(t *testing.T, dir, settings string) *site {
	t.Helper()
	writeFile(t, dir, "node.toml", "amqp = '127.0.0.1:0'\nhttp = '127.0.0.1:0'\n"+settings)
	config, err := node.LoadConfig(dir)
	check(t, err)
	config.Standalone = true
	s := &site{t: t, network: &network{t: t}, dir: dir}
	s.Node, err = node.Start(config)
	check(t, err)
	t.Cleanup(s.stop)
	return s
}

// statusOf sends a GET with pairs of header names and values.
func statusOf(t *testing.T, via *http.Client, url string, headers ...string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host, request.Close = request.Header.Get("Host"), true
	response, err := cmp.Or(via, http.DefaultClient).Do(request)
	check(t, err)
	check(t, response.Body.Close())
	return response.StatusCode
}

func TestUsersChangeWithTheTopology(t *testing.T) {
	t.Parallel()
	base := sites("a") + "queue = [{ name = 'q' }]\n"
	_, s := start(t, base)
	a := s[0]
	guestGone := a.connect().connection.NotifyClose(make(chan *rabbit.Error, 1))
	a.apply(base+userEntry("ann", allRights)+userEntry("bob", allRights), false)
	expectCode(t, next(t, guestGone), rabbit.ConnectionForced, "now has users")

	ann, bobGone := a.logIn("ann"), a.logIn("bob").connection.NotifyClose(make(chan *rabbit.Error, 1))
	cancelled := ann.NotifyCancel(make(chan string, 1))
	ann.consume("q", 1)
	a.apply(base+userEntry("ann", "write = '^amq.default$'"), false)
	expectCode(t, next(t, bobGone), rabbit.ConnectionForced, "has been removed")
	next(t, cancelled)
	ann.publish("", "q", "still allowed")
	_, _, err := ann.Get("q", true)
	expectCode(t, err, rabbit.AccessRefused, "read access to queue 'q' in vhost '/' refused for user 'ann'")
}

func TestOnlyARequestOpensTheWayBack(t *testing.T) {
	t.Parallel()
	n, s := start(t, sites("a", "b")+strings.Replace(serviceAtB, "queue = [", "queue = [{ name = 'answers' }, { name = 'payments' }, ", 1)+
		userEntry("asker", "write = '^ask$'\nread = '^answers$'")+userEntry("worker", "write = '^amq.default$'\nread = '^requests$'")+
		userEntry("mute", "read = '^requests$'"))
	asker, worker := s[0].logIn("asker"), s[1].logIn("worker")
	asker.ask("answers", "fair")
	fair := worker.take("requests")
	asker.ask("payments", "through a queue that is not the asker's")
	asker.ask("amq.reply.a/0/payments", "through an address that it made up")
	addresses := []string{
		worker.take("requests").ReplyTo, worker.take("requests").ReplyTo, "amq.reply.a/payments", "amq.reply.a//payments",
		strings.Replace(fair.ReplyTo, "answers", "payments", 1), strings.Replace(fair.ReplyTo, ".a/", ".b/", 1),
	}
	returns := worker.NotifyReturn(make(chan rabbit.Return, len(addresses)))
	for _, address := range addresses {
		check(t, worker.Publish("", address, true, false, rabbit.Publishing{}))
		equal(t, "returned", next(t, returns).RoutingKey, address)
	}
	mute := s[1].logIn("mute")
	closed := mute.NotifyClose(make(chan *rabbit.Error, 1))
	check(t, mute.Publish("", fair.ReplyTo, false, false, rabbit.Publishing{}))
	expectCode(t, next(t, closed), rabbit.AccessRefused, "amq.default")

	s[1].restart()
	s[1].logIn("worker").send("", fair.ReplyTo, rabbit.Publishing{Body: []byte("answer"), Headers: rabbit.Table{"CC": []any{"payments"}}})
	n.settle()
	answer := asker.take("answers")
	equal(t, "answer", []any{string(answer.Body), answer.Headers["CC"]}, "[answer <nil>]")
	equal(t, "payments", s[0].queue("payments").Ready+s[1].queue("payments").Ready, 0)
}

func TestRolesAndVhostsOfAStandaloneBroker(t *testing.T) {
	t.Parallel()
	s := configured(t, t.TempDir(), "stomp = '127.0.0.1:0'"+userEntry("client", allRights)+userEntry("client", "vhost = 'shop'\n"+allRights)+
		userEntry("monitor", "role = 'monitor'")+userEntry("admin", "role = 'admin'"))
	listeners := s.Status().Listeners
	for user, want := range map[string]string{"": "[200 401 401 401]", "client": "[200 200 403 403]", "monitor": "[200 200 200 403]", "admin": "[200 200 200 400]"} {
		var got []int
		for _, path := range []string{"/healthz", "/api/v1/listeners", "/api/v1/status", "/api/v1/topology"} {
			got = append(got, statusOf(t, nil, "http://"+strings.TrimPrefix(user+":"+testPassword+"@", ":"+testPassword+"@")+listeners.HTTP+path))
		}
		equal(t, "statuses of "+user, got, want)
	}
	s.open(rabbit.Config{Vhost: "shop"}, "amqp://client:"+testPassword+"@"+listeners.AMQP).declare("q", nil)
	_, err := rabbit.DialConfig("amqp://admin:"+testPassword+"@"+listeners.AMQP, rabbit.Config{Vhost: "shop"})
	expectCode(t, err, rabbit.NotAllowed, "access to vhost 'shop' refused")

	// A STOMP client sends the name that it dialled, and the answer must not tell whether that is a vhost.
	for host, want := range map[string]string{"localhost": "CONNECTED\n", "shop": "CONNECTED\n", "/shop": "ERROR\n"} {
		conn, err := net.Dial("tcp", listeners.STOMP)
		check(t, err)
		_, err = io.WriteString(conn, "CONNECT\nhost:"+host+"\nlogin:admin\npasscode:"+testPassword+"\n\n\x00")
		check(t, err)
		answer, _ := bufio.NewReader(conn).ReadString('\n')
		check(t, conn.Close())
		equal(t, host, answer, want)
	}
}

func TestAWebPageOfAnotherOriginIsNotGuest(t *testing.T) {
	t.Parallel()
	address := standalone(t).Status().Listeners.HTTP
	for _, c := range []struct {
		headers []string
		want    int
	}{
		{nil, 200},
		{[]string{"Origin", "http://" + address}, 200},
		{[]string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, 200},
		{[]string{"Origin", "http://127.0.0.1:1"}, 403},
		{[]string{"Origin", "null"}, 403},
		{[]string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "script"}, 403},
		{[]string{"Host", "rebound.example", "Origin", "http://rebound.example"}, 401},
		{[]string{"X-Forwarded-For", "192.0.2.1"}, 401},
	} {
		equal(t, strings.Join(c.headers, " "), statusOf(t, nil, "http://"+address+"/api/v1/status", c.headers...), c.want)
	}
	for _, c := range [][3]string{{"", "http://" + address, "CONNECTED"}, {"", "http://other.example", "ERROR"}, {"rebound.example", "http://rebound.example", "ERROR"}} {
		conn, _, err := websocket.Dial(t.Context(), "ws://"+address+"/ws", &websocket.DialOptions{Host: c[0], HTTPHeader: http.Header{"Origin": {c[1]}}})
		check(t, err)
		check(t, conn.Write(t.Context(), websocket.MessageText, []byte("CONNECT\n\n\x00")))
		_, answer, err := conn.Read(t.Context())
		check(t, err)
		_ = conn.CloseNow()
		equal(t, "a WebSocket from "+c[1], strings.Fields(string(answer))[0], c[2])
	}
}

func TestAccessSettingsThatCouldNotWorkAreRefused(t *testing.T) {
	t.Parallel()
	for settings, want := range map[string]string{
		"amqps = '127.0.0.1:0'": "needs a certificate",
		"tls_cert = 'a.pem'":    "no TLS listener",
		"https = '127.0.0.1:0'\ntls_cert = 'a'\ntls_key = 'b'":                               "load the TLS certificate",
		"https = '127.0.0.1:0'\ntls_cert = 'a'\ntls_key = 'b'\ntls_require_client_cert=true": `needs "tls_client_ca"`,
		"[jwt]":                  `"issuer" is missing`,
		"jwt = { issuer = 'i' }": `"audience" is missing`,
		"jwt = { issuer = 'ftp://localhost', audience = 'a' }":                          "https://",
		"jwt = { issuer = 'i', audience = 'a', jwks_file = 'f', algorithms = 'HS256' }": "may hold only",
		userEntry("ann", "at = 'a'"):                                                    "no effect on a stand-alone broker",
		userEntry("ann", ""):                                                            "from the topology",
	} {
		config, err := loadSettings(t, settings)
		if err == nil {
			_, err = node.Start(config)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}
