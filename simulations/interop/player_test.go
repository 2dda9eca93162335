//go:build interop

package interop

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// probeChannel is where a player counts a queue's messages, out of the script's way.
const probeChannel = 99

// inventedName matches the names that a broker makes up.
var inventedName = regexp.MustCompile(`(amq\.(?:gen-|ctag-|rabbitmq\.reply-to\.))[^ "]+`)

// player plays a script against one broker, and reports what its clients see.
type player struct {
	t       *testing.T
	address string
	clients map[int]*client
	// watched has the queues that may exist, each with the connection that declared it and so may look at it.
	watched           map[string]int
	queues, exchanges map[string]bool // to delete afterwards
	replyTo           string          // of the latest delivery that had one
	seen              []string        // events since the current step began
	missing           []string        // queues that went since then
}

func newPlayer(t *testing.T, server broker) *player {
	return &player{t: t, address: server.address, clients: map[int]*client{},
		watched: map[string]int{}, queues: map[string]bool{}, exchanges: map[string]bool{}}
}

func (p *player) client(number int) *client {
	if c := p.clients[number]; c == nil || c.closed {
		p.collect()
		p.clients[number] = dial(p.t, p.address)
	}
	return p.clients[number]
}

func (p *player) play(s step) {
	p.seen, p.missing = nil, nil
	c, values, channel := p.client(s.connection), maps.Clone(s.values), s.channel
	if index, relative := strings.CutPrefix(values["tag"], "@"); relative {
		state := c.channels[channel]
		if state == nil || len(state.unsettled) == 0 {
			return
		}
		position, _ := strconv.Atoi(index)
		values["tag"] = fmt.Sprint(state.unsettled[position%len(state.unsettled)])
	}
	for name, value := range values {
		if value == "@reply" {
			values[name] = p.replyTo
		}
	}
	if s.method == "connection.close" {
		channel = 0
	}
	reply := c.call(channel, s.method, values)
	c.record(reply)
	switch {
	case s.method == "exchange.declare" && !strings.HasPrefix(values["exchange"], "amq."):
		p.exchanges[values["exchange"]] = true
	case reply.name == "queue.declare-ok" && !values.has("passive") && !strings.HasPrefix(values["queue"], "amq."):
		p.queues[reply.values["queue"]] = true
		// Looking at a queue renews its lease, and RabbitMQ counts a stream only every few seconds.
		if !values.has("x-expires") && values["x-queue-type"] != "stream" {
			p.watched[reply.values["queue"]] = s.connection
		}
	}
}

// observe waits for what the latest step set in motion: it looks until two looks in a row find the same.
func (p *player) observe() string {
	for previous := p.look(); ; {
		current := p.look()
		if current == previous {
			return current
		}
		previous = current
	}
}

// look makes a round trip through every channel and every queue, which flushes what each had to send.
func (p *player) look() string {
	for _, number := range slices.Sorted(maps.Keys(p.clients)) {
		c := p.clients[number]
		for _, channel := range slices.Sorted(maps.Keys(c.channels)) {
			if channel != probeChannel && c.channels[channel] != nil {
				if reply := c.call(channel, "exchange.declare", words{"exchange": "amq.direct", "passive": ""}); reply.name != "exchange.declare-ok" {
					c.record(reply)
				}
			}
		}
	}
	var counts []string
	for _, queue := range slices.Sorted(maps.Keys(p.watched)) {
		number := p.watched[queue]
		if p.clients[number].closed {
			number = 0
		}
		reply := p.client(number).call(probeChannel, "queue.declare", words{"queue": queue, "passive": ""})
		switch {
		case reply.name == "queue.declare-ok":
			counts = append(counts, fmt.Sprintf("queue %s has %s ready, %s consuming", queue, reply.values["messages"], reply.values["consumers"]))
		case reply.values["code"] == "404":
			delete(p.watched, queue)
			p.missing = append(p.missing, "queue "+queue+" is gone")
		default:
			counts = append(counts, "queue "+queue+" answers"+reply.values.String())
		}
	}
	p.collect()
	// Order counts among the events of one kind on one channel. Between them a broker may choose.
	lines := slices.Clone(p.seen)
	slices.SortStableFunc(lines, func(a, b string) int { return slices.Compare(strings.Fields(a)[:2], strings.Fields(b)[:2]) })
	lines = append(lines, slices.Sorted(slices.Values(append(counts, p.missing...)))...)
	return inventedName.ReplaceAllString(strings.Join(lines, "\n"), "$1*")
}

func (p *player) collect() {
	for number, c := range p.clients {
		for _, e := range c.events {
			if e.values.has("reply-to") {
				p.replyTo = e.values["reply-to"]
			}
			if text, explained := e.values["text"]; explained { // clients match on NOT_FOUND and the like, not on the prose after it
				e.values["text"], _, _ = strings.Cut(text, " ")
			}
			place := fmt.Sprint(number)
			if e.channel > 1 {
				place += fmt.Sprint(".", e.channel)
			}
			p.seen = append(p.seen, place+" "+e.name+e.values.String())
		}
		c.events = nil
	}
}

// tidy leaves the broker as the script found it.
func (p *player) tidy() {
	for _, c := range p.clients {
		c.close()
	}
	c := p.client(0)
	defer c.close()
	for queue := range p.queues {
		eventually(p.t, "queue "+queue+" to go", func() bool {
			return c.call(1, "queue.delete", words{"queue": queue}).name == "queue.delete-ok"
		})
	}
	for exchange := range p.exchanges {
		c.call(1, "exchange.delete", words{"exchange": exchange})
	}
}
