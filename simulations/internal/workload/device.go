package workload

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"github.com/ferrymq/ferry/simulations/internal/bubble"
	"github.com/ferrymq/ferry/simulations/internal/journal"
	"github.com/ferrymq/ferry/simulations/internal/leanmqtt"
	"github.com/ferrymq/ferry/simulations/internal/oracle"
	"github.com/ferrymq/ferry/simulations/internal/scenario"
)

// failoverPatience is how long a device waits for a site that is down before it tries its next.
const failoverPatience = 3 * time.Second

var (
	keyToTopic = strings.NewReplacer(".", "/", "*", "+")
	topicToKey = strings.NewReplacer("/", ".", ".", "/")
)

// Device is an MQTT client that has a lasting session at each site that it visits.
// On each connection it sets its status to online, and leaves a will that sets it to offline.
type Device struct {
	scenario.Device
	Until   time.Duration // after which it no longer leaves by itself
	Dial    func(ctx context.Context, site string) (net.Conn, error)
	Journal *journal.Journal

	sessions    map[string]*journal.Binding // by site
	connections int
}

// Run takes the device from site to site until ctx ends.
func (d *Device) Run(ctx context.Context) {
	d.sessions = map[string]*journal.Binding{}
	for turn, wait := 0, d.Start-d.Journal.Now(); bubble.Sleep(ctx, wait); turn, wait = turn+1, d.Away {
		status := d.Stops[turn%len(d.Stops)]
		d.visit(ctx, status.Site, status)
	}
}

// ReadOut comes after Run. It takes what waits in each session, for the given time.
func (d *Device) ReadOut(ctx context.Context, each time.Duration) {
	for site := range d.sessions {
		reading, stop := context.WithTimeout(ctx, each)
		d.visit(reading, site, nil)
		stop()
	}
}

// visit is one connection. It sets no status and leaves no will if status is nil.
func (d *Device) visit(ctx context.Context, site string, status *oracle.Publish) {
	dialling, stop := context.WithTimeout(ctx, failoverPatience)
	defer stop()
	socket, err := d.Dial(dialling, site)
	if err != nil {
		return
	}
	hangUp := func() { _ = socket.Close() } // an in-memory connection always closes
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()

	d.connections++
	login := leanmqtt.Device{ClientID: d.Name, User: "guest", Password: "guest"}
	var online *journal.Value
	if status != nil {
		login.WillTopic, login.Will = keyToTopic.Replace(status.Key), fmt.Sprintf("%s offline %d", d.Name, d.connections)
		defer func() { d.noteWill(status, login.Will, online) }()
	}
	c, err := login.Connect(socket)
	if err != nil {
		return
	}
	if status != nil {
		online = newValue(d.Journal, journal.Value{Publish: status, Body: "online"})
		c.Retain(login.WillTopic, 1, []byte(online.Body))
		if d.Stay > 0 && d.Journal.Now()+d.Stay < d.Until {
			_ = socket.SetReadDeadline(time.Now().Add(d.Stay)) // it fails only once closed, and then so does the read
		}
	}
	if d.sessions[site] == nil {
		exchange := oracle.Place{Site: site, Vhost: "/", Name: scenario.MQTTExchange}
		d.sessions[site] = newBinding(d.Journal, journal.Binding{Client: d.Name, Exchange: exchange, Key: d.Key})
	}
	c.Request(keyToTopic.Replace(d.Key), 2)
	if err := d.listen(c, d.sessions[site], online); errors.Is(err, os.ErrDeadlineExceeded) {
		// It waits for the site to hang up, so that nothing of this connection is still unread when it turns up elsewhere.
		_ = socket.SetReadDeadline(time.Time{})
		c.Abandon()
		for err = c.Push(); err == nil; {
			_, err = socket.Read(make([]byte, 4096))
		}
	}
}

func (d *Device) listen(c *leanmqtt.Conn, session *journal.Binding, online *journal.Value) error {
	for asked := d.Journal.Now(); ; {
		packet, err := c.Next()
		switch {
		case err != nil:
			return err
		case packet.Type == leanmqtt.Puback && online != nil:
			d.Journal.Write(func(now time.Duration) { online.Confirmed = now })
		case packet.Type == leanmqtt.Suback && packet.Body[len(packet.Body)-1] == 1:
			noteMade(d.Journal, session, asked)
		case packet.Type == leanmqtt.Publish:
			receipt := journal.Receipt{Key: topicToKey.Replace(string(packet.Topic)), Connection: d.connections, Redelivered: packet.Duplicate}
			noteReceipt(d.Journal, session, receipt, packet.Body)
			c.Ack(leanmqtt.Puback, packet.ID)
		}
	}
}

// noteWill records that a connection has ended. Its will is certain only if the site had confirmed something after it.
func (d *Device) noteWill(status *oracle.Publish, body string, online *journal.Value) {
	d.Journal.Write(func(now time.Duration) {
		will := &journal.Value{Publish: status, Body: body, Will: true, Follows: online, Sent: now, Confirmed: journal.Never}
		if online != nil && online.Confirmed != journal.Never {
			will.Confirmed = now
		}
		d.Journal.Values = append(d.Journal.Values, will)
	})
}
