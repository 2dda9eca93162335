package deadletter

import (
	"slices"
	"time"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/queue"
)

// recordDeath updates the x-death header, whose entries are newest first.
func recordDeath(properties *props.Properties, dead queue.DeadLetter, now time.Time) {
	queue, exchange := dead.From.Queue, dead.Message.Exchange
	copies, _ := properties.Headers.Get(message.HeaderCC)
	keys, _ := copies.([]any)
	death := props.Table{
		{Name: "count", Value: int64(1)},
		{Name: "reason", Value: dead.Reason},
		{Name: "queue", Value: queue},
		{Name: "time", Value: now.Truncate(time.Second)},
		{Name: "exchange", Value: exchange},
		{Name: "routing-keys", Value: append([]any{dead.Message.Key}, keys...)},
	}
	if properties.Expiration != "" {
		death = death.Set("original-expiration", properties.Expiration)
		properties.Expiration = ""
	}
	headers := properties.Headers
	value, _ := headers.Get("x-death")
	earlier, _ := value.([]any)
	deaths := []any{death}
	for _, each := range earlier {
		if table, _ := each.(props.Table); table.Text("queue") == queue && table.Text("reason") == dead.Reason {
			deaths[0] = table.Set("count", table.Number("count")+1)
		} else {
			deaths = append(deaths, each)
		}
	}
	prefixes := []string{"x-last-death-"}
	if _, died := headers.Get("x-first-death-queue"); !died {
		prefixes = append(prefixes, "x-first-death-")
	}
	for _, prefix := range prefixes {
		headers = headers.Set(prefix+"queue", queue).Set(prefix+"reason", dead.Reason).Set(prefix+"exchange", exchange)
	}
	properties.Headers = headers.Set("x-death", deaths)
}

func lastDeath(headers props.Table) (last props.Table) {
	value, _ := headers.Get("x-death")
	if deaths, _ := value.([]any); len(deaths) > 0 {
		last, _ = deaths[0].(props.Table)
	}
	return last
}

// Home is the queue where a dead letter last died.
type Home struct {
	Site  string `json:"site,omitempty"` // empty unless it is another
	Queue string `json:"queue"`
}

// HomeOf says where a replay would send a message that is in a queue of this site. It reports false for one
// that has never died, and for one that is back where it last or first died, by a replay or a retry queue.
// That keeps its x-death header, but is live again.
func HomeOf(stored []byte, site, queue string) (Home, bool) {
	properties, _ := props.Decode(stored) // checked when it was routed
	home := Home{Queue: lastDeath(properties.Headers).Text("queue")}
	// Only the brokers' own record can send it to another site.
	if record := ReadRecord(properties.Headers); home.Queue != "" && record.Site != "" && record.Site != site {
		return Home{record.Site, record.Queue}, true
	}
	if home.Queue != "" && properties.Headers.Text("x-first-death-queue") == queue {
		home.Queue = queue
	}
	return home, home.Queue != "" && home.Queue != queue
}

// Revive gives a dead letter the address that it had. Its record of deaths stays.
func Revive(message *message.Message) {
	const maxNameBytes = 255
	properties, _ := props.Decode(message.Properties) // checked when it was routed
	last := lastDeath(properties.Headers)
	value, _ := last.Get("routing-keys")
	if keys, _ := value.([]any); len(keys) > 0 {
		// A forged header must not make an address that AMQP cannot deliver.
		key, _ := keys[0].(string)
		if exchange := last.Text("exchange"); max(len(key), len(exchange)) <= maxNameBytes {
			message.Exchange, message.Key = exchange, key
		}
	}
	message.Seen, message.RoutingHeader = false, nil
}

// Prepare turns a message that has died at a site into its dead letter. The seal is that site's, for the queue's Address.
// It reports whether the message is going round a cycle, and fails if its properties cannot be read.
func Prepare(dead queue.DeadLetter, site, seal string, now time.Time) (m message.Message, cyclic bool, err error) {
	from, m := dead.From, dead.Message
	properties, err := props.Decode(m.Properties)
	if err != nil {
		return m, false, err
	}
	record, id := ReadRecord(properties.Headers), IDOf(site, from.Vhost, from.Queue)
	switch {
	case dead.Reason == queue.ReasonRejected: // a consumer has a say in each round, so this is no endless cycle
		record.unattended = nil
	case record.DiedIn(id) || len(record.unattended) == maxUnattendedDeaths:
		cyclic = true // it came back by way of another site or a shovel, which routing here cannot foresee
	default:
		record.unattended = append(record.unattended, id)
	}
	record.Site, record.Queue, record.Seal = site, from.Queue, seal
	record.writeTo(&properties)
	recordDeath(&properties, dead, now)
	// It has waited once already, and a new key replaces all the old ones.
	properties.Headers = slices.DeleteFunc(properties.Headers, func(f props.Field) bool {
		return f.Name == message.HeaderDelay || f.Name == message.HeaderExchangeDelay || from.NewKey && (f.Name == message.HeaderCC || f.Name == message.HeaderBCC)
	})
	m.Properties, m.RoutingHeader, m.Seen = properties.Append(nil), nil, false
	from.Readdress(&m)
	return m, cyclic, nil
}
