package workload

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

const (
	windowMessages = 256
	windowBytes    = 8 << 20
	// patience is how long a publisher waits on a full window before it counts as
	// blocked, how late a publish may be, and how long the last confirms may take.
	patience = 5 * time.Second
)

type publisher struct {
	scenario.Publisher
	id       int
	journal  *journal.Journal
	random   *rand.Rand
	routes   map[string]*oracle.Publish
	body     []byte
	resender resender

	due       time.Duration // of the current burst
	burstLeft int
	published int
	end       time.Duration
}

// Publish runs a publisher until its window closes, its count is reached or the
// time is up. It never sends a message twice. Publishes that fall due while it
// cannot send are skipped, unless it has a count to reach.
func Publish(ctx context.Context, id int, spec scenario.Publisher, until time.Duration, seed uint64, dial Dial, j *journal.Journal) {
	p := &publisher{
		Publisher: spec, id: id, journal: j, random: rand.New(rand.NewPCG(seed, uint64(id))),
		routes: map[string]*oracle.Publish{}, due: spec.Start, burstLeft: spec.Burst, end: min(spec.End(), until),
	}
	p.resender.drops = map[*oracle.Publish]bool{}
	if p.Interval > 0 && p.Count == 0 {
		p.due += time.Duration(p.random.Int64N(int64(min(p.Interval, p.end-p.due)))) // publishers do not fire in step
	}
	ctx, cancel := context.WithTimeout(ctx, p.end+patience-j.Now())
	defer cancel()
	for delay := p.due - j.Now(); !p.finished() && bubble.Sleep(ctx, delay); delay = retryDelay {
		c, err := open(ctx, dial, p.Vhost)
		if err == nil {
			closes := c.channel.NotifyClose(make(chan *amqp.Error, 1))
			p.session(ctx, c)
			if c.close(); len(closes) > 0 {
				err = <-closes
			}
		}
		// The library's own word for any refusal of a connection is that the vhost is closed to it.
		if errors.Is(err, amqp.ErrVhost) {
			err = &amqp.Error{Server: true, Reason: "its site refused the connection, as it does at a limit or for a missing vhost"}
		}
		if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal.Server {
			j.Write(func(time.Duration) { j.Refusals[id] = refusal.Reason })
		}
	}
	p.skipOverdue(p.end)
}

func (p *publisher) finished() bool {
	return p.due >= p.end || p.journal.Now() > p.end || p.Count > 0 && p.published == p.Count
}

// session publishes on one connection until it breaks or all is confirmed.
func (p *publisher) session(ctx context.Context, c *client) {
	if p.Transaction > 0 {
		p.transact(ctx, c)
		return
	}
	if !p.isCovered(c) || c.channel.Confirm(false) != nil {
		return
	}
	confirms := c.channel.NotifyPublish(make(chan amqp.Confirmation, windowMessages))
	blockings := c.connection.NotifyBlocked(make(chan amqp.Blocking, 2*windowMessages))
	var unconfirmed []int
	var told, stopped bool // the node said "blocked"; this stop has been counted
	stop := func() {
		if !stopped {
			stopped = true
			p.journal.Write(func(time.Duration) { p.journal.Blocked++ })
		}
	}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for !p.finished() || len(unconfirmed) > 0 {
		p.skipOverdue(p.journal.Now() - patience)
		full := len(unconfirmed) == windowMessages || len(unconfirmed)*p.SizeBytes >= windowBytes
		switch wait := p.due - p.journal.Now(); {
		case p.finished() && len(unconfirmed) == 0:
			return
		case p.finished() || told || full && stopped:
			timer.Stop()
		case full:
			timer.Reset(patience)
		case wait > 0:
			timer.Reset(wait)
		default:
			id, err := p.send(c.channel)
			if err != nil {
				return
			}
			unconfirmed, stopped = append(unconfirmed, id), false
			continue
		}
		select {
		case confirm, open := <-confirms:
			if !open {
				return
			}
			p.record(unconfirmed[0], confirm.Ack)
			if confirm.Ack && p.resend(c.channel, unconfirmed[0]) {
				unconfirmed = append(unconfirmed, noMessage)
			}
			unconfirmed = unconfirmed[1:]
		case blocking, open := <-blockings:
			if !open {
				blockings = nil
			} else if told = blocking.Active; told {
				stop()
			}
		case <-timer.C:
			if full {
				stop()
			}
		case <-ctx.Done():
			return
		}
	}
}

func (p *publisher) record(id int, acknowledged bool) {
	if id == noMessage {
		return
	}
	p.journal.Write(func(now time.Duration) {
		if message := &p.journal.Messages[id]; acknowledged {
			message.Confirmed = now
		} else {
			message.Nacked = true
		}
	})
}

func (p *publisher) skipOverdue(limit time.Duration) {
	limit = min(limit, p.end)
	if p.Count > 0 || p.due >= limit {
		return
	}
	bursts := (limit-p.due-1)/p.Interval + 1
	skipped := p.burstLeft + int(bursts-1)*p.Burst
	p.due, p.burstLeft = p.due+bursts*p.Interval, p.Burst
	p.journal.Write(func(time.Duration) { p.journal.Skipped += skipped })
}

func (p *publisher) send(channel *amqp.Channel) (id int, err error) {
	route, headers := p.draw()
	if len(p.Fields) > 0 {
		p.body = appendFields(p.body[:0], p.SizeBytes, p.Fields, p.random)
	} else {
		p.body = appendBody(p.body[:0], p.SizeBytes, p.RandomBody, p.random)
	}
	message := journal.Message{Publisher: p.id, Publish: route, Size: len(p.body), Checksum: crc32.ChecksumIEEE(p.body), Confirmed: journal.Never}
	p.journal.Write(func(now time.Duration) {
		id, message.Sent = len(p.journal.Messages), now
		p.journal.Messages = append(p.journal.Messages, message)
	})
	p.published++
	if p.burstLeft--; p.burstLeft == 0 {
		p.due, p.burstLeft = p.due+p.Interval, p.Burst
	}
	return id, channel.Publish(route.Exchange, route.Key, false, false, amqp.Publishing{
		MessageId: strconv.Itoa(id), DeliveryMode: amqp.Persistent, Headers: headers, Priority: uint8(route.Priority), Body: p.body,
	})
}

// draw picks the next message's key and headers.
func (p *publisher) draw() (*oracle.Publish, amqp.Table) {
	key := p.Key
	if p.Keys > 0 {
		key = strings.ReplaceAll(key, "{n}", strconv.Itoa(p.random.IntN(p.Keys)))
	}
	choices := []byte(key)
	var headers amqp.Table
	for _, header := range p.Headers {
		if headers == nil {
			headers = amqp.Table{}
		}
		choice := p.random.IntN(len(header.Values))
		headers[header.Name], choices = header.Values[choice], fmt.Appendf(choices, "\x00%d", choice)
	}
	var priority int64
	if len(p.Priorities) > 0 {
		priority = p.Priorities[p.random.IntN(len(p.Priorities))]
		choices = append(choices, 0, byte(priority))
	}
	route := p.routes[string(choices)]
	if route == nil {
		route = &oracle.Publish{Site: p.Site, Vhost: p.Vhost, Exchange: p.Exchange, Key: key, Fields: headers, Priority: priority}
		p.routes[string(choices)] = route
	}
	return route, headers
}
