package session

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/ferrymq/ferry/node/internal/props"
	"github.com/ferrymq/ferry/node/internal/quota"
	"github.com/ferrymq/ferry/node/internal/records"
	"github.com/ferrymq/ferry/node/internal/routing"
	"github.com/ferrymq/ferry/store"
)

// A session is one value. Each of its parts is another, under its own prefix, the session's store name, a slash and an id.
const (
	sessionPrefix      = "broker/mailbox/"
	subscriptionPrefix = "broker/interest/"
	receivedPrefix     = "broker/receipt/"
	sentPrefix         = "broker/claim/"
)

// smallWillBytes is about what any session's record takes.
const smallWillBytes = 1 << 10

func (s *Session) partKey(prefix string, id uint16) string {
	return prefix + s.StoreName() + "/" + strconv.Itoa(int(id))
}

func (s *Session) subscriptionKey(name string) string {
	sum := records.DigestOf(name)
	return subscriptionPrefix + s.StoreName() + "/" + hex.EncodeToString(sum[:])
}

// Save reports whether there is anything to store. A session that will not last is stored for its will alone.
func (s *Session) Save(tx *store.Tx, disk *quota.Node) (stored bool) {
	if !s.Durable && s.Will == nil {
		tx.Delete(sessionPrefix + s.StoreName())
		return false
	}
	table := props.Table{{Name: "vhost", Value: s.Vhost}, {Name: "name", Value: s.Name}, {Name: "durable", Value: s.Durable}}
	if s.Lifetime != Forever {
		table = table.Set("lifetime", s.Lifetime.Milliseconds())
	}
	if !s.Connected {
		table = table.Set("left", s.LeftAt.Milliseconds())
	}
	// Clients may connect on a full disk, and large wills must not use up its reserve. Such a one then lasts only as long as the node runs.
	if f := s.Will; f != nil && (f.Bytes() <= smallWillBytes || disk.MayMove(tx, f.Bytes())) {
		table = table.Set("farewell", append(f.Message.AppendHeader(nil), f.Message.Body...)).Set("delay", f.Delay.Milliseconds()).Set("user", f.User)
		if table = f.Contact.appendTo(table); f.Grant != nil {
			table = table.Set("grant", f.Grant)
		}
	}
	tx.Put(sessionPrefix+s.StoreName(), props.AppendTable(nil, table))
	return true
}

// Forget removes the session from the store.
func (s *Session) Forget(tx *store.Tx) {
	tx.Delete(sessionPrefix + s.StoreName())
	if !s.Durable {
		return
	}
	for name := range s.subscriptions {
		tx.Delete(s.subscriptionKey(name))
	}
	for id := range s.received {
		tx.Delete(s.partKey(receivedPrefix, id))
	}
	for id := range s.sent {
		tx.Delete(s.partKey(sentPrefix, id))
	}
}

// Load reads the stored sessions. One is Connected if its client was there when the node stopped.
func Load(tx *store.Tx) (map[string]*Session, error) {
	all := map[string]*Session{}
	for _, key := range tx.Keys(sessionPrefix) {
		s, err := read(tx, key)
		if err != nil {
			return nil, fmt.Errorf("load a client's session: %w", err)
		}
		all[s.StoreName()] = s
	}
	for _, prefix := range []string{subscriptionPrefix, receivedPrefix, sentPrefix} {
		for _, key := range tx.Keys(prefix) {
			cut := max(strings.LastIndexByte(key, '/'), len(prefix))
			if s := all[key[len(prefix):cut]]; s == nil {
				tx.Delete(key) // its session was lost to damage
			} else if err := s.readPart(tx, prefix, key, key[cut+1:]); err != nil {
				return nil, fmt.Errorf("load a client's session: %w", err)
			}
		}
	}
	return all, nil
}

func read(tx *store.Tx, key string) (*Session, error) {
	t, err := records.ReadTable(tx, key)
	if err != nil {
		return nil, err
	}
	s := &Session{Vhost: t.Text("vhost"), Name: t.Text("name"), Durable: t.Flag("durable"), Lifetime: Forever, Connected: true}
	if lifetime := t.Millis("lifetime"); lifetime != nil {
		s.Lifetime = *lifetime
	}
	if left := t.Millis("left"); left != nil {
		s.Connected, s.LeftAt = false, *left
	}
	if stored := props.Given[[]byte](t, "farewell"); stored != nil {
		s.Will = &Will{Delay: routing.ValueOf(t.Millis("delay")), User: t.Text("user"), Grant: routing.ValueOf(props.Given[[]byte](t, "grant")), Contact: readLastContact(t)}
		return s, s.Will.Message.Decode(*stored)
	}
	return s, nil
}

func (s *Session) readPart(tx *store.Tx, prefix, key, suffix string) error {
	if prefix == subscriptionPrefix {
		t, err := records.ReadTable(tx, key)
		s.remember(Subscription{
			Name: t.Text("name"), Exchange: t.Text("exchange"), Pattern: t.Text("pattern"), Shared: t.Text("shared"),
			Lossy: t.Flag("lossy"), SkipsOwn: t.Flag("skips-own"), Options: t.Number("options"),
		})
		return err
	}
	id, err := strconv.ParseUint(suffix, 10, 16)
	if prefix == receivedPrefix {
		put(&s.received, uint16(id), struct{}{})
	} else {
		put(&s.sent, uint16(id), records.Counter(tx, key))
	}
	return err
}
