package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"

	"github.com/ferrymq/ferry/simulations/internal/leanmqtt"
	"github.com/ferrymq/ferry/simulations/internal/load"
)

const (
	peerMosquitto = "mosquitto"

	// Mosquitto keeps messages in memory, and saves them every half hour. By default it also drops all over 1,000 that wait.
	mosquittoConfig = `listener %d 127.0.0.1
allow_anonymous true
user %s
persistence true
persistence_location %s/
max_inflight_messages %d
max_queued_messages 0
set_tcp_nodelay true
log_type error
`
)

func measureMQTT(s *sitting) error {
	ferry := broker{name: "Ferry", start: func(r *rig) ([]contender, error) {
		_, port, err := r.startFerryForMQTT()
		return []contender{{name: "Ferry", fsync: true, route: mqttRoute(r.hub.amqp(port))}}, err
	}}
	s.fail("the rates", s.with(placement{}, []broker{ferry, {"Mosquitto", peerMosquitto, (*rig).startMosquitto}}, func(r *rig, contenders []contender) error {
		for _, sizeBytes := range sizes() {
			s.race(r, "MQTT QoS 1, "+sizeName(sizeBytes), contenders, 2, func(contender) load.Plan { return s.plan(sizeBytes, 1, 2) })
		}
		return nil
	}))
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	if err := r.holdConnections(10_000 / s.shorten); err != nil {
		return errors.Join(err, r.logTails())
	}
	return nil
}

func (r *rig) startFerryForMQTT() (p *process, port int, err error) {
	_, hub, err := r.initFerry()
	if err != nil {
		return nil, 0, err
	}
	port = r.port()
	if err := os.WriteFile(filepath.Join(hub.dir, "node.toml"), fmt.Appendf(nil, "amqp = \"off\"\nhttp = \"off\"\nmqtt = %q\n", local(port)), 0o600); err != nil {
		return nil, 0, err
	}
	if p, err = r.startSite(hub, 0); err != nil {
		return nil, 0, err
	}
	return p, port, r.awaitListener(p, hub.end, port)
}

func (r *rig) startMosquitto() ([]contender, error) {
	port := r.port()
	p, version, err := r.spawnMosquitto(port)
	if err != nil {
		return nil, err
	}
	return []contender{{name: "Mosquitto " + version, route: mqttRoute(r.hub.amqp(port))}}, r.awaitListener(p, r.hub, port)
}

func (r *rig) spawnMosquitto(port int) (p *process, version string, err error) {
	program, _ := exec.LookPath("mosquitto")
	program = cmp.Or(program, "/usr/sbin/mosquitto")
	dir, err := r.folder("mosquitto")
	self, userErr := user.Current()
	if err := errors.Join(err, userErr); err != nil {
		return nil, "", err
	}
	config := filepath.Join(dir, "mosquitto.conf")
	if err := os.WriteFile(config, fmt.Appendf(nil, mosquittoConfig, port, self.Username, dir, leanmqtt.Window), 0o600); err != nil {
		return nil, "", err
	}
	help, _ := exec.Command(program, "-h").Output() // it prints its version, and fails
	version, _, _ = strings.Cut(strings.TrimPrefix(string(help), "mosquitto version "), "\n")
	p, err = r.spawn(r.hub, "Mosquitto", nil, program, "-c", config)
	return p, version, err
}

// holdConnections gives each client a lasting session and a subscription, and sends each one message from its neighbour.
func (r *rig) holdConnections(count int) error {
	const dialers, payloadBytes = 100, 256
	p, port, err := r.startFerryForMQTT()
	if err != nil {
		return err
	}
	clients, failures := make([]*mqttClient, count), make(chan error, dialers)
	defer func() {
		for _, c := range clients {
			if c != nil {
				c.abort()
			}
		}
	}()
	topic := func(i int) string { return fmt.Sprintf("devices/%d/commands", i%count) }
	forAll := func(step func(i int) error) (err error) {
		for first := range dialers {
			go func() {
				var err error
				for i := first; i < count && err == nil; i += dialers {
					err = step(i)
				}
				failures <- err
			}()
		}
		for range dialers {
			err = cmp.Or(<-failures, err)
		}
		return err
	}
	for _, step := range []func(i int) (err error){
		func(i int) (err error) {
			if clients[i], _, err = dialMQTT(r.ctx, r.hub.amqp(port), fmt.Sprint("device-", i), true, 512); err != nil {
				return err
			}
			return clients[i].Subscribe(topic(i), 1)
		},
		func(i int) error {
			clients[i].Conn.Publish(topic(i+1), 1, 1, make([]byte, payloadBytes))
			return clients[i].Push()
		},
		func(i int) error {
			one, err := clients[i].Conn.Next()
			other, otherErr := clients[i].Conn.Next()
			if err = errors.Join(err, otherErr); err == nil && one.Type+other.Type != leanmqtt.Publish+leanmqtt.Puback {
				err = errors.New("a client did not get one message and one acknowledgement")
			}
			return err
		},
	} {
		if err := forAll(step); err != nil {
			return err
		}
	}
	mebibytes, err := p.mebibytes("VmHWM")
	if err != nil {
		return err
	}
	anonymous, err := p.mebibytes("RssAnon")
	const megabytesPerMiB = (1 << 20) / 1e6
	if peak := mebibytes * megabytesPerMiB; err == nil {
		r.judge(grouped(float64(count))+" MQTT connections, resident", "400 MB", peak < 400, "at most %.0f MB; %.0f MB anonymous at the end", peak, anonymous*megabytesPerMiB)
	}
	return err
}
