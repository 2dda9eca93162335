package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

// No other row has these sizes.
const smallBytes, largeBytes = 90, 100_000

// measureInterfaces finds the processor time of a message through each way in, and of the commands that read a large topology.
func measureInterfaces(s *sitting) error {
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	servers, err := r.startServers(peerRabbit, peerMosquitto)
	if err != nil {
		return err
	}
	through := func(title string, d door, route func(load.Endpoint) load.Route) {
		open := slices.DeleteFunc(slices.Clone(servers), func(s *server) bool { return s.ports[d] == 0 })
		r.compareSizes(title, open, func(s *server, sizeBytes int) (float64, error) {
			return r.costOfRoute(route(s.endpoint(d)), sizeBytes, s.process)
		})
	}
	httpPort := servers[0].ports[httpDoor]
	jobsRoute := func(at load.Endpoint) load.Route { return amqpRoute(at, jobsQueue) }
	through("AMQP 0-9-1", amqpDoor, jobsRoute)
	through("AMQPS", amqpsDoor, jobsRoute)
	through("AMQP 1.0", amqpDoor, func(at load.Endpoint) load.Route { return leanAMQP10Route(at, "/queues/"+jobsQueue) })
	through("MQTT", mqttDoor, mqttRoute)
	through("Web MQTT", webMQTTDoor, mqttRoute)
	through("STOMP", stompDoor, stompRoute)
	through("Web STOMP", webSTOMPDoor, stompRoute)
	through("HTTP batches", httpDoor, func(load.Endpoint) load.Route { return httpRoute(httpPort, true) })
	through("HTTP events", httpDoor, func(load.Endpoint) load.Route { return httpRoute(httpPort, false) })
	r.compareSizes("`pub`, `sub`", servers[:1], r.costOfPubSub)
	s.fail("a relay", r.measureRelay())
	s.fail("a large topology", r.measureFleet(2000/s.shorten))
	return nil
}

// compareSizes adds a line with Ferry's cost at both sizes, and its greater share of the cheapest peer's.
func (r *rig) compareSizes(title string, servers []*server, measure func(s *server, sizeBytes int) (float64, error)) {
	if !r.chosen(title) {
		return
	}
	var own, shares []string
	met := true
	for _, sizeBytes := range []int{smallBytes, largeBytes} {
		costs, err := r.medianCosts(title+", "+sizeName(sizeBytes), servers, 1, func(s *server) (float64, error) { return measure(s, sizeBytes) })
		if r.fail(title, err); err != nil {
			return
		}
		if own = append(own, brief(costs[0])); len(costs) > 1 {
			share := costs[0] / slices.Min(costs[1:])
			shares, met = append(shares, fmt.Sprintf("%.2f", share)), met && share < 1
		}
	}
	if measured := strings.Join(own, "/") + " µs"; shares == nil {
		r.judge(title, "", true, "%s", measured)
	} else {
		r.judge(title, "below peers", met, "%s: %s times", measured, strings.Join(shares, "/"))
	}
}

// command runs the ferry program, and returns the processor time that it took in microseconds.
func (r *rig) command(input io.Reader, arguments ...string) (float64, error) {
	command, complaints := exec.CommandContext(r.ctx, r.ferryProgram, arguments...), new(bytes.Buffer)
	command.Stdin, command.Stderr = input, complaints
	if err := command.Run(); err != nil {
		return 0, fmt.Errorf("ferry %s: %w: %.500s", arguments[0], err, complaints)
	}
	return float64((command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Microseconds()), nil
}

// costOfPubSub counts the two commands, and not the node.
func (r *rig) costOfPubSub(s *server, sizeBytes int) (float64, error) {
	count := min(50_000, 50_000_000/sizeBytes) / r.shorten
	line := append(load.NewBodies(sizeBytes, false).Append(nil, load.Mark{}), '\n')
	where := []string{"--node", "http://" + local(s.ports[httpDoor]), "--queue", jobsQueue}
	pub, pubErr := r.command(bytes.NewReader(bytes.Repeat(line, count)), append([]string{"pub"}, where...)...)
	sub, subErr := r.command(nil, append([]string{"sub", "--count", fmt.Sprint(count), "--timeout", "30s"}, where...)...)
	return (pub + sub) / float64(count), errors.Join(pubErr, subErr)
}

// startNetwork makes the keys for a topology, and runs some of its sites.
func (r *rig) startNetwork(topology string, names ...string) (dir string, sites []*server, err error) {
	if dir, err = r.folder("network"); err == nil {
		err = os.WriteFile(filepath.Join(dir, "network.toml"), []byte(topology), 0o600)
	}
	if err == nil {
		_, err = r.command(nil, "init", filepath.Join(dir, "network.toml"), "--out", filepath.Join(dir, "net"))
	}
	for i := 0; i < len(names) && err == nil; i++ {
		s := &server{name: "Ferry", ports: map[door]int{amqpDoor: r.port(), httpDoor: r.port()}}
		site := ferrySite{r.hub, filepath.Join(dir, "net", names[i]), s.ports[amqpDoor]}
		if err = r.configure(site, s.ports[httpDoor]); err == nil {
			s.process, err = r.startSite(site, 0)
		}
		if sites = append(sites, s); err == nil {
			err = r.awaitListener(s.process, r.hub, s.ports[httpDoor])
		}
	}
	return dir, sites, err
}

// measureRelay counts the origin, the relay and the destination together.
func (r *rig) measureRelay() error {
	const title = "Relayed"
	if !r.chosen(title) {
		return nil
	}
	// Sites without addresses cannot be linked, so the way between them is through the one that has.
	_, sites, err := r.startNetwork(fmt.Sprintf(strings.Replace(ferryTopology, "site.hub.address", "site.hub = {}\nsite.relay.address", 1), local(r.port())), "relay", "edge", "hub")
	if err != nil {
		return err
	}
	route := load.AMQP(sites[1].endpoint(amqpDoor), "events", routingKey, sites[2].endpoint(amqpDoor), "inbox")
	r.compareSizes(title, sites[:1], func(_ *server, sizeBytes int) (float64, error) {
		return r.costOfRoute(route, sizeBytes, sites[0].process, sites[1].process, sites[2].process)
	})
	return nil
}

const fleetTopology = `network = "bench"
site.hub.address = %q
site."shop-{0001..%04d}".labels = { role = "shop" }
exchange = [{ name = "sales", type = "topic" }, { name = "prices", type = "topic" }]
queue = [
  { name = "ledger", at = "hub", bind = [{ exchange = "sales", key = "sale.#" }] },
  { name = "prices", at = "role=shop", bind = [{ exchange = "prices", key = "price.{site}.#" }] },
  { name = "returns", at = "*" },
]
federation = [
  { exchange = "sales", from = "role=shop", to = "hub", keys = ["sale.{site}.#"] },
  { exchange = "prices", from = "hub", to = "role=shop" },
]
shovel = [{ name = "returns", from = { site = "role=shop", queue = "returns" }, to = { site = "hub", queue = "returns" } }]
`

// measureFleet checks a topology of many shops, and applies a change to it at the hub. The hub's time counts too.
func (r *rig) measureFleet(shops int) error {
	title := fmt.Sprintf("`check`/`apply`, %s sites", grouped(float64(shops)))
	if !r.chosen(title) {
		return nil
	}
	topology := fmt.Sprintf(fleetTopology, local(r.port()), shops)
	dir, sites, err := r.startNetwork(topology, "hub")
	changed := filepath.Join(dir, "changed.toml")
	if err = cmp.Or(err, os.WriteFile(changed, []byte(strings.Replace(topology, "sale.#", "sale.*.paid", 1)), 0o600)); err != nil {
		return err
	}
	check, checkErr := r.command(nil, "check", changed)
	var apply float64
	atHub, err := cost(func() (_ int64, err error) {
		apply, err = r.command(nil, "apply", changed, "--operator", filepath.Join(dir, "net", "operator"), "--node", "http://"+local(sites[0].ports[httpDoor]))
		return 1, err
	}, sites[0].process)
	if err = errors.Join(checkErr, err); err == nil {
		r.judge(title, "", true, "%.2f/%.2f s", check/1e6, (apply+atHub)/1e6)
	}
	return err
}
