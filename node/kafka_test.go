package node_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	rabbit "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// In these rules FAR stands for the topic, which site a dials.
const (
	kafkaIn  = "[[shovel]]\nname = 'in'\nfrom = { FAR }\nto = { site = 'b', exchange = 'amq.topic' }\n"
	kafkaOut = "[[shovel]]\nname = 'out'\nfrom = { site = 'b', exchange = 'amq.topic' }\nto = { FAR }\n"
)

type kafka struct {
	*kfake.Cluster
	t      *testing.T
	client *kgo.Client
}

func newKafka(t *testing.T, options ...kfake.Opt) *kafka {
	cluster, err := kfake.NewCluster(options...)
	check(t, err)
	t.Cleanup(cluster.Close)
	return &kafka{Cluster: cluster, t: t}
}

func startWithKafka(t *testing.T, rules string, options ...kfake.Opt) (k *kafka, a, b *site) {
	t.Parallel()
	k = newKafka(t, options...)
	k.reconnect()
	far := fmt.Sprintf("site = 'a', uri = 'kafka://%s', topic = 't'", strings.Join(k.ListenAddrs(), ","))
	_, all := start(t, sites("a", "b")+outsideBase+strings.ReplaceAll(rules, "FAR", far))
	return k, all[0], all[1]
}

func (k *kafka) reconnect() {
	var err error
	k.client, err = kgo.NewClient(kgo.SeedBrokers(k.ListenAddrs()...), kgo.DefaultProduceTopic("t"), kgo.ConsumeTopics("t"))
	check(k.t, err)
	k.t.Cleanup(k.client.Close)
}

func (k *kafka) ask(request kmsg.Request) {
	_, err := k.client.Request(k.t.Context(), request)
	check(k.t, err)
}

func (k *kafka) createTopic(partitions int32) {
	k.ask(&kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{Topic: "t", NumPartitions: partitions, ReplicationFactor: 1}}})
	k.reconnect()
}

func (k *kafka) write(key string, bodies ...string) {
	var records []*kgo.Record
	for _, body := range bodies {
		records = append(records, kgo.KeyStringRecord(key, body))
	}
	check(k.t, k.client.ProduceSync(k.t.Context(), records...).FirstErr())
}

func (k *kafka) read(count int) (records []*kgo.Record, bodies []string) {
	ctx, cancel := context.WithTimeout(k.t.Context(), patience)
	defer cancel()
	for len(records) < count {
		records = append(records, k.client.PollRecords(ctx, count-len(records)).Records()...)
		check(k.t, ctx.Err())
	}
	for _, record := range records {
		bodies = append(bodies, string(record.Value))
	}
	return records, bodies
}

func TestKafkaCarriesKeysAndHeadersBothWaysWithoutEchoes(t *testing.T) {
	k, _, b := startWithKafka(t, kafkaIn+kafkaOut, kfake.SeedTopics(1, "t"))
	here := b.connect()
	here.offer("amq.topic", "k.1", rabbit.Publishing{ContentType: "a/b", Headers: rabbit.Table{"text": "é", "n": int32(7), "raw": []byte{0, 255}}, Body: []byte("out")})
	records, _ := k.read(1)
	headers := map[string]string{}
	for _, header := range records[0].Headers {
		headers[header.Key] = string(header.Value)
	}
	equal(t, "the record", []string{string(records[0].Key), headers["text"], headers["n"], headers["raw"], headers["content-type"], headers["x-ferry-origin"]},
		[]string{"k.1", "é", "7", "\x00\xff", "a/b", "b"})
	here.expect("seen", "out")

	check(t, k.client.ProduceSync(t.Context(), kgo.KeyStringRecord(strings.Repeat("long", 100), "parked"), &kgo.Record{Key: []byte("k.2"), Value: []byte("in"), Headers: []kgo.RecordHeader{
		{Key: "text", Value: []byte("é")}, {Key: "raw", Value: []byte{255}}, {Key: "content-type", Value: []byte("c/d")}, {Key: "x-ferry-delay", Value: []byte("never")},
	}}).FirstErr())
	d := here.take("seen")
	equal(t, "the message", []any{string(d.Body), d.RoutingKey, d.ContentType, d.DeliveryMode, d.Headers["text"], d.Headers["raw"], d.Headers["kafka-x-ferry-delay"]},
		[]any{"in", "k.2", "c/d", rabbit.Persistent, "é", []byte{255}, "never"})
	here.publish("amq.topic", "k", "last")
	_, bodies := k.read(3)
	equal(t, "the topic", bodies, []string{"parked", "in", "last"})
}

func TestKafkaIsReadExactlyOnceThroughRestartsAndANewTopic(t *testing.T) {
	k, a, b := startWithKafka(t, kafkaIn)
	a.awaitProblem("outside-down", `it has no topic "t"`)
	k.createTopic(3)
	bodies := numbered(1800)
	for some := range slices.Chunk(bodies, 600) {
		k.write("k", some...)
		b.network.until("some have come", func() bool { return b.queue("seen").Ready > slices.Index(bodies, some[0]) })
		a.restart()
	}
	b.connect().expect("seen", bodies...)
	a.stop()
	k.ask(&kmsg.DeleteTopicsRequest{TopicNames: []string{"t"}, Topics: []kmsg.DeleteTopicsRequestTopic{{Topic: new("t")}}})
	k.createTopic(3)
	k.write("k", numbered(1900)...)
	a.start()
	b.connect().expect("seen", numbered(1900)...)
}

func TestTheKafkaProducerRepeatsNothingWhenAnswersFail(t *testing.T) {
	k, a, b := startWithKafka(t, kafkaOut, kfake.SeedTopics(3, "t"), kfake.BrokerConfigs(map[string]string{"message.max.bytes": "100000"}))
	var requests, careless atomic.Int64
	k.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		k.KeepControl()
		produce := request.(*kmsg.ProduceRequest)
		var batch kmsg.RecordBatch
		if batch.ReadFrom(produce.Topics[0].Partitions[0].Records) != nil || batch.ProducerID < 0 || produce.Acks != -1 {
			careless.Add(1)
		}
		return nil, errors.New("cut"), requests.Add(1) == 2
	})
	bodies, noise := numbered(600), make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	here := b.connect()
	here.publish("amq.topic", "", bodies[:300]...)
	here.publish("amq.topic", "", string(noise), strings.Repeat("large", 1<<20))
	here.publish("amq.topic", "", bodies[300:]...)
	_, got := k.read(len(bodies))
	equal(t, "the topic", got, bodies)
	equal(t, "requests that were not idempotent, or not for all replicas", careless.Load(), int64(0))
	a.awaitParked(2)
	if reasons := a.parkedReasons(); !strings.Contains(reasons, kerr.MessageTooLarge.Message) {
		t.Errorf("parked for %s", reasons)
	}
}

func TestKafkaLogsInOverTLSWithEachMechanism(t *testing.T) {
	for _, mechanism := range []string{"plain", "scram-sha-256", "scram-sha-512"} {
		t.Run(mechanism, func(t *testing.T) {
			t.Parallel()
			certified, password := newEndpoint(t, func(http.ResponseWriter, post) {}), secretFile(t, "wr0ng")
			k := newKafka(t, kfake.SeedTopics(1, "t"), kfake.TLS(&tls.Config{Certificates: certified.TLS.Certificates}),
				kfake.EnableSASL(), kfake.Superuser(strings.ToUpper(mechanism), "app", "s3cret"))
			far := fmt.Sprintf("site = 'a', uri = 'kafkas://app@%s', topic = 't', sasl = '%s', password_file = '%s', ca_file = '%s'",
				k.ListenAddrs()[0], mechanism, password, certified.authority(t))
			_, all := start(t, sites("a")+outsideBase+strings.ReplaceAll(`
[[shovel]]
from = { site = 'a', queue = 'out' }
to = { FAR }
[[shovel]]
from = { FAR }
to = { site = 'a', queue = 'in' }`, "FAR", far))
			a := all[0]
			a.connect().publish("", "out", "there and back")
			a.awaitProblem("outside-down", "SASL")
			check(t, os.WriteFile(password, []byte("s3cret"), 0o600))
			a.connect().expect("in", "there and back")
			a.awaitOutside()
		})
	}
}
