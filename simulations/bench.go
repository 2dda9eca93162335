package simulations

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/leanamqp"
	"github.com/ferrymq/ferry/simulations/internal/load"
)

const (
	benchDialTimeout = 10 * time.Second
	benchLead        = 5 * time.Second
	benchMostAhead   = 1 << 16
	// benchQueueExpiry removes the temporary queue of a run that was killed.
	benchQueueExpiry = time.Minute
)

// Bench is a load on real AMQP 0-9-1 brokers, of any make, in real time. Its fields are the flags of "ferry bench",
// which docs/reference/commands.md describes; they have no defaults here.
type Bench struct {
	PublishURL, ConsumeURL string
	Exchange, Key          string // with no exchange, messages go straight to the queue
	Queue                  string // with none, a temporary one is declared, and bound by Key

	SizeBytes             int
	Random                bool
	Publishers, Consumers int
	Window                int
	PerSecond             float64 // 0: as many as arrive
	Count                 int64   // 0: go by Duration
	Duration, WarmUp      time.Duration
	Timeout               time.Duration
}

func (b Bench) plan() load.Plan {
	return load.Plan{
		SizeBytes: b.SizeBytes, Random: b.Random, Publishers: b.Publishers, Consumers: b.Consumers, Window: b.Window,
		PerSecond: b.PerSecond, Count: b.Count, Duration: b.Duration, WarmUp: b.WarmUp, Patience: b.Timeout,
		Lead: benchLead, MinAhead: int64(b.Window), MaxAhead: max(benchMostAhead, 2*int64(b.Window)*int64(b.Publishers)),
	}
}

// Check says what is wrong with the numbers and names, without connecting.
func (b Bench) Check() error {
	if max(len(b.Exchange), len(b.Key), len(b.Queue)) > 255 {
		return errors.New("names and keys hold at most 255 bytes")
	}
	return b.plan().Check()
}

// Run applies the load. Lost messages are in the result; an error means that there is no verdict.
func (b Bench) Run(ctx context.Context) (*BenchResult, error) {
	from, fromErr := benchEndpoint(b.PublishURL)
	to, toErr := benchEndpoint(b.ConsumeURL)
	for _, err := range []error{b.Check(), fromErr, toErr} {
		if err != nil {
			return nil, err
		}
	}
	if b.Queue == "" {
		b.Queue = "ferry-bench-" + rand.Text()
		defer func() { _ = withChannel(context.WithoutCancel(ctx), to, b.deleteQueue) }() // it expires anyway
		if err := withChannel(ctx, to, b.declareQueue); err != nil {
			return nil, fmt.Errorf("declare a temporary queue: %w", err)
		}
	}
	if b.Exchange == "" {
		b.Key = b.Queue
	}
	result, err := load.Run(ctx, load.AMQP(from, b.Exchange, b.Key, to, b.Queue), b.plan())
	if errors.Is(err, load.ErrNoPath) {
		err = fmt.Errorf("%w; does exchange %q route key %q to queue %q?", err, b.Exchange, b.Key, b.Queue)
	}
	if err != nil {
		return nil, err
	}
	return &BenchResult{result}, nil
}

func (b Bench) declareQueue(channel *amqp.Channel) error {
	_, err := channel.QueueDeclare(b.Queue, true, false, false, false, amqp.Table{"x-expires": benchQueueExpiry.Milliseconds()})
	if err == nil && b.Exchange != "" {
		err = channel.QueueBind(b.Queue, b.Key, b.Exchange, false, nil)
	}
	return err
}

func (b Bench) deleteQueue(channel *amqp.Channel) error {
	_, err := channel.QueueDelete(b.Queue, false, false, false)
	return err
}

func withChannel(ctx context.Context, at load.Endpoint, use func(*amqp.Channel) error) error {
	ctx, cancel := context.WithTimeout(ctx, benchDialTimeout)
	defer cancel()
	socket, err := at.Dial(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { socket.Close() })
	login := &amqp.PlainAuth{Username: at.Login.User, Password: at.Login.Password}
	connection, err := amqp.Open(socket, amqp.Config{SASL: []amqp.Authentication{login}, Vhost: at.Login.Vhost, Locale: "en_US"})
	if err == nil {
		defer connection.Close()
		var channel *amqp.Channel
		if channel, err = connection.Channel(); err == nil {
			err = use(channel)
		}
	}
	if exception, ok := errors.AsType[*amqp.Error](err); ok {
		err = fmt.Errorf("%s: %s", socket.RemoteAddr(), exception.Reason)
	}
	return err
}

func benchEndpoint(url string) (load.Endpoint, error) {
	uri, err := amqp.ParseURI(url)
	if err != nil || len(uri.Vhost) > 255 {
		// The library's error would repeat the password.
		return load.Endpoint{}, errors.New("that is not a valid AMQP URL; write amqp://USER:PASSWORD@HOST:PORT/VHOST")
	}
	if uri.CertFile+uri.KeyFile+uri.CACertFile+uri.ServerName != "" {
		return load.Endpoint{}, errors.New("the URL cannot set TLS options; name the authority's certificate in SSL_CERT_FILE")
	}
	plain := &net.Dialer{Timeout: benchDialTimeout}
	dial := plain.DialContext
	if uri.Scheme == "amqps" {
		dial = (&tls.Dialer{NetDialer: plain}).DialContext
	}
	return load.Endpoint{
		Login: leanamqp.Login{User: uri.Username, Password: uri.Password, Vhost: uri.Vhost},
		Dial: func(ctx context.Context) (net.Conn, error) {
			return dial(ctx, "tcp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
		},
	}, nil
}

// BenchResult is what a Bench measured.
type BenchResult struct{ result load.Result }

// Passed says whether every confirmed message arrived once, whole and in order.
func (r *BenchResult) Passed() bool { return r.result.Fault() == nil }

// MarshalJSON gives what "ferry bench --json" prints.
func (r *BenchResult) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Passed bool `json:"passed"`
		load.Result
	}{r.Passed(), r.result})
}

// String gives the result in a few lines.
func (r *BenchResult) String() string {
	m := r.result
	verdict := fmt.Sprintf("all %d messages arrived once, whole and in order", m.Confirmed)
	if err := m.Fault(); err != nil {
		verdict = "FAILED: " + err.Error()
	}
	if m.Stale > 0 {
		verdict += fmt.Sprintf("; %d of an earlier run were discarded", m.Stale)
	}
	return fmt.Sprintf("rate     %.0f msg/s, %.2f MB/s, over %.2f s\nlatency  p50 %.2f ms, p99 %.2f ms\ncheck    %s\n",
		m.PerSecond, m.BytesPerSecond/1e6, m.Seconds, m.P50Milliseconds, m.P99Milliseconds, verdict)
}
