package broker

import (
	"encoding/binary"
	"hash/fnv"
	"slices"

	"github.com/ferrymq/ferry/node/internal/message"
	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/store"
)

// maxUnattendedDeaths bounds a record. A message that passes it is taken to be in a cycle.
const maxUnattendedDeaths = 256

// deathRecord is what the brokers know of a message's deaths. The x-death header cannot serve,
// because it names no sites and any client can write it.
type deathRecord struct {
	site, queue string // of the latest death
	seal        string // proves to that site that a message did die in that queue
	// unattended are the queues that it has died in since a client last published or rejected it.
	unattended []queueID
}

// queueID stands for one queue at one site.
type queueID uint64

const queueIDBytes = 8

func idOfQueue(site, vhost, name string) queueID {
	hash := fnv.New64a()
	hash.Write(message.AppendNames(nil, site, vhost, name))
	return queueID(hash.Sum64())
}

func (d *deathRecord) diedIn(id queueID) bool { return slices.Contains(d.unattended, id) }

// readDeathRecord gives the zero record for a message that has none.
func readDeathRecord(headers props.Table) (d deathRecord) {
	value, _ := headers.Get(message.HeaderDeaths)
	encoded, _ := value.([]byte)
	fields := message.Names(encoded)
	if len(fields) < 4 {
		return d
	}
	d.site, d.queue, d.seal = fields[0], fields[1], fields[2]
	for ids := []byte(fields[3]); len(ids) >= queueIDBytes && len(d.unattended) < maxUnattendedDeaths; ids = ids[queueIDBytes:] {
		d.unattended = append(d.unattended, queueID(binary.BigEndian.Uint64(ids)))
	}
	return d
}

func (d *deathRecord) writeTo(properties *props.Properties) {
	var ids []byte
	for _, id := range d.unattended {
		ids = binary.BigEndian.AppendUint64(ids, uint64(id))
	}
	properties.Headers = properties.Headers.Set(message.HeaderDeaths, message.AppendNames(nil, d.site, d.queue, d.seal, string(ids)))
}

// forgiveDeaths lets a message that an operator sends on pass through every queue again.
func forgiveDeaths(message *message.Message) deathRecord {
	properties, _ := props.Decode(message.Properties) // checked when it was routed
	record := readDeathRecord(properties.Headers)
	if len(record.unattended) > 0 {
		record.unattended = nil
		record.writeTo(&properties)
		message.Properties = properties.Append(nil)
	}
	return record
}

// deathAddress is what a record's seal covers. No reply address has this site, so neither kind of seal passes for the other.
func deathAddress(queue, seal string) message.SiteAddress {
	return message.SiteAddress{Site: "/dead", Seal: seal, Queue: queue}
}

// DiedHere reports whether a message from another site is a dead letter of this site's queue, on its way back.
func (b *Broker) DiedHere(tx *store.Tx, vhostName, queue string, message *message.Message) bool {
	host := b.vhosts[vhostName]
	if host == nil || !message.Instructed {
		return false
	}
	properties, err := props.Decode(message.Properties)
	return err == nil && host.sealed(tx, deathAddress(queue, readDeathRecord(properties.Headers).seal))
}
