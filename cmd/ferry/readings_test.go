package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// meanSink keeps the first copy of each message that a webhook or a topic gets, as a receiver should.
type meanSink struct {
	t     *testing.T
	mu    sync.Mutex
	byID  map[string]string
	means map[string][]sensorMean // by routing key
}

type sensorMean struct {
	Site, Sensor string
	Count        int
	Mean         float64
}

func newMeanSink(t *testing.T) *meanSink {
	return &meanSink{t: t, byID: map[string]string{}, means: map[string][]sensorMean{}}
}

func (s *meanSink) take(id, key string, body []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var m sensorMean
	switch earlier, repeat := s.byID[id]; {
	case repeat && earlier == string(body):
	case repeat || json.Unmarshal(body, &m) != nil || m.Site != "edge" || m.Sensor != key:
		s.t.Errorf("got %s with id %q and key %q", body, id, key)
	default:
		s.byID[id], s.means[key] = string(body), append(s.means[key], m)
	}
}

// covers reports whether every kept reading is in a mean. Where a window ends depends on the clock,
// but each must hold the very next readings of its sensor, so a lost, doubled or reordered one shows.
func (s *meanSink) covers(kept map[string][]float64) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, readings := range kept {
		for _, m := range s.means[key] {
			sum := 0.0
			for _, reading := range readings[:min(m.Count, len(readings))] {
				sum += reading
			}
			if m.Count > len(readings) || m.Mean != sum/float64(m.Count) {
				s.t.Fatalf("got %+v, and the next readings are %v", m, readings)
			}
			readings = readings[m.Count:]
		}
		if len(readings) > 0 {
			return false
		}
	}
	return true
}

// sensors publishes readings over MQTT, and works out which of them the deadband keeps.
type sensors struct {
	t       *testing.T
	address string
	sent    int
	kept    map[string][]float64
}

func (s *sensors) publish(count int) {
	socket, err := net.Dial("tcp", s.address)
	if err != nil {
		s.t.Fatal(err)
	}
	defer socket.Close()
	_ = socket.SetDeadline(time.Now().Add(time.Minute))
	sent := []packets.Packet{&packets.Connect{ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, ClientID: "s", Properties: &packets.Properties{}}}
	for i := range count {
		s.sent++
		name, reading := fmt.Sprint(s.sent%3), float64(s.sent*s.sent%7+s.sent/8)/4
		if earlier := s.kept["sensors."+name]; earlier == nil || math.Abs(reading-earlier[len(earlier)-1]) >= 0.5 {
			s.kept["sensors."+name] = append(earlier, reading)
		}
		sent = append(sent, &packets.Publish{Topic: "sensors/" + name, QoS: 1, PacketID: uint16(i + 1), Payload: fmt.Appendf(nil, `{"t": %v}`, reading), Properties: &packets.Properties{}})
	}
	for _, packet := range sent {
		if _, err := packet.WriteTo(socket); err != nil {
			s.t.Fatal(err)
		}
	}
	for range sent {
		if _, err := packets.ReadPacket(socket); err != nil {
			s.t.Fatal(err)
		}
	}
}

// watchTopic runs a Kafka cluster, and gives a sink whatever is written to its topic.
func watchTopic(t *testing.T, topic string, sink *meanSink) (address string) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, topic))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cluster.Close)
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics(topic))
	if err != nil {
		t.Fatal(err)
	}
	var reading sync.WaitGroup
	t.Cleanup(func() { reading.Wait(); client.Close() })
	reading.Go(func() {
		for t.Context().Err() == nil {
			client.PollFetches(t.Context()).EachRecord(func(r *kgo.Record) {
				at := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == "Idempotency-Key" })
				sink.take(string(r.Headers[at].Value), string(r.Key), r.Value)
			})
		}
	})
	return cluster.ListenAddrs()[0]
}

func TestTheReadingsExampleIsExactThroughKillsACutAndAFailingEndpoint(t *testing.T) {
	t.Parallel()
	posted, produced := newMeanSink(t), newMeanSink(t)
	var status atomic.Int64
	status.Store(http.StatusOK)
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		code := int(status.Load())
		// With 500 it has taken the message all the same, so only the id can keep the retry from counting.
		if body, err := io.ReadAll(r.Body); err == nil && code != http.StatusServiceUnavailable {
			posted.take(r.Header.Get("Idempotency-Key"), r.Header.Get("Ferry-Key"), body)
		}
		w.WriteHeader(code)
	}))
	t.Cleanup(endpoint.Close)

	source, err := os.ReadFile(configPath("readings.toml"))
	if err != nil {
		t.Fatal(err)
	}
	dir, front, back, window := t.TempDir(), freeAddress(t), freeAddress(t), `"1s"`
	if os.Getenv("FERRY_SOAK") != "" {
		window = `"1m"`
	}
	n := &testNetwork{t: t, file: filepath.Join(dir, "readings.toml"), out: filepath.Join(dir, "net")}
	n.write(strings.NewReplacer("127.0.0.1:7400", front, "http://127.0.0.1:8080", endpoint.URL, "127.0.0.1:9092", watchTopic(t, "means", produced), `"1m"`, window).Replace(string(source)))
	n.init()
	link, all := new(cable).open(t, front, back), &sensors{t: t, address: freeAddress(t), kept: map[string][]float64{}}
	hub, edge := n.site("hub").start("--listen", back), n.site("edge").start("--mqtt", all.address)
	killEdge := func() { edge.kill(); edge.start("--mqtt", all.address) }
	killHub := func() { hub.kill(); hub.start("--listen", back) }
	windowPasses := func() {
		if window == `"1m"` {
			time.Sleep(time.Minute)
		}
	}

	all.publish(60)
	killEdge() // with its windows open
	all.publish(60)
	windowPasses()
	eventually(t, "the first means arrive", func() bool { return posted.covers(all.kept) && produced.covers(all.kept) })

	link.cut.Store(true)
	all.publish(60)
	windowPasses()
	edge.await("means wait for the link", func(s scriptStatus) bool { return s.backlog("hub") > 0 })
	all.publish(60)
	status.Store(http.StatusInternalServerError)
	edge.kill()
	link.cut.Store(false)
	edge.start("--mqtt", all.address)
	hub.await("the endpoint fails", func(s scriptStatus) bool {
		return slices.ContainsFunc(s.Problems, func(p scriptProblem) bool { return p.Code == "outside-down" && strings.Contains(p.Message, "500") })
	})

	status.Store(http.StatusServiceUnavailable)
	all.publish(60)
	killHub()
	windowPasses()
	eventually(t, "Kafka has all, though the webhook is down", func() bool { return produced.covers(all.kept) })
	killHub()
	status.Store(http.StatusOK)
	eventually(t, "the webhook has all", func() bool { return posted.covers(all.kept) })
	edge.awaitDrained("hub")
	edge.stop()
	hub.stop()

	if !posted.covers(all.kept) || !produced.covers(all.kept) {
		t.Error("a late message spoilt the result")
	}
	if kept := len(all.kept["sensors.0"]); kept == 0 || kept >= all.sent/3 {
		t.Errorf("the deadband kept %d of a sensor's %d readings", kept, all.sent/3)
	}
}
