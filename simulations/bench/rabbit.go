package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/load"
)

const (
	// Federation was slower without a cluster name.
	rabbitSettings = `cluster_name = %s
listeners.tcp.1 = %s
%s
loopback_users = none
definitions.import_backend = local_filesystem
definitions.local.path = %s
log.console = true
log.console.level = warning
log.file = false
`
	rabbitDefinitions = `{
"vhosts": [{"name": "/"}],
"users": [{"name": "guest", "password": "guest", "tags": []}],
"permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
"exchanges": [
  {"vhost": "/", "name": "shovelled", "type": "topic", "durable": true, "auto_delete": false, "arguments": {}},
  {"vhost": "/", "name": "federated", "type": "topic", "durable": true, "auto_delete": false, "arguments": {}}],
"queues": [
  {"vhost": "/", "name": "shovelled", "durable": true, "auto_delete": false, "arguments": {"x-queue-type": "quorum"}},
  {"vhost": "/", "name": "federated", "durable": true, "auto_delete": false, "arguments": {"x-queue-type": "quorum"}}],
%s
}`
	// At the edge only the shovel's source is bound: the federation makes a quorum queue of its own.
	rabbitEdge = `"bindings": [
  {"vhost": "/", "source": "shovelled", "destination": "shovelled", "destination_type": "queue", "routing_key": "#", "arguments": {}}]`
	rabbitHub = `"bindings": [
  {"vhost": "/", "source": "federated", "destination": "federated", "destination_type": "queue", "routing_key": "#", "arguments": {}}],
"policies": [
  {"vhost": "/", "name": "federate", "pattern": "^federated$", "apply-to": "exchanges", "priority": 0, "definition": {"federation-upstream": "edge"}}],
"parameters": [
  {"vhost": "/", "component": "federation-upstream", "name": "edge", "value":
    {"uri": %[1]q, "ack-mode": "on-confirm", "prefetch-count": %[2]d, "queue-type": "quorum", "reconnect-delay": 1}},
  {"vhost": "/", "component": "shovel", "name": "edge", "value":
    {"src-uri": %[1]q, "src-queue": "shovelled", "src-predeclared": true, "src-prefetch-count": %[2]d,
     "dest-uri": "amqp://", "dest-queue": "shovelled", "dest-predeclared": true, "ack-mode": "on-confirm", "reconnect-delay": 1}}]`
	rabbitPrefetch = 10_000
)

// rabbit is two RabbitMQ nodes with quorum queues, joined both by a shovel and by a federated exchange.
func rabbit() broker {
	return broker{"RabbitMQ", peerRabbit, func(r *rig) ([]contender, error) {
		edgePort, hubPort, linkPort := r.port(), r.port(), r.port()
		upstream := r.edge.address(linkPort)
		edge, err := r.startRabbit(r.edge, r.newErlangCluster(r.edge.name), edgePort, "listeners.tcp.2 = "+upstream, rabbitEdge)
		if err != nil {
			return nil, err
		}
		hub, err := r.startRabbit(r.hub, r.newErlangCluster(r.hub.name), hubPort, "", fmt.Sprintf(rabbitHub, "amqp://guest:guest@"+upstream, rabbitPrefetch))
		if err != nil {
			return nil, err
		}
		from, to := r.edge.amqp(edgePort), r.hub.amqp(hubPort)
		return slices.Concat(
			amqpContenders("RabbitMQ shovel", from, "shovelled", to, "shovelled"),
			amqpContenders("RabbitMQ federation", from, "federated", to, "federated")[:1],
		), errors.Join(r.awaitListener(edge, r.edge, edgePort), r.awaitListener(hub, r.hub, hubPort))
	}}
}

// rabbitCluster is three nodes with one quorum queue, which is led by the node that the clients use.
func rabbitCluster() broker {
	const name = "RabbitMQ, amqp091-go"
	return broker{name, peerRabbit, func(r *rig) ([]contender, error) {
		ends, cluster, settings := replicaEnds(), r.newErlangCluster("hub"), "cluster_formation.peer_discovery_backend = classic_config"
		for i, at := range ends {
			settings += fmt.Sprintf("\ncluster_formation.classic_config.nodes.%d = %s@localhost", i+1, at.name)
		}
		ports, nodes := []int{r.port(), r.port(), r.port()}, make([]*process, len(ends))
		var err error
		for i := 0; i < len(ends) && err == nil; i++ {
			nodes[i], err = r.startRabbit(ends[i], cluster, ports[i], settings, `"bindings": []`)
		}
		for i := 0; i < len(ends) && err == nil; i++ {
			err = r.awaitListener(nodes[i], ends[i], ports[i])
		}
		if err != nil {
			return nil, err
		}
		leader := ends[0].amqp(ports[0])
		return []contender{{name: name, fsync: true, route: libraryRoute(leader, "amq.topic", leader, "inbox")}}, r.declareQuorumQueue(leader, len(ends))
	}}
}

func (r *rig) declareInbox(at load.Endpoint) error {
	client, err := dialLibrary(r.ctx, at)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = client.channel.QueueDeclare("inbox", true, false, false, false, amqp.Table{"x-queue-type": "quorum"})
	return errors.Join(err, client.channel.QueueBind("inbox", "#", "amq.topic", false, nil))
}

func (r *rig) declareQuorumQueue(at load.Endpoint, members int) error {
	if err := r.declareInbox(at); err != nil {
		return err
	}
	// Nodes that had failed to form a cluster would make a queue of one member, and say nothing.
	if logs, _ := filepath.Glob(filepath.Join(r.dir, "rabbitmq-*/data/*/quorum/*/2F_INB*")); len(logs) != members {
		return fmt.Errorf("the quorum queue is on %d nodes, not %d", len(logs), members)
	}
	return nil
}

// erlangCluster is what the nodes of one cluster share, and share with no other.
type erlangCluster struct {
	name, cookie string
	plugins      string
	mapperPort   int
	mapper       *process // started with the first node
}

func (r *rig) newErlangCluster(name string) *erlangCluster {
	return &erlangCluster{name: name, cookie: rand.Text(), plugins: "rabbitmq_shovel, rabbitmq_federation", mapperPort: r.port()}
}

// startRabbit runs a node with files and ports of its own.
func (r *rig) startRabbit(at end, cluster *erlangCluster, amqpPort int, moreSettings, definitions string) (*process, error) {
	dir, err := r.folder("rabbitmq")
	if err != nil {
		return nil, err
	}
	in := func(name string) string { return filepath.Join(dir, name) }
	for name, text := range map[string]string{
		"rabbitmq.conf":    fmt.Sprintf(rabbitSettings, cluster.name, local(amqpPort), moreSettings, in("definitions.json")),
		"definitions.json": fmt.Sprintf(rabbitDefinitions, definitions),
		".erlang.cookie":   cluster.cookie,
		"plugins":          "[" + cluster.plugins + "].\n",
	} {
		if err := os.WriteFile(in(name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	variables := []string{
		"HOME=" + dir,
		"PATH=" + filepath.Join(r.rabbitRoot, "bin") + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"ERL_ROOTDIR=" + filepath.Join(r.rabbitRoot, "lib/erlang"),
		"ERL_EPMD_ADDRESS=127.0.0.1",
		fmt.Sprint("ERL_EPMD_PORT=", cluster.mapperPort),
		"ERL_CRASH_DUMP_SECONDS=0",
		// Schedulers that spin would take the cores from the other node and the clients.
		"ERL_FLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none",
		"RABBITMQ_NODENAME=" + at.name + "@localhost",
		fmt.Sprint("RABBITMQ_DIST_PORT=", r.port()),
		"RABBITMQ_CONF_ENV_FILE=" + in("absent.conf"),
		"RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"),
		"RABBITMQ_CONFIG_FILES=" + in("absent.d"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + in("absent.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + in("plugins"),
		"RABBITMQ_MNESIA_BASE=" + in("data"),
		"RABBITMQ_LOG_BASE=" + dir,
	}
	if cluster.mapper == nil {
		cluster.mapper, err = r.spawn(at, "epmd", variables, filepath.Join(r.rabbitRoot, "bin/epmd"))
	}
	if err == nil {
		err = r.awaitListener(cluster.mapper, at, cluster.mapperPort)
	}
	if err != nil {
		return nil, err
	}
	return r.spawn(at, "RabbitMQ", variables, filepath.Join(r.rabbitRoot, "lib/rabbitmq/sbin/rabbitmq-server"))
}
