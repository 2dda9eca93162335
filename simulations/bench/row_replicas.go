package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/ferrymq/ferry/federation"
	"github.com/ferrymq/ferry/simulations/internal/load"
	"github.com/ferrymq/ferry/topology"
)

const replicatedTopology = `network = "bench"
site.hub.replicas = { a = %q, b = %q, c = %q }
exchange = [{ name = "events", type = "topic" }]
queue = [{ name = "inbox", type = "quorum", bind = [{ exchange = "events", key = "#" }] }]
`

// replicaEnds are where the three machines of a cluster run.
func replicaEnds() []end {
	return []end{{name: "a", ip: "127.0.0.1"}, {name: "b", ip: "127.0.0.1"}, {name: "c", ip: "127.0.0.1"}}
}

// ferryReplica is a running replica.
type ferryReplica struct {
	ferrySite
	process  *process
	httpPort int
}

func (r *rig) startReplicas() (replicas []ferryReplica, err error) {
	dir, err := r.folder("ferry")
	if err != nil {
		return nil, err
	}
	network, problems := topology.Parse("bench.toml", fmt.Appendf(nil, replicatedTopology, local(r.port()), local(r.port()), local(r.port())))
	if network == nil {
		return nil, fmt.Errorf("topology: %v", problems)
	}
	if _, err := federation.Init(network, dir); err != nil {
		return nil, err
	}
	for _, at := range replicaEnds() {
		replica := ferryReplica{ferrySite: ferrySite{at, filepath.Join(dir, topology.ReplicaFolder("hub", at.name)), r.port()}, httpPort: r.port()}
		if err := r.configure(replica.ferrySite, replica.httpPort); err != nil {
			return nil, err
		}
		if replica.process, err = r.startSite(replica.ferrySite, 0); err != nil {
			return nil, err
		}
		replicas = append(replicas, replica)
	}
	return replicas, nil
}

// awaitLeader returns the index of the leader, once all replicas say that the others follow it.
func (r *rig) awaitLeader(replicas []ferryReplica) (leader int, err error) {
	client := http.Client{Timeout: goodbyeTimeout}
	leaderSeenBy := func(replica ferryReplica) (int, error) {
		response, err := client.Get("http://" + local(replica.httpPort) + "/api/v1/status")
		if err != nil {
			return 0, err
		}
		defer response.Body.Close()
		var status struct{ Replicas []struct{ Name, Role string } }
		if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
			return 0, err
		}
		found, followers := -1, 0
		for _, seen := range status.Replicas {
			switch seen.Role {
			case "leader":
				found = slices.IndexFunc(replicas, func(other ferryReplica) bool { return other.name == seen.Name })
			case "follower":
				followers++
			}
		}
		if found < 0 || followers != len(replicas)-1 {
			return 0, fmt.Errorf("the replicas are not all in step: %v", status.Replicas)
		}
		return found, nil
	}
	err = r.whenReady(replicas[0].process, func() error {
		for i, replica := range replicas {
			seen, err := leaderSeenBy(replica)
			if err != nil {
				return err
			}
			if i > 0 && seen != leader {
				return errors.New("the replicas name different leaders")
			}
			leader = seen
		}
		return nil
	})
	return leader, err
}

func ferryCluster() broker {
	const name = "Ferry, amqp091-go"
	return broker{name: name, start: func(r *rig) ([]contender, error) {
		replicas, err := r.startReplicas()
		if err != nil {
			return nil, err
		}
		leader, err := r.awaitLeader(replicas)
		at := replicas[leader].amqp(replicas[leader].amqpPort)
		return []contender{{name: name, fsync: true, route: libraryRoute(at, "events", at, "inbox")}}, err
	}}
}

// measureReplicated gives each broker its usual client, connected to the machine that leads.
func measureReplicated(s *sitting) error {
	const title = "Three replicas, 1 KiB"
	race := func(r *rig, contenders []contender) error {
		s.race(r, title, contenders, rounds, func(contender) load.Plan { return s.plan(1024, 2, 4) })
		return nil
	}
	s.fail("Ferry and NATS", s.with(placement{}, []broker{ferryCluster(), natsCluster()}, race))
	s.fail("RabbitMQ", s.with(placement{}, []broker{rabbitCluster()}, race))
	s.judgeRate(title, 2, "NATS without fsync", func(f figure) bool { return f.Peer == peerNATS })
	s.judgeRate(title, 5, "RabbitMQ's quorum queue", func(f figure) bool { return f.Peer == peerRabbit })
	return nil
}

func measureFailover(s *sitting) error {
	r, err := newRig(s, placement{})
	if err != nil {
		return err
	}
	defer r.close()
	if err := r.failovers(uint64(10_000_000 / s.shorten)); err != nil {
		return errors.Join(err, r.logTails())
	}
	return nil
}

// failovers fills a queue, and then freezes one leader after another.
func (r *rig) failovers(count uint64) error {
	const freezes = 5
	replicas, err := r.startReplicas()
	if err != nil {
		return err
	}
	leader, err := r.awaitLeader(replicas)
	if err != nil {
		return err
	}
	if err := r.fill(replicas[leader].ferrySite, load.NewBodies(256, false), 0, count); err != nil {
		return err
	}
	var seconds []float64
	for range freezes {
		if leader, err = r.awaitLeader(replicas); err != nil {
			return err
		}
		took, err := r.timeFailover(replicas[leader].process, replicas[(leader+1)%len(replicas)])
		if err != nil {
			return err
		}
		progress(r.row, "froze %s, and had a confirm after %v", replicas[leader].name, took.Round(time.Millisecond))
		seconds = append(seconds, took.Seconds())
	}
	if leader, err = r.awaitLeader(replicas); err != nil {
		return err
	}
	client, err := dialLibrary(r.ctx, replicas[leader].amqp(replicas[leader].amqpPort))
	if err != nil {
		return err
	}
	defer client.Close()
	queue, err := client.channel.QueueDeclarePassive("inbox", true, false, false, false, nil)
	if confirmed := int(count) + freezes; err != nil || queue.Messages < confirmed {
		return errors.Join(err, fmt.Errorf("the queue has %d of the %d confirmed messages", queue.Messages, confirmed))
	}
	worst := slices.Max(seconds)
	r.judge("From freezing the leader to the next confirm, with "+grouped(float64(count))+" messages queued", "2 s", worst <= 2,
		"%.2f s at worst and %.2f s at the median, in %d freezes", worst, median(seconds), freezes)
	return nil
}

// timeFailover has a publisher at a follower. It has no timeout of its own, and connects again only when it is disconnected.
func (r *rig) timeFailover(leader *process, follower ferryReplica) (time.Duration, error) {
	connect := func() (load.Publisher, error) { return localRoute(follower.ferrySite).Publisher(r.ctx, 1) }
	publisher, err := connect()
	if err != nil {
		return 0, err
	}
	thaw, err := freeze(leader.command.Process)
	if err != nil {
		publisher.Close()
		return 0, err
	}
	defer thaw()
	began, connected := time.Now(), true
	var took time.Duration
	err = r.whenReady(follower.process, func() (err error) {
		if !connected {
			if publisher, err = connect(); err != nil {
				return err
			}
		}
		defer publisher.Close()
		err = errors.Join(publisher.Publish([]byte("after")), publisher.Flush())
		took, connected = time.Since(began), false
		return err
	})
	return took, err
}
