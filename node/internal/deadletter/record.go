package deadletter

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
)

// maxUnattendedDeaths bounds a record. A message that passes it is taken to be in a cycle.
const maxUnattendedDeaths = 256

// Record is what the brokers know of a message's deaths. The x-death header cannot serve,
// because it names no sites and any client can write it.
type Record struct {
	Site, Queue string // of the latest death
	Seal        string // proves to that site that a message did die in that queue
	// unattended are the queues that it has died in since a client last published or rejected it.
	unattended []QueueID
}

// QueueID stands for one queue at one site.
type QueueID uint64

const queueIDBytes = 8

// IDOf is a hash, so that a Record stays small.
func IDOf(site, vhost, name string) QueueID {
	hash := fnv.New64a()
	hash.Write(message.AppendNames(nil, site, vhost, name))
	return QueueID(hash.Sum64())
}

// DiedIn reports whether the message has died in a queue with no consumer having a say since.
func (d *Record) DiedIn(id QueueID) bool { return slices.Contains(d.unattended, id) }

// ReadRecord gives the zero record for a message that has none.
func ReadRecord(headers props.Table) (d Record) {
	value, _ := headers.Get(message.HeaderDeaths)
	encoded, _ := value.([]byte)
	fields := message.Names(encoded)
	if len(fields) < 4 {
		return d
	}
	d.Site, d.Queue, d.Seal = fields[0], fields[1], fields[2]
	for ids := []byte(fields[3]); len(ids) >= queueIDBytes && len(d.unattended) < maxUnattendedDeaths; ids = ids[queueIDBytes:] {
		d.unattended = append(d.unattended, QueueID(binary.BigEndian.Uint64(ids)))
	}
	return d
}

func (d *Record) writeTo(properties *props.Properties) {
	var ids []byte
	for _, id := range d.unattended {
		ids = binary.BigEndian.AppendUint64(ids, uint64(id))
	}
	properties.Headers = properties.Headers.Set(message.HeaderDeaths, message.AppendNames(nil, d.Site, d.Queue, d.Seal, string(ids)))
}

// Forgive lets a message that an operator sends on pass through every queue again.
func Forgive(message *message.Message) {
	properties, _ := props.Decode(message.Properties) // checked when it was routed
	record := ReadRecord(properties.Headers)
	if len(record.unattended) > 0 {
		record.unattended = nil
		record.writeTo(&properties)
		message.Properties = properties.Append(nil)
	}
}

// Address is what a record's seal covers. No reply address has this site, so neither kind of seal passes for the other.
func Address(queue, seal string) message.SiteAddress {
	return message.SiteAddress{Site: "/dead", Seal: seal, Queue: queue}
}
