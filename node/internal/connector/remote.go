package connector

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	heartbeat = 10 * time.Second
	// readTimeout is three of RabbitMQ's heartbeats, which it sends twice in each interval.
	readTimeout    = 3 * heartbeat / 2
	connectTimeout = 15 * time.Second
	// closingGrace lets acknowledgements land when a pump stops, so that a restart repeats nothing.
	closingGrace = time.Second
	// cleanupGrace is for an end that also has a queue to remove.
	cleanupGrace = 5 * time.Second
)

// remote is one connection to an outside broker, with one channel. Each subscription opens another.
type remote struct {
	login      login
	socket     *socket
	connection *amqp.Connection
	channel    *amqp.Channel

	ctx      context.Context // ends when the connection fails or its pump is stopped
	fail     context.CancelCauseFunc
	setUp    *time.Timer // fails a connection that is not ready in time
	closed   chan struct{}
	watchers sync.WaitGroup
}

func (p *pump) dial() (*remote, error) {
	credentials, err := readLogin(p.Dir, p.end.Broker)
	if err != nil {
		return nil, err
	}
	l := &remote{login: credentials, closed: make(chan struct{})}
	l.ctx, l.fail = context.WithCancelCause(p.ctx)
	l.setUp = time.AfterFunc(connectTimeout, func() { l.fail(fmt.Errorf("it did not answer within %v", connectTimeout)) })
	if err := l.open(p); err != nil {
		err = l.explain(err)
		l.close()
		return nil, err
	}
	return l, nil
}

func (l *remote) open(p *pump) error {
	raw, err := p.Dial(l.ctx, p.end.Broker.Address)
	if err != nil {
		return err
	}
	l.socket = newSocket(raw)
	// The client library's calls take no context, and return only once the socket is closed.
	l.watchers.Go(func() {
		<-l.ctx.Done()
		grace := closingGrace
		if _, abandoned := p.abandons(); abandoned {
			grace = cleanupGrace
		}
		select {
		case <-l.closed:
		case <-time.After(grace):
		}
		_ = l.socket.Close()
	})
	if l.login.tls != nil {
		secured := tls.Client(raw, l.login.tls)
		if err := secured.HandshakeContext(l.ctx); err != nil {
			return fmt.Errorf("TLS handshake: %w", err)
		}
		l.socket.Conn = secured
	}
	transport := struct {
		io.Reader
		io.WriteCloser
	}{newContentReader(l.socket), l.socket}
	l.connection, err = amqp.Open(transport, amqp.Config{
		SASL: l.login.mechanisms(), Vhost: p.end.Broker.Vhost, Heartbeat: heartbeat, Locale: "en_US",
		Properties: amqp.Table{"product": "Ferry", "connection_name": "Ferry shovel " + p.end.Lane},
	})
	if err != nil {
		return fmt.Errorf("log in: %w", err)
	}
	l.socket.watchSilence()
	if !p.end.Inbound {
		l.watchBlocking(p.health)
	}
	if l.channel, err = l.connection.Channel(); err != nil {
		return err
	}
	closes := l.channel.NotifyClose(make(chan *amqp.Error, 1))
	l.watchers.Go(func() {
		select {
		case cause := <-closes:
			if cause == nil {
				cause = amqp.ErrClosed
			}
			l.fail(cause)
		case <-l.ctx.Done():
		}
	})
	return nil
}

func (l *remote) watchBlocking(h *health) {
	notices := l.connection.NotifyBlocked(make(chan amqp.Blocking, 1))
	l.watchers.Go(func() {
		for notice := range notices {
			why := ""
			if notice.Active {
				why = "it has blocked publishing: " + l.login.redact(notice.Reason)
			}
			h.setBlocked(why)
		}
		h.setBlocked("")
	})
}

// exists asks about a queue or an exchange on a channel of its own, which a refusal closes.
// Only "not found" counts: a user may be allowed to use what it may not look at.
func (l *remote) exists(queue, exchange string) error {
	channel, err := l.connection.Channel()
	if err != nil {
		return err
	}
	if queue != "" {
		_, err = channel.QueueDeclarePassive(queue, false, false, false, false, nil)
	} else {
		err = channel.ExchangeDeclarePassive(exchange, amqp.ExchangeDirect, false, false, false, false, nil)
	}
	if err == nil {
		return channel.Close()
	}
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Code != amqp.NotFound {
		return nil
	}
	return err
}

// cause is why the connection has ended, or nil.
func (l *remote) cause() error {
	// A call can notice a closed channel just before the watcher learns why.
	if l.channel != nil && l.channel.IsClosed() {
		<-l.ctx.Done()
	}
	return context.Cause(l.ctx)
}

// explain gives the reason why work on the connection ended, fit for logs and status.
func (l *remote) explain(err error) error {
	if cause := l.cause(); cause != nil {
		err = cause
	}
	text := err.Error()
	if refusal, ok := err.(*amqp.Error); ok {
		if text = refusal.Reason; !refusal.Server {
			text = "the connection was lost: " + text
		}
	}
	return errors.New(l.login.redact(text))
}

func (l *remote) close() {
	l.setUp.Stop()
	l.fail(nil)
	if l.connection != nil {
		l.socket.setAwaitingMessage(true) // the answer may lie behind deliveries
		_ = l.connection.Close()          // nothing depends on a clean goodbye
	}
	close(l.closed)
	l.watchers.Wait()
}
