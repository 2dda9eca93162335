package node_test

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"testing"

	"github.com/ferrymq/ferry/node"
)

type directory struct {
	Site  string
	Sites []struct {
		Name      string
		Reachable bool
		Addresses []string
	}
}

func (s *site) directory() (d directory) {
	s.callAPI("GET", "/sites", nil, &d)
	return d
}

func (s *site) restartWith(config node.Config) {
	s.stop()
	config.Dir, config.AMQP, config.HTTP = s.dir, "off", "127.0.0.1:0"
	config.Network = node.Network{ListenPacket: s.listen, Resolve: s.network.resolve}
	var err error
	s.Node, err = node.Start(config)
	check(s.t, err)
}

func TestClientsLearnWhereElseToConnect(t *testing.T) {
	t.Parallel()
	n, all := start(t, sites("a", "b", "c")+"[[link]]\nbetween = ['a', 'b']\nmetered = true\n[[link]]\nbetween = ['b', 'c']\n")
	a, b, c := all[0], all[1], all[2]
	knows := func(want string) {
		t.Helper()
		n.until("a knows "+want, func() bool { return fmt.Sprint(a.directory().Sites[1:]) == want })
	}
	at := b.Status().Listeners
	ofB := fmt.Sprintf("[amqp://%s mqtt://%s http://%s]", at.AMQP, at.MQTT, at.HTTP)
	c.restartWith(node.Config{ClientAddresses: []string{"stomp://c.example:61613", "stomps://c.example:61614"}})
	const ofC = "[stomp://c.example:61613 stomps://c.example:61614]"
	knows("[{b true " + ofB + "} {c true " + ofC + "}]")

	equal(t, "STOMP's list", a.stomp().connected["failover"], "c.example:61613")
	var overAMQP, overMQTT directory
	check(t, json.Unmarshal(a.connect().take("amq.sites").Body, &overAMQP))
	check(t, json.Unmarshal(next(t, a.device("d").listen("$SYS/ferry/sites").inbox).Payload, &overMQTT))
	equal(t, "AMQP's and MQTT's", []directory{overAMQP, overMQTT}, []directory{a.directory(), a.directory()})

	a.stop()
	n.cut(a, b)
	a.start()
	equal(t, "with the WAN down", fmt.Sprint(a.directory().Sites[1:]), "[{b false "+ofB+"} {c false "+ofC+"}]")
	c.restartWith(node.Config{ClientAddresses: []string{}})
	n.heal(a, b)
	a.restart()
	knows("[{b true " + ofB + "}]")
}

func TestSTOMPOverTCPAndTLS(t *testing.T) {
	t.Parallel()
	const free = "127.0.0.1:0"
	files, secure := loopbackCertificate(t)
	running, err := node.Start(node.Config{Dir: t.TempDir(), Standalone: true, AMQP: "off", HTTP: "off", STOMP: free, STOMPS: free, TLS: files})
	check(t, err)
	defer running.Close()
	plain, err := net.Dial("tcp", running.Status().Listeners.STOMP)
	check(t, err)
	defer plain.Close()
	private, err := tls.Dial("tcp", running.Status().Listeners.STOMPS, secure)
	check(t, err)
	defer private.Close()
	stompOver(t, plain).send("SEND", map[string]string{"destination": "/queue/q"}, "hello")
	_, body := stompOver(t, private).subscribe("/queue/q").expect("MESSAGE")
	equal(t, "the body", body, "hello")
}
