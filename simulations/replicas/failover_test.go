package replicas

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/leanmqtt"
	"github.com/ferrymq/ferry/simulations/internal/wan"
)

func (f *fleet) isolate(m *machine) (heal func()) {
	return f.network.Add(wan.CutHosts(func(from, to *wan.Host) bool {
		return from.SameSite(to) && (from == m.host) != (to == m.host)
	}))
}

func (m *machine) mqtt(id string) (*leanmqtt.Conn, bool) {
	conn, resumed, err := leanmqtt.Connect(m.dial(mqttPort), id, true, 4096)
	must(m.fleet.t, err)
	return conn, resumed
}

func expectPacket(t *testing.T, conn *leanmqtt.Conn, kind byte, body string) {
	t.Helper()
	if packet, err := conn.Next(); err != nil || packet.Type != kind || !strings.HasSuffix(string(packet.Body), body) {
		t.Errorf("got %+v and %v, want %#x with %q", packet, err, kind, body)
	}
}

func TestEverythingDurableFailsOver(t *testing.T) {
	for name, fail := range map[string]func(f *fleet, leader *machine) (mend func()){
		"killed":  func(_ *fleet, m *machine) func() { m.kill(); return m.start },
		"wiped":   func(_ *fleet, m *machine) func() { m.kill(); m.disk.Wipe(); return m.start },
		"stopped": func(_ *fleet, m *machine) func() { m.stop(); return m.start },
		"frozen":  func(_ *fleet, m *machine) func() { m.freeze(true); return func() { m.freeze(false) } },
		"cut off": (*fleet).isolate,
	} {
		t.Run(name, func(t *testing.T) {
			withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
				f.start()
				replicas := f.whole("a", "b", "c")
				checkState := leaveState(f, replicas[1])
				mend := fail(f, replicas[0])
				f.leader(replicas[0])
				checkState(replicas[2])
				mend()
				f.whole("a", "b", "c")
				replicas[0].publish("down", "", "p3")
				f.machines["shop"].expect("prices", "p3")
				time.Sleep(15 * time.Second) // a clone takes this long to show
				audit, err := f.whole("a", "b", "c")[0].Audit(f.t.Context())
				if err != nil || !audit.Balanced {
					f.t.Errorf("the audit gives %+v and %v", audit, err)
				}
				if log := f.log.String(); strings.Contains(log, "running as") {
					f.t.Error("a failover was taken for a clone")
				}
			})
		})
	}
}

// leaveState makes one of each durable thing, and returns the check that they are all still there.
func leaveState(f *fleet, via *machine) (check func(via *machine)) {
	t, shop, depot := f.t, f.machines["shop"], f.machines["depot"]
	via.publish("", "orders", "o1", "o2", "o3")
	via.publish("", "events", "e1", "e2")
	shop.publish("up", "", "s1")
	via.expect("sales", "s1")

	worker := via.channel()
	must(t, worker.Tx())
	move := func() {
		order, _, err := worker.Get("orders", false)
		must(t, err)
		must(t, worker.Publish("", "done", false, false, persistent(string(order.Body))))
		must(t, order.Ack(false))
	}
	move()
	must(t, worker.TxCommit())
	move() // and never committed

	device, _ := via.mqtt("device")
	must(t, device.Subscribe("commands", 1))
	must(t, device.Disconnect())
	socket := via.dial(mqttPort)
	sender, _, err := leanmqtt.Connect(socket, "sender", false, 4096)
	must(t, err)
	_, err = socket.Write([]byte("\x33\x0c\x00\x05state\x00\x01\x00on")) // retained, at QoS 1
	must(t, err)
	expectPacket(t, sender, leanmqtt.Puback, "")
	sender.Publish("commands", 1, 2, []byte("reboot"))
	expectPacket(t, sender, leanmqtt.Puback, "")

	heal := f.network.Add(wan.Cut(func(from, to string) bool { return from == "shop" || to == "shop" }))
	via.publish("down", "", "p1", "p2")
	shop.publish("up", "", "s2")

	return func(via *machine) {
		heal()
		via.publish("", "orders", "o3", "o4")
		via.expect("orders", "o2", "o3", "o4")
		via.expect("done", "o1")
		reader := via.channel()
		must(t, reader.Qos(10, 0, false))
		events, err := reader.Consume("events", "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
		must(t, err)
		if got := fmt.Sprintf("%s %s", (<-events).Body, (<-events).Body); got != "e1 e2" {
			t.Errorf("the stream holds %s", got)
		}
		device, resumed := via.mqtt("device")
		if !resumed {
			t.Error("the MQTT session is gone")
		}
		expectPacket(t, device, leanmqtt.Publish, "reboot")
		must(t, device.Subscribe("state", 1))
		expectPacket(t, device, leanmqtt.Publish, "on")
		shop.expect("prices", "p1", "p2")
		via.expect("sales", "s2")
		depot.publish("up", "", "d1")
		via.expect("sales", "d1")
	}
}

func TestARollingRestartNeedsNoElectionTimeout(t *testing.T) {
	const shortestElectionTimeout = 600 * time.Millisecond
	withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
		f.start()
		for round := range 3 {
			replicas := f.whole("a", "b", "c")
			began := time.Now()
			replicas[0].stop()
			replicas[1].publish("", "orders", fmt.Sprint(round))
			if took := time.Since(began); took >= shortestElectionTimeout {
				f.t.Errorf("the site was away for %v of virtual time", took)
			}
			replicas[0].start()
		}
		f.leader().expect("orders", "0", "1", "2")
	})
}

func TestAClientThatArrivesDuringAnElectionWaits(t *testing.T) {
	withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
		f.start("hq.a", "hq.b", "hq.c", "shop", "depot")
		f.machines["hq.a"].publish("", "orders", "first")
		replicas := f.whole("a", "b", "c")
		replicas[0].freeze(true)
		replicas[1].publish("", "orders", "second")
		replicas[2].expect("orders", "first", "second")
		replicas[0].freeze(false)
	})
}

func TestTheLeaderTakesBackWhatTheClientsOfADeadFollowerHeld(t *testing.T) {
	for _, away := range []time.Duration{0, 2 * time.Second} {
		withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
			f.start()
			replicas := f.whole("a", "b", "c")
			leader, follower := replicas[0], replicas[1]
			leader.publish("", "orders", "held", "next")
			_, _, err := follower.channel().Get("orders", false)
			must(f.t, err)
			time.Sleep(time.Second) // so that no packet is left to be answered with a reset
			follower.kill()
			time.Sleep(away)
			follower.start()
			time.Sleep(2 * time.Second)
			leader.expect("orders", "held", "next")
		})
	}
}

func TestAMinorityConfirmsNothingAndSaysWhy(t *testing.T) {
	withFleet(t, hq("a", "b", "c")+rules, func(f *fleet) {
		f.start()
		replicas := f.whole("a", "b", "c")
		lonely, t := replicas[0], f.t
		for _, m := range replicas {
			m.expectPage(m.web(), "/readyz", http.StatusOK)
			m.expectPage(m.web(), "/api/v1/status", http.StatusOK, `"role":"leader"`, `"role":"follower"`, `"lag_bytes":`)
		}
		channel := lonely.channel()
		must(t, channel.Confirm(false))
		closed := channel.NotifyClose(make(chan *amqp.Error, 1))
		heal := f.isolate(lonely)
		confirm, err := channel.PublishWithDeferredConfirm("", "orders", false, false, persistent("unconfirmed"))
		if err != nil || confirm.Wait() {
			t.Errorf("a minority has confirmed a message, or did not take it: %v", err)
		}
		if why := <-closed; why == nil || !strings.Contains(why.Reason, "no quorum") {
			t.Errorf("its client is told %v", why)
		}
		f.until("it knows", func() bool { return lonely.hasProblem("no-quorum") })
		if _, err := lonely.Audit(t.Context()); err == nil {
			t.Error("a replica with no leader answers an audit")
		}
		lonely.expectPage(lonely.web(), "/healthz", http.StatusOK)
		lonely.expectPage(lonely.web(), "/api/v1/queues", http.StatusServiceUnavailable, "no quorum")
		lonely.expectPage(lonely.web(), "/readyz", http.StatusServiceUnavailable, "no quorum", "1 of 3")
		lonely.expectPage(lonely.web(), "/api/v1/status", http.StatusOK, `"code":"no-quorum"`, `"role":"unreachable"`)
		lonely.expectPage(lonely.web(), "/metrics", http.StatusOK, "ferry_ready 0", `role="unreachable"} 1`)
		for _, p := range protocols {
			if answer := p.greet(lonely); !strings.Contains(answer, "no quorum") {
				t.Errorf("%s is told %q", p.name, answer)
			}
		}
		if p := lonely.Status().Problems[0]; p.ForSeconds < 5 {
			t.Errorf("its clients have waited 5 s, and the problem is %+v", p)
		}
		replicas[1].publish("", "orders", "confirmed")
		f.until("the others miss it", func() bool { return f.leader(lonely).hasProblem("replica-unreachable") })
		heal()
		f.whole("a", "b", "c")
		lonely.expect("orders", "confirmed")
	})
}

// Neither site has anything to send, so neither has a reason to notice.
func TestIdleSitesFindTheNewLeader(t *testing.T) {
	withFleet(t, hq("a", "b", "c", "d", "e")+rules, func(f *fleet) {
		f.start()
		replicas := f.whole("a", "b", "c", "d", "e")
		time.Sleep(20 * time.Second)
		replicas[0].kill()
		replicas[1].kill()
		leader := f.leader()
		leader.publish("down", "", "price")
		f.machines["shop"].expect("prices", "price")
		if strings.Contains(f.log.String(), "running as") {
			f.t.Error("a failover was taken for a clone")
		}
	})
}
