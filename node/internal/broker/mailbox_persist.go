package broker

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/node/internal/session"
	"github.com/ferrymq/ferry/store"
)

// A mailbox is one value. Each of its parts is another, under its own prefix, the mailbox's store name, a slash and an id.
const (
	mailboxPrefix  = "broker/mailbox/"
	interestPrefix = "broker/interest/"
	receiptPrefix  = "broker/receipt/"
	claimPrefix    = "broker/claim/"
)

func (m *mailbox) partKey(prefix string, id uint16) string {
	return prefix + m.storeName() + "/" + strconv.Itoa(int(id))
}

func (m *mailbox) interestKey(name string) string {
	sum := records.DigestOf(name)
	return interestPrefix + m.storeName() + "/" + hex.EncodeToString(sum[:])
}

// save reports whether there is anything to store. A mailbox that will not last is stored for its farewell alone.
func (m *mailbox) save(tx *store.Tx) (stored bool) {
	if !m.durable && m.farewell == nil {
		tx.Delete(mailboxPrefix + m.storeName())
		return false
	}
	table := props.Table{{Name: "vhost", Value: m.vhost.name}, {Name: "name", Value: m.name}, {Name: "durable", Value: m.durable}}
	if m.lifetime != session.Forever {
		table = table.Set("lifetime", m.lifetime.Milliseconds())
	}
	if m.visit == nil {
		table = table.Set("left", m.leftAt.Milliseconds())
	}
	// Clients may connect on a full disk, and large wills must not use up its reserve. Such a one then lasts only as long as the node runs.
	if f := m.farewell; f != nil && (f.Bytes() <= smallWillBytes || m.home.broker.MayMove(tx, f.Bytes())) {
		table = table.Set("farewell", append(f.Message.AppendHeader(nil), f.Message.Body...)).Set("delay", f.Delay.Milliseconds()).Set("user", f.User)
		if table = f.Contact.AppendTo(table); f.Grant != nil {
			table = table.Set("grant", f.Grant)
		}
	}
	tx.Put(mailboxPrefix+m.storeName(), props.AppendTable(nil, table))
	return true
}

func (m *mailbox) saveInterest(tx *store.Tx, i session.Subscription) {
	if m.durable {
		tx.Put(m.interestKey(i.Name), props.AppendTable(nil, props.Table{
			{Name: "name", Value: i.Name}, {Name: "exchange", Value: i.Exchange}, {Name: "pattern", Value: i.Pattern},
			{Name: "shared", Value: i.Shared}, {Name: "lossy", Value: i.Lossy}, {Name: "skips-own", Value: i.SkipsOwn},
			{Name: "options", Value: i.Options},
		}))
	}
}

func (m *mailbox) forget(tx *store.Tx) {
	tx.Delete(mailboxPrefix + m.storeName())
	if !m.durable {
		return
	}
	for name := range m.interests {
		tx.Delete(m.interestKey(name))
	}
	for id := range m.receipts {
		tx.Delete(m.partKey(receiptPrefix, id))
	}
	for id := range m.claims {
		tx.Delete(m.partKey(claimPrefix, id))
	}
}

func (h *Sessions) load(tx *store.Tx) error {
	for _, key := range tx.Keys(mailboxPrefix) {
		table, err := records.ReadTable(tx, key)
		if err == nil {
			err = h.restore(tx, table)
		}
		if err != nil {
			return fmt.Errorf("load a client's session: %w", err)
		}
	}
	for _, prefix := range []string{interestPrefix, receiptPrefix, claimPrefix} {
		for _, key := range tx.Keys(prefix) {
			if err := h.restorePart(tx, prefix, key); err != nil {
				return fmt.Errorf("load a client's session: %w", err)
			}
		}
	}
	return nil
}

func (h *Sessions) restore(tx *store.Tx, t props.Table) error {
	m := h.add(h.broker.ensureVhost(t.Text("vhost")), t.Text("name"), t.Flag("durable"))
	if m.queue = m.vhost.queues[m.name]; m.queue != nil {
		m.queue.mailbox = m
		m.lock()
	}
	m.lifetime = session.Forever
	if lifetime := t.Millis("lifetime"); lifetime != nil {
		m.lifetime = *lifetime
	}
	if stored := props.Given[[]byte](t, "farewell"); stored != nil {
		m.farewell = &session.Will{
			Delay: time.Duration(t.Number("delay")) * time.Millisecond,
			User:  t.Text("user"), Grant: routing.ValueOf(props.Given[[]byte](t, "grant")), Contact: session.ReadLastContact(t),
		}
		if err := m.farewell.Message.Decode(*stored); err != nil {
			return err
		}
	}
	if left := t.Millis("left"); left != nil {
		m.leftAt = *left
	} else {
		if m.leftAt = tx.Now(); m.farewell != nil {
			noteRestart(tx, m.farewell, m.vhost)
		}
		m.save(tx)
	}
	return nil
}

func (h *Sessions) restorePart(tx *store.Tx, prefix, key string) error {
	cut := max(strings.LastIndexByte(key, '/'), len(prefix))
	m := h.all[key[len(prefix):cut]]
	if m == nil {
		tx.Delete(key) // its session was lost to damage
		return nil
	}
	if prefix == interestPrefix {
		t, err := records.ReadTable(tx, key)
		m.addInterest(session.Subscription{
			Name: t.Text("name"), Exchange: t.Text("exchange"), Pattern: t.Text("pattern"), Shared: t.Text("shared"),
			Lossy: t.Flag("lossy"), SkipsOwn: t.Flag("skips-own"), Options: t.Number("options"),
		})
		return err
	}
	id, err := strconv.ParseUint(key[cut+1:], 10, 16)
	if prefix == receiptPrefix {
		put(&m.receipts, uint16(id), struct{}{})
		return err
	}
	value, _ := tx.Get(key)
	position, _ := binary.Uvarint(value)
	put(&m.claims, uint16(id), position)
	if q := m.queue; q != nil && q.lastKey < position { // the claimed message has gone, and no other may take its place
		q.lastKey, q.visibleKey = position, position
	}
	return err
}

// put makes the map if need be.
func put[K comparable, V any](into *map[K]V, key K, value V) {
	if *into == nil {
		*into = map[K]V{}
	}
	(*into)[key] = value
}
