package stomp

import (
	"cmp"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/auth"
	"github.com/ferrymq/ferry/node/internal/broker"
	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/translate"
)

const (
	maxConnectBodyBytes = 16 << 10
	minHeartbeat        = time.Second // as in RabbitMQ
	maxHeartbeat        = 24 * time.Hour
)

// connect reads the first frame, logs the client in, and answers.
func (c *connection) connect(s *Server) error {
	c.parser.maxBodyBytes = maxConnectBodyBytes
	f, err := c.parser.next()
	if err != nil {
		return err
	}
	if f.command != "CONNECT" && f.command != "STOMP" {
		return refuse("Illegal command", "log in with CONNECT before %s", f.command)
	}
	c.conn.Identified()
	v, err := negotiate(&f)
	if err != nil {
		return err
	}
	c.writer.version = v
	theirs, ours, err := heartbeats(&f)
	if err != nil {
		return err
	}
	attempt := auth.Over(c.conn.Socket, "stomp")
	attempt.User, attempt.Password, attempt.Name = f.get("login"), f.get("passcode"), f.get("client-id")
	if v == v10 {
		attempt.User, attempt.Password = strings.TrimLeft(attempt.User, " "), strings.TrimLeft(attempt.Password, " ")
	}
	attempt.Close = func(reason string) { c.conn.End(refuse("connection_forced", "%s", reason)) }
	if err := c.logIn(s.gate, attempt, strings.TrimSpace(f.get("host"))); err != nil {
		return refuse("Bad CONNECT", "%v", err)
	}
	c.publisher = c.client.NewChannel(0)
	c.parser.version, c.parser.maxBodyBytes = v, message.MaxBodyBytes
	c.conn.ReadTimeout, c.writer.heartbeat = 2*theirs, ours
	c.writer.session = rand.Text()[:16]

	answer := &frame{command: "CONNECTED", headers: []header{
		{"version", v.String()}, {"session", c.writer.session}, {"server", "Ferry/" + s.options.Version},
		{"heart-beat", translate.Text(ours.Milliseconds()) + "," + translate.Text(theirs.Milliseconds())},
	}}
	if s.options.Failover != nil {
		scheme := "stomp"
		if attempt.TLS != nil {
			scheme = "stomps"
		}
		if others := s.options.Failover(scheme); len(others) > 0 {
			answer.add("failover", strings.Join(others, ","))
		}
	}
	c.conn.RestartHandshakeTimer()
	c.writer.write(answer)
	c.writer.flush()
	return nil // the reader finds a broken connection, and leaves the broker
}

// logIn falls back to the default vhost, because most clients send the host that they dialled.
// A vhost that the user may not open counts as missing, so that nobody learns which exist.
func (c *connection) logIn(gate *auth.Gate, attempt auth.Attempt, host string) error {
	attempt.Vhost = cmp.Or(host, broker.DefaultVhost)
	who, err := gate.Login(c.ctx, attempt)
	if err != nil {
		return err
	}
	c.client, err = gate.Open(who, attempt)
	if (errors.Is(err, auth.ErrNoVhost) || errors.Is(err, auth.ErrForbidden)) && !strings.HasPrefix(host, "/") {
		attempt.Vhost = broker.DefaultVhost
		first := err
		if c.client, err = gate.Open(who, attempt); errors.Is(err, auth.ErrForbidden) {
			return first // it names the vhost that the client asked for
		}
	}
	return err
}

func negotiate(f *frame) (version, error) {
	accepted, given := f.lookUp("accept-version")
	best := version(-1)
	for each := range strings.SplitSeq(accepted, ",") {
		for v := v10; v <= v12; v++ {
			if strings.TrimSpace(each) == v.String() {
				best = max(best, v)
			}
		}
	}
	if given && best < 0 {
		return v10, refuse("Version mismatch", "the supported versions are 1.0, 1.1 and 1.2")
	}
	return max(best, v10), nil
}

// heartbeats says how often each side must send something. Zero means never.
func heartbeats(f *frame) (theirs, ours time.Duration, err error) {
	first, second, _ := strings.Cut(cmp.Or(f.get("heart-beat"), "0,0"), ",")
	var both [2]time.Duration
	for i, text := range []string{first, second} {
		milliseconds, err := translate.Whole(strings.TrimSpace(text), 0, maxHeartbeat.Milliseconds())
		if err != nil {
			return 0, 0, refuse("Invalid header", "heart-beat takes two numbers of milliseconds with a comma between: %v", err)
		}
		if milliseconds > 0 {
			both[i] = max(time.Duration(milliseconds)*time.Millisecond, minHeartbeat)
		}
	}
	return both[0], both[1], nil
}
