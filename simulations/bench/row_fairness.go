package main

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// measureFairness starts a bulk TCP flow on a clean path that Ferry already fills.
func measureFairness(s *sitting) error {
	const title = "A cubic TCP flow beside Ferry, on the clean path"
	p := cleanPath()
	return s.with(p.with(cubic), []broker{ferry(0)}, func(r *rig, contenders []contender) error {
		var tcpShare, ferryShare float64
		plan := p.plan(s, true)
		plan.Duration, plan.During = 0, func(ctx context.Context, arrived func() int64) error {
			var tcpBytes atomic.Int64
			if err := errors.Join(r.startFlow(ctx, &tcpBytes), s.sleep(s.short(25))); err != nil {
				return err
			}
			began, bytesBefore, messagesBefore := time.Now(), tcpBytes.Load(), arrived()
			err := s.sleep(s.short(45))
			seconds := time.Since(began).Seconds()
			tcpShare = p.share(float64(tcpBytes.Load()-bytesBefore) / seconds)
			ferryShare = p.share(float64((arrived()-messagesBefore)*wanBytes) / seconds)
			return err
		}
		if _, ok := s.run(r, contenders[0], plan); ok {
			s.judge(title, "gets a third of the link", tcpShare >= 100.0/3, "%.0f%%, and Ferry %.0f%%", tcpShare, ferryShare)
		}
		return nil
	})
}

// startFlow sends from the edge to the hub until ctx ends, and counts what arrives.
func (r *rig) startFlow(ctx context.Context, arrivedBytes *atomic.Int64) error {
	var listener net.Listener
	if err := r.hub.namespace.Do(func() (err error) { listener, err = net.Listen("tcp4", r.hub.address(0)); return err }); err != nil {
		return err
	}
	defer listener.Close()
	sender, err := r.edge.namespace.Dial(ctx, listener.Addr().String())
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { sender.Close() })
	defer context.AfterFunc(ctx, func() { listener.Close() })()
	receiver, err := listener.Accept()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { receiver.Close() })
	pump := func(move func([]byte) (int, error), moved *atomic.Int64) {
		for buffer := make([]byte, 256<<10); ; {
			size, err := move(buffer)
			if moved.Add(int64(size)); err != nil {
				return
			}
		}
	}
	go pump(sender.Write, new(atomic.Int64))
	go pump(receiver.Read, arrivedBytes)
	return nil
}
