package connector

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/ferrymq/ferry/topology/endpoint"
)

// kafkaPatience is how long Kafka may be silent before the pump asks why, or says so.
const kafkaPatience = 5 * time.Second

// cluster is a client of a Kafka cluster. The library finds the brokers, and redials them.
type cluster struct {
	*kgo.Client
	topic  string
	logins *freshLogin
	// lastFault is how the latest attempt to connect failed, which the library does not tell a caller who waits.
	lastFault atomic.Pointer[error]
}

func (p *pump) serveKafka() (err error) {
	c := &cluster{topic: p.end.Topic, logins: &freshLogin{dir: p.Dir, broker: p.end.Broker}}
	if _, err := c.logins.get(); err != nil {
		return err
	}
	options, run := producerOptions(), p.produce
	if p.end.Inbound {
		options, run = consumerOptions(), p.fetch
	}
	options = append(options,
		kgo.SeedBrokers(strings.Split(p.end.Broker.Address, ",")...), kgo.Dialer(c.logins.dialler(&p.Config)), kgo.WithHooks(c),
		kgo.ClientID("ferry"), kgo.DisableClientMetrics(), kgo.RetryTimeout(kafkaPatience), kgo.MetadataMinAge(time.Second))
	if name := p.end.Broker.SASL; name != "" {
		options = append(options, kgo.SASL(c.mechanism(name)))
	}
	if c.Client, err = kgo.NewClient(options...); err != nil {
		return err
	}
	defer c.Close()
	return c.redacted(run(c))
}

func (c *cluster) mechanism(name string) sasl.Mechanism {
	if name == endpoint.SASLPlain {
		return plain.Plain(func(context.Context) (plain.Auth, error) {
			l, err := c.logins.get()
			return plain.Auth{User: l.user, Pass: l.password}, err
		})
	}
	auth := func(context.Context) (scram.Auth, error) {
		l, err := c.logins.get()
		return scram.Auth{User: l.user, Pass: l.password}, err
	}
	if name == endpoint.SASLScram512 {
		return scram.Sha512(auth)
	}
	return scram.Sha256(auth)
}

// OnBrokerConnect implements kgo.HookBrokerConnect.
func (c *cluster) OnBrokerConnect(_ kgo.BrokerMetadata, _ time.Duration, _ net.Conn, err error) {
	c.lastFault.Store(&err)
}

// silence says what is known of why Kafka has not answered.
func (c *cluster) silence() error {
	if fault := c.lastFault.Load(); fault != nil && *fault != nil {
		return c.redacted(*fault)
	}
	return errors.New("it does not answer, or has too few replicas in sync")
}

// redacted makes an error of the library fit for logs and status.
func (c *cluster) redacted(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return errors.New("it closed the connection, as when it expects TLS or refuses the SASL login")
	}
	l, _ := c.logins.get()
	return errors.New(l.redact(err.Error()))
}

// describe asks about the topic, and never has it created.
func (c *cluster) describe(ctx context.Context) (*kmsg.MetadataResponseTopic, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &c.topic}}
	response, err := request.RequestWith(ctx, c.Client)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, c.silence()
	case err != nil:
		return nil, err
	case len(response.Topics) != 1 || response.Topics[0].ErrorCode == kerr.UnknownTopicOrPartition.Code:
		return nil, fmt.Errorf("it has no topic %q", c.topic)
	}
	return &response.Topics[0], kerr.ErrorForCode(response.Topics[0].ErrorCode)
}
