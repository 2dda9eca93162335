package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/leanamqp"
	"github.com/ferrymq/ferry/simulations/internal/load"
	"github.com/ferrymq/ferry/simulations/internal/tunlink"
)

const startTimeout = 2 * time.Minute

// placement is what lies between edge and hub. The zero value is loopback.
type placement struct {
	conditions *tunlink.Conditions
	tcp        string
}

// end is where an edge or a hub runs. Clients reach it on its loopback, and the other end at its ip.
type end struct {
	name, ip  string
	namespace *tunlink.Namespace
}

// rig owns the folders, processes and namespaces of one measurement.
type rig struct {
	*sitting
	dir       string
	link      *tunlink.Link // nil on loopback
	edge, hub end
	ports     []int
	processes []*process
}

func newRig(s *sitting, where placement) (r *rig, err error) {
	r = &rig{sitting: s, edge: end{name: "edge", ip: "127.0.0.1"}, hub: end{name: "hub", ip: "127.0.0.1"}}
	if r.dir, err = os.MkdirTemp(s.dataDir, "bench-"); err != nil || where.conditions == nil {
		return r, err
	}
	if r.link, err = tunlink.New(*where.conditions, where.tcp); err != nil {
		return nil, errors.Join(err, os.Remove(r.dir))
	}
	r.edge, r.hub = end{"edge", tunlink.EdgeIP, r.link.Edge}, end{"hub", tunlink.HubIP, r.link.Hub}
	return r, nil
}

func (r *rig) close() {
	for _, p := range slices.Backward(r.processes) {
		p.stop()
	}
	if r.link != nil {
		r.link.Close()
	}
	os.RemoveAll(r.dir)
}

// folder makes an empty one.
func (r *rig) folder(name string) (string, error) { return os.MkdirTemp(r.dir, name+"-") }

// port finds one that is free, and below the range from which the system picks for outgoing connections.
func (r *rig) port() int {
	port := 20_000 + os.Getpid()%100*100
	for ; port < 32_000; port++ {
		if slices.Contains(r.ports, port) {
			continue
		}
		if listener, err := net.Listen("tcp", local(port)); err == nil {
			listener.Close()
			break
		}
	}
	r.ports = append(r.ports, port)
	return port
}

func local(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

func (e end) address(port int) string { return fmt.Sprintf("%s:%d", e.ip, port) }

// amqp is the guest's way in at a local port.
func (e end) amqp(port int) load.Endpoint {
	return load.Endpoint{
		Login: leanamqp.Login{User: "guest", Password: "guest", Vhost: "/"},
		Dial:  func(ctx context.Context) (net.Conn, error) { return e.namespace.Dial(ctx, local(port)) },
	}
}

// whenReady repeats an attempt while a broker starts, less often as time goes by.
func (r *rig) whenReady(p *process, attempt func() error) error {
	for began := time.Now(); ; time.Sleep(time.Millisecond + time.Since(began)/100) {
		err := attempt()
		switch {
		case err == nil || r.ctx.Err() != nil || time.Since(began) > startTimeout:
			return err
		case p.hasEnded():
			return fmt.Errorf("%s ended while starting", p.name)
		}
	}
}

func (r *rig) awaitListener(p *process, at end, port int) error {
	return r.whenReady(p, func() error {
		socket, err := at.namespace.Dial(r.ctx, local(port))
		if err == nil {
			socket.Close()
		}
		return err
	})
}
